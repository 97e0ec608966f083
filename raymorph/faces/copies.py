"""Recognising a copy of a photo by its picture, whether it was converted, resized, compressed or cropped.

Two crops of one picture differ only by the jitter of their landmarks, by exposure and by sharpness. Those are fitted
and taken away. What is left is noise for a copy, and the movement of the face for the next shot of a sitting.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from raymorph.faces.neighbours import nearest

THUMBNAIL_SIDE = 32
THUMBNAIL_BOX = (0.25, 0.33, 0.75, 0.83)  # A thumbnail shows this part of a crop: from the brows to the mouth.
BLUR_PIXELS = 0.8  # This hides a codec's noise.
BORDER_PIXELS = 3  # The border is left out of a comparison, as a shift brings other pixels in.
DAMPING = 1e-2  # This steadies the fit of a blank picture, which has no gradients.

CANDIDATES_PER_FACE = 8  # Each face is compared with so many earlier ones.
MAX_COPY_DISTANCE = 0.35  # By dlib's embeddings, a copy with 30 px between the eyes is up to 0.29 from its original.
MAX_COPY_DIFFERENCE = 0.075
"""The largest difference between the thumbnails of copies. Those of ORL, FRLL and synthetic photos stay under 0.06 down
to JPEG quality 75 and half size. ORL's two most alike shots differ by 0.088, and FRLL's by 0.22."""
WORTH_A_SECOND_FIT = 0.2  # Beyond this difference, a second fit cannot bring two thumbnails to `MAX_COPY_DIFFERENCE`.
PAIRS_AT_ONCE = 512

ReadThumbnails = Callable[[Sequence[int]], Sequence[bytes]]


def thumbnail(crop: Image.Image) -> bytes:
    """The grey pixels that a crop is compared by."""
    left, top, right, bottom = (share * crop.width for share in THUMBNAIL_BOX)
    size = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    return crop.convert("L").resize(size, Image.Resampling.BICUBIC, (left, top, right, bottom)).tobytes()


def find_copies(embeddings: Tensor, first_new: int, thumbnails: ReadThumbnails) -> dict[int, int]:
    """For each face from `first_new` on that is a copy of an earlier one, the earliest face of that picture.

    Faces are rows of dlib's `embeddings`. `thumbnails` is called once, with the rows that need a closer look.
    """
    suspects = _suspect_pairs(embeddings, first_new)
    if not len(suspects):
        return {}
    is_copy = _pair_differences(suspects, thumbnails) < MAX_COPY_DIFFERENCE
    originals: dict[int, int] = {}
    for copy, earlier in suspects[is_copy].tolist():
        original = originals.get(earlier, earlier)  # The earlier face may be a copy itself.
        originals.setdefault(copy, original)
    return originals


def _suspect_pairs(embeddings: Tensor, first_new: int) -> Tensor:
    """The pairs (N, 2) of a new face and an earlier one whose embeddings are close enough for a copy."""
    new_rows = torch.arange(first_new, len(embeddings))
    neighbours = nearest(embeddings, new_rows, CANDIDATES_PER_FACE, earlier_only=True)
    is_close = neighbours.distances < MAX_COPY_DISTANCE
    later_rows = new_rows[:, None].expand_as(is_close)[is_close]
    earlier_rows = neighbours.rows[is_close]
    return torch.stack([later_rows, earlier_rows], dim=1)


def _pair_differences(pairs: Tensor, thumbnails: ReadThumbnails) -> Tensor:
    """The difference between the thumbnails of each pair (N, 2) of rows."""
    rows, thumbnail_indices = pairs.unique(return_inverse=True)
    data = bytearray().join(thumbnails(rows.tolist()))
    images = torch.from_numpy(np.frombuffer(data, np.uint8)).view(-1, 1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    differences = []
    for block in thumbnail_indices.split(PAIRS_AT_ONCE):
        first, second = block.unbind(1)
        differences.append(_difference(images[first], images[second]))
    return torch.cat(differences)


def _difference(first: Tensor, second: Tensor) -> Tensor:
    """How far thumbnails (N, 1, H, W) differ after the fit, as the shift in pixels that would do as much."""
    first = _blurred(first)
    second = _blurred(second)
    motion, difference = _fit(first, second)
    is_close = difference < WORTH_A_SECOND_FIT
    if is_close.any():
        aligned = _moved(second[is_close], motion[is_close])
        difference[is_close] = _fit(first[is_close], aligned).difference
    return difference


def _blurred(images: Tensor) -> Tensor:
    return torch.from_numpy(gaussian_filter(images.float().numpy(), BLUR_PIXELS, axes=(2, 3)))


class _ThumbnailFit(NamedTuple):
    motion: Tensor
    """The shift to the right, the shift down, the zoom and the turn (N, 4) between two thumbnails."""
    difference: Tensor
    """The difference (N) that motion, exposure and sharpness leave unexplained."""


def _fit(first: Tensor, second: Tensor) -> _ThumbnailFit:
    """One step of Lucas and Kanade's method: explains the change between thumbnails by least squares."""
    effects = _without_border(_effects((first + second)[:, 0] / 2))
    change = _without_border(first - second)
    damping = DAMPING * torch.eye(effects.shape[1])
    amounts = torch.linalg.solve(effects @ effects.mT + damping, effects @ change.mT)
    unexplained = (change - amounts.mT @ effects)[:, 0].std(1)

    gradients = effects[:, :2]
    change_per_pixel_of_shift = gradients.square().sum(1).mean(1).sqrt()
    return _ThumbnailFit(motion=amounts[:, :4, 0], difference=unexplained / change_per_pixel_of_shift)


def _effects(images: Tensor) -> Tensor:
    """The change (N, 7, H, W) that a little of each fitted thing makes to images (N, H, W). Motions come first."""
    shift_down, shift_right = torch.gradient(images, dim=(1, 2))
    coordinates = torch.linspace(-1, 1, THUMBNAIL_SIDE)
    y, x = torch.meshgrid(coordinates, coordinates, indexing="ij")
    zoom = x * shift_right + y * shift_down
    turn = x * shift_down - y * shift_right

    brightness = torch.ones_like(images)
    contrast = images - images.mean((1, 2), keepdim=True)
    adjacent_pixels = (images.roll(shift, axis) for shift in (-1, 1) for axis in (1, 2))
    blur = sum(adjacent_pixels, start=-4 * images)  # This is the Laplacian.
    return torch.stack([shift_right, shift_down, zoom, turn, brightness, contrast, blur], dim=1)


def _without_border(images: Tensor) -> Tensor:
    """The inner pixels of images (N, C, H, W), flattened to (N, C, P)."""
    inner = slice(BORDER_PIXELS, -BORDER_PIXELS)
    return images[..., inner, inner].flatten(2)


def _moved(images: Tensor, motion: Tensor) -> Tensor:
    """The images after a motion that `_fit` found."""
    motion_in_grid_units = motion * 2 / (THUMBNAIL_SIDE - 1)
    right, down, zoom, turn = motion_in_grid_units.unbind(1)
    matrices = torch.stack([1 + zoom, -turn, right, turn, 1 + zoom, down], dim=1).view(-1, 2, 3)
    grid = affine_grid(matrices, list(images.shape), align_corners=True)
    return grid_sample(images, grid, mode="bicubic", padding_mode="border", align_corners=True)
