"""WALI's three networks. Each halves or doubles the side once per width after the first, from or to 4×4.

None has BatchNorm: an output never depends on the rest of its batch, in training or after.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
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


def _rectified(layer: nn.Conv2d | nn.Linear) -> list[nn.Module]:
    """The layer and its activation, initialised to keep the signal's size."""
    nn.init.kaiming_normal_(layer.weight, LEAK)
    return [layer, nn.LeakyReLU(LEAK, True)]


def _downward(widths: tuple[int, ...]) -> list[nn.Module]:
    """Image to flat features. The first layer already halves the side, as full-size layers cost the most."""
    steps = pairwise((3, *reversed(widths[:-1])))
    return [*(layer for step in steps for layer in _rectified(nn.Conv2d(*step, 4, 2, 1))), nn.Flatten()]


def _on_sphere(latents: Tensor) -> Tensor:
    """Latents at the radius where the prior N(0, I) has its mass."""
    return F.rms_norm(latents, latents.shape[1:], eps=1e-8)


class Encoder(nn.Module):
    """G_z."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.layers = nn.Sequential(*_downward(shape.widths), nn.Linear(16 * shape.widths[0], shape.latent, bias=False))

    def forward(self, images: Tensor) -> Tensor:
        return _on_sphere(self.layers(2 * images - 1).to(images.dtype))


class Decoder(nn.Module):
    """G_x: upsampling and size-keeping convolutions, which leave no chequerboard.

    Only a latent's direction counts, so optimisation cannot drive it to lengths that training never saw.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.project = nn.Sequential(*_rectified(nn.Linear(shape.latent, 16 * shape.widths[0])))
        layers = [layer for step in pairwise(shape.widths) for layer in _rectified(UpConv(*step))]
        self.layers = nn.Sequential(*layers, nn.Conv2d(shape.widths[-1], 3, 3, padding=1))

    def forward(self, latents: Tensor) -> Tensor:
        grid = self.project(_on_sphere(latents)).unflatten(1, (4, 4, -1)).permute(0, 3, 1, 2)
        return self.layers(grid).to(latents.dtype).sigmoid()


class Critic(nn.Module):
    """C: one score for an image and a latent together."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        wide = shape.widths[0]
        self.image = nn.Sequential(*_downward(shape.widths), *_rectified(nn.Linear(16 * wide, wide)))
        self.latent = nn.Sequential(*_rectified(nn.Linear(shape.latent, wide)))
        self.joint = nn.Sequential(
            *_rectified(nn.Linear(2 * wide, 2 * wide)),
            *_rectified(nn.Linear(2 * wide, 2 * wide)),
            nn.Linear(2 * wide, 1, bias=False),
        )

    def forward(self, images: Tensor, latents: Tensor) -> Tensor:
        features = torch.cat([self.image(2 * images - 1), self.latent(latents)], dim=1)
        return self.joint(features).squeeze(1).to(images.dtype)
