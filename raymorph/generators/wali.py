"""WALI's three networks: the encoder, the decoder and the critic.

The latent is either flat or a grid that keeps the picture's layout. Between the image and 4×4, or the grid, a network
halves or doubles the side once for each width. None has BatchNorm, so an output never depends on the rest of its
batch, in training or after.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raymorph.compute.blocks import Residual, UpConv

LEAK = 0.2
SMALLEST_SIDE = 4


@dataclass(frozen=True)
class WaliShape:
    """The sizes of WALI's networks. Snapshots store them under these names."""

    latent: int
    """The number of values in a latent."""
    widths: tuple[int, ...]
    """The channels at 4×4, 8×8 and so on up to the image's size."""
    grid: int | None = None
    """The side of the latent's grid, or None for a flat latent."""
    blocks: int = 0
    """The number of residual blocks on each side of a grid latent."""

    @property
    def size(self) -> int:
        """The side of an image."""
        return 2 << len(self.widths)

    def build_autoencoder(self) -> tuple[nn.Module, nn.Module]:
        """A new encoder and decoder of this shape."""
        if self.grid:
            return GridEncoder(self, self.grid), GridDecoder(self, self.grid)
        return FlatEncoder(self), FlatDecoder(self)

    def widths_from(self, side: int) -> tuple[int, ...]:
        """The channels at `side`, a power of two, and at each larger side."""
        doublings = side.bit_length() - SMALLEST_SIDE.bit_length()
        return self.widths[doublings:]


def _with_activation(layer: nn.Conv2d | nn.Linear) -> list[nn.Module]:
    """The layer and its activation, initialised to keep the signal's size."""
    nn.init.kaiming_normal_(layer.weight, LEAK)
    return [layer, nn.LeakyReLU(LEAK, inplace=True)]


def _halving_layers(widths: tuple[int, ...]) -> list[nn.Module]:
    """The layers from an image to its features. The first already halves the side: full-size layers cost the most."""
    layers = []
    for in_channels, out_channels in pairwise((3, *reversed(widths[:-1]))):
        layers += _with_activation(nn.Conv2d(in_channels, out_channels, 4, stride=2, padding=1))
    return layers


def _doubling_layers(widths: tuple[int, ...]) -> list[nn.Module]:
    """The layers that double the side from each width to the next."""
    layers = []
    for in_channels, out_channels in pairwise(widths):
        layers += _with_activation(UpConv(in_channels, out_channels))
    return layers


def _on_sphere(latents: Tensor) -> Tensor:
    """The latents scaled to the radius where the prior N(0, I) has its mass."""
    return F.rms_norm(latents, latents.shape[1:], eps=1e-8)


def _as_grid(vectors: Tensor, side: int) -> Tensor:
    """Vectors that list one cell's channels after another's, as feature maps (N, C, side, side)."""
    return vectors.unflatten(1, (side, side, -1)).permute(0, 3, 1, 2)


class FlatEncoder(nn.Module):
    """The encoder (the paper's G_z) for a flat latent."""

    def __init__(self, shape: WaliShape) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *_halving_layers(shape.widths),
            nn.Flatten(),
            nn.Linear(SMALLEST_SIDE**2 * shape.widths[0], shape.latent, bias=False),
        )

    def forward(self, images: Tensor) -> Tensor:
        return _on_sphere(self.layers(2 * images - 1).to(images.dtype))


class FlatDecoder(nn.Module):
    """The decoder (the paper's G_x) for a flat latent. It upsamples and then convolves, which leaves no chequerboard.

    Only a latent's direction counts, so optimisation cannot drive it to lengths that training never saw.
    """

    def __init__(self, shape: WaliShape) -> None:
        super().__init__()
        self.project = nn.Sequential(*_with_activation(nn.Linear(shape.latent, SMALLEST_SIDE**2 * shape.widths[0])))
        self.layers = nn.Sequential(*_doubling_layers(shape.widths), nn.Conv2d(shape.widths[-1], 3, 3, padding=1))

    def forward(self, latents: Tensor) -> Tensor:
        features = _as_grid(self.project(_on_sphere(latents)), SMALLEST_SIDE)
        return self.layers(features).to(latents.dtype).sigmoid()


class GridEncoder(nn.Module):
    """The encoder for a grid latent. Sharing weights across the grid learns far more from few faces."""

    def __init__(self, shape: WaliShape, side: int) -> None:
        super().__init__()
        widths = shape.widths_from(side)
        self.layers = nn.Sequential(
            *_halving_layers(widths),
            *(Residual(widths[0]) for _ in range(shape.blocks)),
            nn.Conv2d(widths[0], shape.latent // side**2, 3, padding=1),
        )
        self.centre = nn.Parameter(torch.zeros(shape.latent))

    def forward(self, images: Tensor) -> Tensor:
        grid = self.layers(2 * images - 1)
        latents = grid.permute(0, 2, 3, 1).flatten(1).to(images.dtype)
        return _on_sphere(latents - self.centre)


class GridDecoder(nn.Module):
    """The decoder for a grid latent. Its last layer writes 2×2 pixels at a time, so none runs at full size."""

    def __init__(self, shape: WaliShape, side: int) -> None:
        super().__init__()
        self.side = side
        widths = shape.widths_from(side)[:-1]
        self.project = nn.Conv2d(shape.latent // side**2, widths[0], 3, padding=1)
        # A bias for each cell, which pays because faces are aligned. Snapshots store it under this name.
        self.places = nn.Parameter(torch.zeros(side**2 * widths[0]))
        self.layers = nn.Sequential(
            *(Residual(widths[0]) for _ in range(shape.blocks)),
            *_doubling_layers(widths),
            nn.Conv2d(widths[-1], 3 * 2 * 2, 3, padding=1),
            nn.PixelShuffle(2),
        )

    def forward(self, latents: Tensor) -> Tensor:
        features = self.project(_as_grid(_on_sphere(latents), self.side))
        cell_biases = _as_grid(self.places[None], self.side).to(features.dtype)
        return self.layers(features + cell_biases).to(latents.dtype).sigmoid()


class Critic(nn.Module):
    """The critic (the paper's C), which gives one score to an image and a latent together."""

    def __init__(self, shape: WaliShape) -> None:
        super().__init__()
        width = shape.widths[0]
        self.image = nn.Sequential(
            *_halving_layers(shape.widths),
            nn.Flatten(),
            *_with_activation(nn.Linear(SMALLEST_SIDE**2 * width, width)),
        )
        self.latent = nn.Sequential(*_with_activation(nn.Linear(shape.latent, width)))
        self.joint = nn.Sequential(
            *_with_activation(nn.Linear(2 * width, 2 * width)),
            *_with_activation(nn.Linear(2 * width, 2 * width)),
            nn.Linear(2 * width, 1, bias=False),
        )

    def forward(self, images: Tensor, latents: Tensor) -> Tensor:
        features = torch.cat([self.image(2 * images - 1), self.latent(latents)], dim=1)
        return self.joint(features).squeeze(1).to(images.dtype)
