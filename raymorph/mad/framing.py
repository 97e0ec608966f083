"""Bringing morphs and bona fide images to one view, size and sharpness, so that none of those tells them apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from raymorph.errors import UserError
from raymorph.faces.media import apply_medium, passport_size
from raymorph.storage import png
from raymorph.views import MASTER, View, resampler
from raymorph.workspace.runs import Run

SMALLEST_SIZE = 16  # px
VIEW_DECIMALS = 9  # A view is rounded to these, which removes the errors of adding and subtracting its numbers.
NEIGHBOUR_CORRELATION = 0.95  # assumed between adjacent pixels of a master crop
RIDGE = 1e-6  # It keeps the least-squares problem solvable when an image is finer than its master crop.


@dataclass(frozen=True)
class Framing:
    """The way from a stored image to what a detector gets: a cut, a medium, and a last scaling.

    Its fields, by name, go into the keys of exports and of stored scores.
    """

    view: View
    """The part of the face that every image shows."""
    cut_size: int
    """The side in pixels before the medium."""
    size: int
    """The side in pixels that a detector gets."""
    master_size: int
    """The side in pixels of the stored photos."""
    medium: str
    seed: int

    def __call__(self, stored: bytes, stored_view: View, image_id: str, grey: bool = False) -> Image.Image:
        """A stored PNG file as a detector gets it. Its `image_id` seeds the medium."""
        image = self.cut(stored, stored_view)
        if grey:  # A tint would change what the medium does, such as how a codec spends its bytes.
            image = _without_colour(image)
        image = self._resize(apply_medium(self.medium, image, self.view, self.seed, image_id))
        return _without_colour(image) if grey else image

    def cut(self, stored: bytes, stored_view: View) -> Image.Image:
        """The shared view of a stored PNG file, at `cut_size`."""
        image = png.decode([stored])[0]
        stored_rows, stored_columns = _axes(stored_view, image.shape[-1])
        cut_rows, cut_columns = _axes(self.view, self.cut_size)
        row_matrix = _recut_matrix(stored_rows, cut_rows, self.master_size)
        column_matrix = _recut_matrix(stored_columns, cut_columns, self.master_size)
        return png.to_pil(row_matrix @ image @ column_matrix.T)

    def live(self, master: bytes) -> Image.Image:
        """A probe as a detector gets it: at the size of the other images, but through no medium."""
        return self._resize(self.cut(master, MASTER))

    def _resize(self, image: Image.Image) -> Image.Image:
        return image.resize((self.size, self.size), Image.Resampling.BICUBIC)


def shared_framing(runs: Sequence[Run], master_size: int, size: int | None, medium: str, seed: int) -> Framing:
    """The framing of the largest square that all the runs and the photos show, no finer than the coarsest of them."""
    views_and_sizes = [(MASTER, master_size)] + [(View(*run.view), run.size) for run in runs]
    shared_view = _shared_view([view for view, _ in views_and_sizes])
    # The pixels that each image has across that square. The small term keeps rounding from costing a whole one.
    coarsest_size = min(int(side * shared_view.width / view.width + 1e-6) for view, side in views_and_sizes)
    if coarsest_size < SMALLEST_SIZE:
        raise UserError("these runs show too little of the face in common; choose among them with --methods")

    default_size = coarsest_size if medium == "digital" else passport_size(shared_view)
    largest_size = max(coarsest_size, default_size)
    if size and size > largest_size:
        raise UserError(
            f"--size {size} is more than the {largest_size} px that all images have; "
            "lower it, or leave out the smallest morphs with --methods"
        )
    cut_size = min(size, coarsest_size) if size else coarsest_size
    return Framing(shared_view, cut_size, size or default_size, master_size, medium, seed)


def _shared_view(views: Sequence[View]) -> View:
    """The largest square that lies inside all the views, in the middle of their overlap."""
    left = max(view.left for view in views)
    top = max(view.top for view in views)
    overlap_width = min(view.left + view.width for view in views) - left
    overlap_height = min(view.top + view.width for view in views) - top
    width = round(min(overlap_width, overlap_height), VIEW_DECIMALS)
    centred_left = round(left + (overlap_width - width) / 2, VIEW_DECIMALS)
    centred_top = round(top + (overlap_height - width) / 2, VIEW_DECIMALS)
    return View(centred_left, centred_top, width)


def _without_colour(image: Image.Image) -> Image.Image:
    return image.convert("L").convert("RGB")


class _AxisCut(NamedTuple):
    """An image along one axis: where it starts in the master crop, how much of that it spans, and its pixels."""

    start: float
    span: float
    size: int

    def from_master(self, master_size: int) -> Tensor:
        """The (size, master_size) matrix that cuts it from a master crop."""
        return resampler(self.start, self.span, master_size, self.size, torch.float64, torch.device("cpu"))


def _axes(view: View, size: int) -> tuple[_AxisCut, _AxisCut]:
    """The vertical and the horizontal axis of an image."""
    return _AxisCut(view.top, view.width, size), _AxisCut(view.left, view.width, size)


@lru_cache(maxsize=256)
def _recut_matrix(source: _AxisCut, target: _AxisCut, master_size: int) -> Tensor:
    """The (target.size, source.size) matrix that turns one cut of a master crop into another.

    Resampling a generator's image would blur it a second time, and a photo only once: a cue for any detector. So the
    master crop is estimated first, by least squares for pixels that resemble their neighbours.
    """
    to_source = source.from_master(master_size)
    to_target = target.from_master(master_size)
    positions = torch.arange(master_size, dtype=torch.float64)
    master_covariance = NEIGHBOUR_CORRELATION ** (positions[:, None] - positions).abs()
    master_with_source = master_covariance @ to_source.T
    source_covariance = to_source @ master_with_source + RIDGE * torch.eye(source.size)
    matrix = torch.linalg.solve(source_covariance, to_target @ master_with_source, left=False)
    return (matrix / matrix.sum(1, keepdim=True)).float()  # Rows that sum to one keep the brightness.
