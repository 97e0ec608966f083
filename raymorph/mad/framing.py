"""Bringing morphs and bona fide images to one view, size and sharpness, so that none of those tells them apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from PIL import Image
from torch import Tensor

from raymorph.errors import UserError
from raymorph.faces.media import apply_medium, passport_size
from raymorph.storage import png
from raymorph.views import MASTER, View, resampler
from raymorph.workspace.runs import Run


@dataclass(frozen=True)
class Framing:
    """The way from a stored image to what a detector gets: a cut, a medium, and a last scaling."""

    view: View
    cut_size: int
    """The side in pixels before the medium."""
    size: int
    """The side in pixels that a detector gets."""
    master_size: int
    medium: str
    seed: int

    def __call__(self, stored: bytes, have: View, name: str, grey: bool = False) -> Image.Image:
        """A stored image that shows `have`, as a detector gets it. Its `name` seeds the medium."""
        image = self.cut(stored, have)
        if grey:  # A tint would change what the medium does, such as how a codec spends its bytes.
            image = _without_colour(image)
        image = self._at_size(apply_medium(self.medium, image, self.view, self.seed, name))
        return _without_colour(image) if grey else image

    def cut(self, stored: bytes, have: View) -> Image.Image:
        """The shared view of a stored image that shows `have`."""
        image = png.decode([stored])[0]
        stored_size = image.shape[-1]
        want = self.view
        rows = _recut((have.top, have.width, stored_size), (want.top, want.width, self.cut_size), self.master_size)
        columns = _recut((have.left, have.width, stored_size), (want.left, want.width, self.cut_size), self.master_size)
        return png.picture(rows @ image @ columns.T)

    def live(self, master: bytes) -> Image.Image:
        """A probe, which goes through no medium, at the size of the images that do."""
        return self._at_size(self.cut(master, MASTER))

    def _at_size(self, image: Image.Image) -> Image.Image:
        return image.resize((self.size, self.size), Image.Resampling.BICUBIC)


def _without_colour(image: Image.Image) -> Image.Image:
    return image.convert("L").convert("RGB")


def shared_framing(runs: Sequence[Run], master_size: int, size: int | None, medium: str, seed: int) -> Framing:
    """The largest square that all the runs and the photos show, no finer than the coarsest of them."""
    shown = [(MASTER, master_size), *((View(*run.view), run.size) for run in runs)]
    starts = [max(view[axis] for view, _ in shown) for axis in (0, 1)]
    spans = [min(view[axis] + view.width for view, _ in shown) - starts[axis] for axis in (0, 1)]
    width = round(min(spans), 9)
    left, top = (round(start + (span - width) / 2, 9) for start, span in zip(starts, spans, strict=True))
    shared_view = View(left, top, width)

    coarsest = min(int(side * width / view.width + 1e-6) for view, side in shown)
    if coarsest < 16:
        raise UserError("these runs show too little of the face in common; choose among them with --methods")
    default_size = coarsest if medium == "digital" else passport_size(shared_view)
    largest = max(coarsest, default_size)
    if size and size > largest:
        raise UserError(f"--size {size} is more than the {largest} px that all images have; lower it or use --methods")
    return Framing(shared_view, min(size or coarsest, coarsest), size or default_size, master_size, medium, seed)


@lru_cache(maxsize=256)
def _recut(have: tuple[float, float, int], want: tuple[float, float, int], master: int) -> Tensor:
    """Along one axis, from one cut of a master crop to another. Each is a start, a span and a size.

    Resampling a generator's image would blur it a second time, and a photo only once: a cue for any detector. So the
    master crop is estimated first, by least squares for pixels that resemble their neighbours.
    """
    first, second = (resampler(a, b, master, size, torch.float64, torch.device("cpu")) for a, b, size in (have, want))
    pixels = torch.arange(master, dtype=torch.float64)
    across = 0.95 ** (pixels[:, None] - pixels).abs() @ first.T
    matrix = torch.linalg.solve(first @ across + 1e-6 * torch.eye(len(first)), second @ across, left=False)
    return (matrix / matrix.sum(1, keepdim=True)).float()
