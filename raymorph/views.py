"""Square windows on the master crop, and the differentiable cut from one to another.

The master crop is the aligned square that a workspace stores of each face. Every network sees some window on it.
Throughout raymorph a batch of images is a float tensor (N, 3, side, side), RGB, in [0, 1].
"""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor


class View(NamedTuple):
    """A square window on the master crop, in shares of that crop's side."""

    left: float
    top: float
    width: float


MASTER = View(0.0, 0.0, 1.0)  # FFHQ's framing
ARCFACE = View(0.118, 0.117, 0.757)
DLIB_CHIP = View(0.150, 0.260, 0.699)
TIGHT = View(0.079, 0.117, 0.842)  # the smallest centred square that holds both of the above

GENERATOR_VIEWS = {"tight": TIGHT, "wide": MASTER}


def cut(images: Tensor, source: View, target: View, size: int) -> Tensor:
    """The `target` view, `size` pixels wide, of images that show the `source` view. Edges repeat outward."""
    side = images.shape[-1]
    top = (target.top - source.top) / source.width
    left = (target.left - source.left) / source.width
    span = target.width / source.width
    rows = resampler(top, span, side, size, images.dtype, images.device)
    columns = resampler(left, span, side, size, images.dtype, images.device)
    return rows @ (images @ columns.T)


@lru_cache(maxsize=1024)
def resampler(start: float, span: float, side: int, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The (size, side) matrix of antialiased bilinear resampling along one axis.

    It turns `side` pixels into `size`. These begin at `start` and cover `span`, both in shares of the side.
    """
    step = span * side / size
    target_centres = start * side + (torch.arange(size, dtype=torch.float64) + 0.5) * step
    target_centres = target_centres.clamp(0.5, side - 0.5)
    source_centres = torch.arange(side, dtype=torch.float64) + 0.5
    distances = (target_centres[:, None] - source_centres).abs()
    taps = (1 - distances / max(step, 1)).clamp(min=0)
    return (taps / taps.sum(1, keepdim=True)).to(device, dtype)
