"""An input layer for networks that take an upright box around the face, stretched to a square."""

import torch.nn.functional as F
from torch import Tensor, nn


class Stretch(nn.Module):
    """Leaves out `margin` columns on each side of a square, and resizes the rest as Pillow's bilinear filter does."""

    def __init__(self, margin: int, size: int) -> None:
        super().__init__()
        self.margin = margin
        self.size = size

    def forward(self, images: Tensor) -> Tensor:
        box = images[..., self.margin : -self.margin]
        return F.interpolate(box, self.size, mode="bilinear", antialias=True)
