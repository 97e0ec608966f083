"""A VQGAN with f = 4 that is light enough to train on a CPU: an encoder, a codebook, a decoder and a patch critic.

No layer normalises or attends, so what is learned on patches holds for whole faces of any size.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raymorph.compute.blocks import Residual, UpConv

LEAK = 0.2
DISTANCES_AT_A_TIME = {"cpu": 1 << 19, "cuda": 1 << 26}
"""How many distances the search for the nearest codes holds. On a CPU they should stay in its cache."""


@dataclass(frozen=True)
class VqganShape:
    """The sizes of a VQGAN's networks. Snapshots store them under these names."""

    width: int
    """The channels of the layers that run at a quarter of the image's side."""
    blocks: int
    """The number of residual blocks in the encoder, and again in the decoder."""
    channels: int
    """The length of a code."""
    codes: int
    """The number of codes in the codebook."""


class VqganEncoder(nn.Module):
    """Maps images to latents (N, channels, side / 4, side / 4), which are not yet quantised."""

    def __init__(self, shape: VqganShape) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, shape.width // 2, 4, stride=2, padding=1),
            nn.SiLU(),
            nn.Conv2d(shape.width // 2, shape.width, 4, stride=2, padding=1),
            *(Residual(shape.width) for _ in range(shape.blocks)),
            nn.Conv2d(shape.width, shape.channels, 3, padding=1),
        )

    def forward(self, images: Tensor) -> Tensor:
        centred = (4 * images - 2).contiguous(memory_format=torch.channels_last)
        return self.layers(centred).to(images.dtype)


class VqganDecoder(nn.Module):
    """Maps latents to images in about [0, 1]."""

    def __init__(self, shape: VqganShape) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(shape.channels, shape.width, 3, padding=1),
            *(Residual(shape.width) for _ in range(shape.blocks)),
            UpConv(shape.width, shape.width // 2),
            nn.SiLU(),
            UpConv(shape.width // 2, 3),
        )

    def forward(self, latents: Tensor) -> Tensor:
        centred = self.layers(latents.contiguous(memory_format=torch.channels_last))
        return centred.to(latents.dtype) / 4 + 0.5


class Codebook(nn.Module):
    """Replaces each position of a latent by the nearest code. The codes learn by a running k-means, not by gradient."""

    codes: Tensor
    shares: Tensor
    """The running share of positions that chose each code."""

    def __init__(self, shape: VqganShape) -> None:
        super().__init__()
        self.register_buffer("codes", torch.randn(shape.codes, shape.channels))
        self.register_buffer("shares", torch.zeros(shape.codes))

    @torch.no_grad()
    def nearest(self, latents: Tensor) -> Tensor:
        """The index of the nearest code at each position, (N, H, W)."""
        points = latents.movedim(1, -1)
        squared_lengths = self.codes.square().sum(1)
        chunk_size = max(1, DISTANCES_AT_A_TIME[latents.device.type] // len(self.codes))
        indices = []
        for chunk in points.flatten(0, 2).split(chunk_size):
            # The squared distances, less the point's squared length, which is the same for every code.
            distances = torch.addmm(squared_lengths, chunk, self.codes.T, alpha=-2)
            indices.append(distances.min(1).indices)
        return torch.cat(indices).view(points.shape[:-1])

    def forward(self, latents: Tensor, chosen: Tensor | None = None) -> Tensor:
        """The quantised latents, with a straight-through gradient. `chosen` is `nearest(latents)`, if it is known."""
        if chosen is None:
            chosen = self.nearest(latents)
        codes = F.embedding(chosen, self.codes).movedim(-1, 1)
        return codes + (latents - latents.detach())


def build_patch_critic(width: int) -> nn.Module:
    """A new critic that gives a score to each patch of about 34 px."""
    return nn.Sequential(
        nn.Conv2d(3, width // 4, 4, stride=2, padding=1),
        nn.LeakyReLU(LEAK),
        nn.Conv2d(width // 4, width // 2, 4, stride=2, padding=1),
        nn.LeakyReLU(LEAK),
        nn.Conv2d(width // 2, width, 4, stride=2, padding=1),
        nn.LeakyReLU(LEAK),
        nn.Conv2d(width, 1, 2),
    )


def build_autoencoder(shape: VqganShape) -> nn.ModuleDict:
    """A new encoder, codebook and decoder, under the names that snapshots store."""
    return nn.ModuleDict({"encoder": VqganEncoder(shape), "codebook": Codebook(shape), "decoder": VqganDecoder(shape)})
