"""Knowing a copy by its picture, whether it was converted, resized, compressed or cropped.

Two crops of one picture differ only by the jitter of their landmarks, by exposure and by sharpness. Those are fitted
and taken away. What is left is noise for a copy, and the movement of the face for the next shot of a sitting.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from raymorph.faces.neighbours import nearest

SIDE = 32  # of a thumbnail
FACE = (0.25, 0.33, 0.75, 0.83)  # what a thumbnail shows of a crop: from the brows to the mouth
BLUR = 0.8  # pixels. It hides a codec's noise.
BORDER = 3  # pixels that are left out of a comparison, as a shift brings others in
CANDIDATES = 8  # earlier faces that each face is compared with
FARTHEST_COPY = 0.35  # in dlib's distance. A copy with 30 px between the eyes is up to 0.29 from its original.
SAME_PICTURE = 0.075
"""The largest difference between copies. Those of ORL, FRLL and synthetic photos stay under 0.06 down to JPEG
quality 75 and half size. ORL's two most alike shots differ by 0.088, and FRLL's by 0.22."""
WORTH_ALIGNING = 0.2  # Beyond this difference, a second fit cannot bring two thumbnails to `SAME_PICTURE`.
PAIRS_AT_ONCE = 512


def thumbnail(crop: Image.Image) -> bytes:
    """The grey pixels that a crop is compared by."""
    left, top, right, bottom = (share * crop.width for share in FACE)
    return crop.convert("L").resize((SIDE, SIDE), Image.Resampling.BICUBIC, (left, top, right, bottom)).tobytes()


def find_copies(
    embeddings: Tensor, first_new: int, thumbnails: Callable[[Sequence[int]], Sequence[bytes]]
) -> dict[int, int]:
    """For each face from `first_new` on that is a copy of an earlier one, the earliest face of that picture.

    Faces are rows of dlib's `embeddings`. `thumbnails` is asked once, for the rows that need a closer look.
    """
    new = torch.arange(first_new, len(embeddings))
    neighbours = nearest(embeddings, new, CANDIDATES, earlier_only=True)
    is_close = neighbours.distances < FARTHEST_COPY
    pairs = torch.stack([new[:, None].expand_as(is_close)[is_close], neighbours.rows[is_close]], dim=1)
    if not len(pairs):
        return {}
    rows, places = pairs.unique(return_inverse=True)
    pixels = torch.from_numpy(np.frombuffer(bytearray().join(thumbnails(rows.tolist())), np.uint8))
    pixels = pixels.view(-1, 1, SIDE, SIDE)
    differences = [difference(pixels[block[:, 0]], pixels[block[:, 1]]) for block in places.split(PAIRS_AT_ONCE)]
    originals: dict[int, int] = {}
    for copy, earlier in pairs[torch.cat(differences) < SAME_PICTURE].tolist():
        originals.setdefault(copy, originals.get(earlier, earlier))
    return originals


def difference(first: Tensor, second: Tensor) -> Tensor:
    """How far thumbnails (N, 1, SIDE, SIDE) differ after the fit, as the shift in pixels that would do as much."""
    first = _blurred(first)
    second = _blurred(second)
    motion, remainder = _fit(first, second)
    close = remainder < WORTH_ALIGNING
    if close.any():
        remainder[close] = _fit(first[close], _moved(second[close], motion[close]))[1]
    return remainder


def _blurred(images: Tensor) -> Tensor:
    return torch.from_numpy(gaussian_filter(images.float().numpy(), BLUR, axes=(2, 3)))


def _fit(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """One step of Lucas and Kanade's method: the shift, zoom and turn (N, 4), and the difference that remains."""
    mean = (first + second)[:, 0] / 2
    down, across = torch.gradient(mean, dim=(1, 2))
    y, x = torch.meshgrid(torch.linspace(-1, 1, SIDE), torch.linspace(-1, 1, SIDE), indexing="ij")
    laplacian = sum((mean.roll(shift, axis) for shift in (-1, 1) for axis in (1, 2)), -4 * mean)
    contrast = mean - mean.mean((1, 2), keepdim=True)
    movements = [across, down, x * across + y * down, x * down - y * across]
    effects = _inside(torch.stack([*movements, torch.ones_like(mean), contrast, laplacian], dim=1))
    change = _inside(first - second)
    damping = 1e-2 * torch.eye(effects.shape[1])  # A blank picture has no gradients to fit.
    amounts = torch.linalg.solve(effects @ effects.mT + damping, effects @ change.mT)
    remainder = (change - amounts.mT @ effects)[:, 0].std(1)
    steepness = effects[:, :2].square().sum(1).mean(1).sqrt()
    return amounts[:, :4, 0], remainder / steepness


def _inside(images: Tensor) -> Tensor:
    return images[..., BORDER:-BORDER, BORDER:-BORDER].flatten(2)


def _moved(images: Tensor, motion: Tensor) -> Tensor:
    across, down, zoom, turn = (motion * 2 / (SIDE - 1)).unbind(1)
    matrices = torch.stack([1 + zoom, -turn, across, turn, 1 + zoom, down], dim=1).view(-1, 2, 3)
    grid = affine_grid(matrices, list(images.shape), align_corners=True)
    return grid_sample(images, grid, "bicubic", "border", align_corners=True)
