"""Setting the face of one picture into another without a seam."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from raymorph.morphing.blending import lerp
from raymorph.morphing.steps.geometry import outline_points, pixel_centres

BROWS = slice(17, 27)
CHIN = 8
FOREHEAD = 0.12
"""How far the face reaches above the brows, as a share of their height over the chin."""
INSET = 0.015
"""How far inside the jaw the spliced face ends, as a share of the picture's side."""
FEATHER = 0.03
"""The width over which the spliced face fades in."""
COARSE_SIDE = 48
"""The colour difference along a seam is smooth, so it is spread over the face on a grid with this few cells a side."""


def splice(faces: Tensor, backgrounds: Tensor, outlines: Tensor) -> Tensor:
    """The backgrounds with the faces set into them by Poisson cloning (Pérez et al., 2003).

    A face keeps its detail and takes the colour of its surroundings. Both pictures must have that outline already.
    """
    side = faces.shape[-1]
    colour_differences = F.adaptive_avg_pool2d(backgrounds - faces, COARSE_SIDE).cpu().double().numpy()
    masks = []
    corrections = []
    for points, colour_difference in zip(outline_points(outlines), colour_differences, strict=True):
        edges = _edges_of_face(points)
        masks.append(np.clip((_depth_inside(edges, side) - INSET) / FEATHER, 0, 1))
        is_inside = _depth_inside(edges, COARSE_SIDE) > INSET + FEATHER
        corrections.append(_fill_smoothly(colour_difference, is_inside))
    mask = torch.from_numpy(np.stack(masks)).to(faces)
    correction = torch.from_numpy(np.stack(corrections)).to(faces)
    recoloured_faces = faces + F.interpolate(correction, side, mode="bilinear")
    return lerp(recoloured_faces, backgrounds, mask[:, None]).clamp(0, 1)


def _edges_of_face(points: np.ndarray) -> np.ndarray:
    """The edges of the convex polygon around an outline and its forehead, each as its outward normal and offset."""
    from scipy.spatial import ConvexHull

    forehead = points[BROWS] + FOREHEAD * (points[BROWS] - points[CHIN])
    return ConvexHull(np.concatenate([points, forehead])).equations


def _depth_inside(edges: np.ndarray, side: int) -> np.ndarray:
    """How far inside a convex polygon each pixel lies."""
    normals, offsets = edges[:, :2], edges[:, 2]
    return -(pixel_centres(side) @ normals.T + offsets).max(-1)


def _fill_smoothly(colours: np.ndarray, is_inside: np.ndarray) -> np.ndarray:
    """The coarse picture `colours`, with its inside replaced by the smoothest surface that meets the rest."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    is_unknown = is_inside.ravel()
    pixels = colours.reshape(3, -1).T.copy()
    if is_unknown.any():
        second_difference = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (COARSE_SIDE, COARSE_SIDE))
        laplacian = sparse.kronsum(second_difference, second_difference, "csr")[is_unknown]
        from_boundary = -laplacian[:, ~is_unknown] @ pixels[~is_unknown]
        pixels[is_unknown] = splu(laplacian[:, is_unknown].tocsc()).solve(from_boundary)
    return pixels.T.reshape(colours.shape)
