"""Warping two photos to the shape that lies between their faces."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from raymorph.morphing.blending import lerp
from raymorph.morphing.steps.geometry import outline_points, pixel_centres

FRAME = np.array([(x, y) for x in (0, 0.5, 1) for y in (0, 0.5, 1) if (x, y) != (0.5, 0.5)])
"""Eight fixed points on the picture's edge, so that the triangles cover all of it."""


def warp_to_common_shape(
    photos_a: Tensor, photos_b: Tensor, outlines_a: Tensor, outlines_b: Tensor, alpha: Tensor
) -> tuple[Tensor, Tensor]:
    """Both photos of each pair, warped to the blend of their outlines. The warp is affine in each Delaunay triangle."""
    from scipy.interpolate import LinearNDInterpolator

    centres = pixel_centres(photos_a.shape[-1])
    common_outlines = lerp(outlines_a, outlines_b, alpha)
    origins = []  # For each pixel of a morph: where it lies in photo a, then where in photo b.
    for common, a, b in zip(*map(_framed_points, (common_outlines, outlines_a, outlines_b)), strict=True):
        origins.append(LinearNDInterpolator(common, np.concatenate([a, b], 1))(centres))
    grids = 2 * torch.from_numpy(np.stack(origins)).to(photos_a) - 1
    grids_a, grids_b = grids.chunk(2, -1)
    return _resample(photos_a, grids_a), _resample(photos_b, grids_b)


def _framed_points(outlines: Tensor) -> list[np.ndarray]:
    return [np.concatenate([points, FRAME]) for points in outline_points(outlines)]


def _resample(photos: Tensor, grids: Tensor) -> Tensor:
    return F.grid_sample(photos, grids, "bicubic", "border", align_corners=False).clamp(0, 1)
