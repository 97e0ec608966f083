"""The building blocks that raymorph's own generators share."""

import torch.nn.functional as F
from torch import Tensor, nn


class UpConv(nn.Conv2d):
    """Nearest-neighbour doubling, then a 3×3 convolution."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1)

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            return F.conv_transpose2d(input, self.transposed_kernel(), self.bias, stride=2, padding=1)
        return super().forward(F.interpolate(input, scale_factor=2))

    def transposed_kernel(self) -> Tensor:
        """The 4×4 kernel of a stride-2 transposed convolution that gives the same result for 4/9 of the work."""
        padded = F.pad(self.weight, (1, 1, 1, 1))
        summed = padded[..., 1:, 1:] + padded[..., 1:, :-1] + padded[..., :-1, 1:] + padded[..., :-1, :-1]
        return summed.flip(2, 3).transpose(0, 1)

    def as_transposed(self) -> nn.ConvTranspose2d:
        """A transposed convolution that computes the same function."""
        layer = nn.ConvTranspose2d(
            self.in_channels, self.out_channels, 4, stride=2, padding=1, bias=False, device="meta"
        )
        layer.weight = nn.Parameter(self.transposed_kernel().detach().contiguous())
        layer.bias = self.bias
        return layer


class Residual(nn.Module):
    """Two 3×3 convolutions beside a shortcut. It starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        first = nn.Conv2d(width, width, 3, padding=1)
        last = nn.Conv2d(width, width, 3, padding=1)
        nn.init.zeros_(last.weight)
        self.body = nn.Sequential(nn.SiLU(), first, nn.SiLU(), last)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)
