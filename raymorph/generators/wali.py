"""WALI's three networks. Each halves or doubles the side once per width after the first, from or to 4×4 or the grid.

None has BatchNorm: an output never depends on the rest of its batch, in training or after.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raymorph.compute.layers import Residual, UpConv

LEAK = 0.2


@dataclass(frozen=True)
class Shape:
    latent: int
    widths: tuple[int, ...]
    """Channels at 4×4, 8×8 and so on up to the image's size."""
    grid: int | None = None
    blocks: int = 0

    @property
    def size(self) -> int:
        return 2 << len(self.widths)

    def autoencoder(self) -> tuple[nn.Module, nn.Module]:
        return (
            (GridEncoder(self, self.grid), GridDecoder(self, self.grid))
            if self.grid
            else (Encoder(self), Decoder(self))
        )

    def widths_from(self, side: int) -> tuple[int, ...]:
        return self.widths[side.bit_length() - 3 :]


def _rectified(layer: nn.Conv2d | nn.Linear) -> list[nn.Module]:
    """The layer and its activation, initialised to keep the signal's size."""
    nn.init.kaiming_normal_(layer.weight, LEAK)
    return [layer, nn.LeakyReLU(LEAK, True)]


def _downward(widths: tuple[int, ...]) -> list[nn.Module]:
    """Image to features. The first layer already halves the side, as full-size layers cost the most."""
    steps = pairwise((3, *reversed(widths[:-1])))
    return [layer for step in steps for layer in _rectified(nn.Conv2d(*step, 4, 2, 1))]


def _upward(widths: tuple[int, ...]) -> list[nn.Module]:
    return [layer for step in pairwise(widths) for layer in _rectified(UpConv(*step))]


def _on_sphere(latents: Tensor) -> Tensor:
    """Latents at the radius where the prior N(0, I) has its mass."""
    return F.rms_norm(latents, latents.shape[1:], eps=1e-8)


def _laid_out(flat: Tensor, side: int) -> Tensor:
    return flat.unflatten(1, (side, side, -1)).permute(0, 3, 1, 2)


class Encoder(nn.Module):
    """G_z."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *_downward(shape.widths), nn.Flatten(), nn.Linear(16 * shape.widths[0], shape.latent, bias=False)
        )

    def forward(self, images: Tensor) -> Tensor:
        return _on_sphere(self.layers(2 * images - 1).to(images.dtype))


class Decoder(nn.Module):
    """G_x: upsampling and size-keeping convolutions, which leave no chequerboard.

    Only a latent's direction counts, so optimisation cannot drive it to lengths that training never saw.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.project = nn.Sequential(*_rectified(nn.Linear(shape.latent, 16 * shape.widths[0])))
        self.layers = nn.Sequential(*_upward(shape.widths), nn.Conv2d(shape.widths[-1], 3, 3, padding=1))

    def forward(self, latents: Tensor) -> Tensor:
        return self.layers(_laid_out(self.project(_on_sphere(latents)), 4)).to(latents.dtype).sigmoid()


class GridEncoder(nn.Module):
    """G_z for a latent that keeps the picture's layout. Sharing weights across it learns far more from few faces."""

    def __init__(self, shape: Shape, side: int) -> None:
        super().__init__()
        widths = shape.widths_from(side)
        self.layers = nn.Sequential(
            *_downward(widths),
            *(Residual(widths[0]) for _ in range(shape.blocks)),
            nn.Conv2d(widths[0], shape.latent // side**2, 3, padding=1),
        )
        self.centre = nn.Parameter(torch.zeros(shape.latent))

    def forward(self, images: Tensor) -> Tensor:
        return _on_sphere(self.layers(2 * images - 1).permute(0, 2, 3, 1).flatten(1).to(images.dtype) - self.centre)


class GridDecoder(nn.Module):
    """G_x for that latent. Its last layer writes 2×2 pixels at a time, so none runs at full size."""

    def __init__(self, shape: Shape, side: int) -> None:
        super().__init__()
        self.side, widths = side, shape.widths_from(side)[:-1]
        self.project = nn.Conv2d(shape.latent // side**2, widths[0], 3, padding=1)
        self.places = nn.Parameter(torch.zeros(side**2 * widths[0]))  # A bias for each cell: faces are aligned.
        self.layers = nn.Sequential(
            *(Residual(widths[0]) for _ in range(shape.blocks)),
            *_upward(widths),
            nn.Conv2d(widths[-1], 12, 3, padding=1),
            nn.PixelShuffle(2),
        )

    def forward(self, latents: Tensor) -> Tensor:
        grid = self.project(_laid_out(_on_sphere(latents), self.side))
        return self.layers(grid + _laid_out(self.places[None], self.side).to(grid.dtype)).to(latents.dtype).sigmoid()


class Critic(nn.Module):
    """C: one score for an image and a latent together."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        wide = shape.widths[0]
        self.image = nn.Sequential(*_downward(shape.widths), nn.Flatten(), *_rectified(nn.Linear(16 * wide, wide)))
        self.latent = nn.Sequential(*_rectified(nn.Linear(shape.latent, wide)))
        self.joint = nn.Sequential(
            *_rectified(nn.Linear(2 * wide, 2 * wide)),
            *_rectified(nn.Linear(2 * wide, 2 * wide)),
            nn.Linear(2 * wide, 1, bias=False),
        )

    def forward(self, images: Tensor, latents: Tensor) -> Tensor:
        features = torch.cat([self.image(2 * images - 1), self.latent(latents)], dim=1)
        return self.joint(features).squeeze(1).to(images.dtype)
