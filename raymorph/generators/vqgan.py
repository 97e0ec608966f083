"""A VQGAN with f = 4 that is light enough to train on a CPU: an encoder, a codebook, a decoder and a patch critic.

No layer normalises or attends, so what is learned on patches holds for whole faces of any size.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raymorph.compute.layers import Residual, UpConv

SEARCH_ELEMENTS = {"cpu": 1 << 19, "cuda": 1 << 26}  # distances at a time; on a CPU they should stay in its cache


@dataclass(frozen=True)
class Shape:
    width: int
    blocks: int
    channels: int
    codes: int


class Encoder(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        wide, narrow = shape.width, shape.width // 2
        self.layers = nn.Sequential(
            nn.Conv2d(3, narrow, 4, 2, 1),
            nn.SiLU(),
            nn.Conv2d(narrow, wide, 4, 2, 1),
            *(Residual(wide) for _ in range(shape.blocks)),
            nn.Conv2d(wide, shape.channels, 3, padding=1),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers((4 * images - 2).contiguous(memory_format=torch.channels_last)).to(images.dtype)


class Decoder(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        wide, narrow = shape.width, shape.width // 2
        self.layers = nn.Sequential(
            nn.Conv2d(shape.channels, wide, 3, padding=1),
            *(Residual(wide) for _ in range(shape.blocks)),
            UpConv(wide, narrow),
            nn.SiLU(),
            UpConv(narrow, 3),
        )

    def forward(self, latents: Tensor) -> Tensor:
        return self.layers(latents.contiguous(memory_format=torch.channels_last)).to(latents.dtype) / 4 + 0.5


class Codebook(nn.Module):
    """Its codes learn by a running k-means, not by gradient."""

    codes: Tensor
    shares: Tensor
    """The running share of positions that chose each code."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.register_buffer("codes", torch.randn(shape.codes, shape.channels))
        self.register_buffer("shares", torch.zeros(shape.codes))

    @torch.no_grad()
    def nearest(self, latents: Tensor) -> Tensor:
        """Each position's code, (N, H, W)."""
        points, lengths = latents.movedim(1, -1), self.codes.square().sum(1)
        chunks = points.flatten(0, 2).split(max(1, SEARCH_ELEMENTS[latents.device.type] // len(self.codes)))
        found = [torch.addmm(lengths, chunk, self.codes.T, alpha=-2).min(1).indices for chunk in chunks]
        return torch.cat(found).view(points.shape[:-1])

    def forward(self, latents: Tensor, chosen: Tensor | None = None) -> Tensor:
        codes = F.embedding(self.nearest(latents) if chosen is None else chosen, self.codes).movedim(-1, 1)
        return codes + (latents - latents.detach())


def patch_critic(width: int) -> nn.Module:
    """A score for each patch of about 34 px."""
    return nn.Sequential(
        nn.Conv2d(3, width // 4, 4, 2, 1),
        nn.LeakyReLU(0.2),
        nn.Conv2d(width // 4, width // 2, 4, 2, 1),
        nn.LeakyReLU(0.2),
        nn.Conv2d(width // 2, width, 4, 2, 1),
        nn.LeakyReLU(0.2),
        nn.Conv2d(width, 1, 2),
    )


def networks(shape: Shape) -> nn.ModuleDict:
    return nn.ModuleDict({"encoder": Encoder(shape), "codebook": Codebook(shape), "decoder": Decoder(shape)})
