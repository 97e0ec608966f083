"""WALI's three networks. Each halves or doubles the side once per width after the first, from or to 4×4."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from raymorph.layers import UpConv

LEAK = 0.2


@dataclass(frozen=True)
class Shape:
    latent: int
    widths: tuple[int, ...]
    """Channels at 4×4, 8×8 and so on up to the image's size."""

    @property
    def size(self) -> int:
        return 2 << len(self.widths)


def _downward(widths: tuple[int, ...], batch_norm: bool) -> list[nn.Module]:
    """Image to flat features. The first layer already halves the side, as full-size layers cost the most."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((3, *reversed(widths[:-1]))):
        layers.append(nn.Conv2d(inputs, outputs, 4, 2, 1, bias=not batch_norm))
        layers += [nn.BatchNorm2d(outputs)] if batch_norm else []
        layers.append(nn.LeakyReLU(LEAK, True))
    return [*layers, nn.Flatten()]


class Encoder(nn.Module):
    """G_z. Its last layer gives every coordinate the prior's mean and variance."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *_downward(shape.widths, batch_norm=True),
            nn.Linear(16 * shape.widths[0], shape.latent, bias=False),
            nn.BatchNorm1d(shape.latent, affine=False),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(2 * images - 1).to(images.dtype)


class Decoder(nn.Module):
    """G_x: upsampling and size-keeping convolutions, which leave no chequerboard."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.project = nn.Linear(shape.latent, 16 * shape.widths[0], bias=False)
        layers = [nn.BatchNorm2d(shape.widths[0]), nn.LeakyReLU(LEAK, True)]
        for inputs, outputs in pairwise(shape.widths):
            layers += [UpConv(inputs, outputs), nn.BatchNorm2d(outputs), nn.LeakyReLU(LEAK, True)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(shape.widths[-1], 3, 3, padding=1))

    def forward(self, latents: Tensor) -> Tensor:
        grid = self.project(latents).unflatten(1, (4, 4, -1)).permute(0, 3, 1, 2)
        return self.layers(grid).to(latents.dtype).sigmoid()


class Critic(nn.Module):
    """C: one score for an image and a latent together. It has no BatchNorm, as the penalties are per sample."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        wide = shape.widths[0]
        self.image = nn.Sequential(
            *_downward(shape.widths, batch_norm=False), nn.Linear(16 * wide, wide), nn.LeakyReLU(LEAK)
        )
        self.latent = nn.Sequential(nn.Linear(shape.latent, wide), nn.LeakyReLU(LEAK))
        self.joint = nn.Sequential(
            nn.Linear(2 * wide, 2 * wide),
            nn.LeakyReLU(LEAK),
            nn.Linear(2 * wide, 2 * wide),
            nn.LeakyReLU(LEAK),
            nn.Linear(2 * wide, 1, bias=False),
        )

    def forward(self, images: Tensor, latents: Tensor) -> Tensor:
        features = torch.cat([self.image(2 * images - 1), self.latent(latents)], dim=1)
        return self.joint(features).squeeze(1).to(images.dtype)
