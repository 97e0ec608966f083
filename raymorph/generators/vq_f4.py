"""The published VQGAN of latent diffusion (Rombach et al., 2022), called VQ-f4, read through diffusers."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from raymorph.compute.frozen import Frozen
from raymorph.generators.generator import Generator, example_latents
from raymorph.pretrained.checkpoints import Checkpoint
from raymorph.pretrained.published import SameKeys
from raymorph.pretrained.weights import Weights
from raymorph.views import MASTER

WEIGHTS = Weights(
    {"ldm-celebahq-256-vqvae.bin": None},
    "https://huggingface.co/CompVis/ldm-celebahq-256 (vqvae/diffusion_pytorch_model.bin)",
    terms="Apache-2.0",
    download="https://huggingface.co/CompVis/ldm-celebahq-256/resolve/main/vqvae/diffusion_pytorch_model.bin",
)

EXAMPLE_SIZE = 32
"""The network takes images of any size, so small ones are enough to check its faster form."""

VQ_CONFIG: dict[str, Any] = {
    "block_out_channels": (128, 256, 512),
    "down_block_types": ("DownEncoderBlock2D",) * 3,
    "up_block_types": ("UpDecoderBlock2D",) * 3,
    "layers_per_block": 2,
    "latent_channels": 3,
    "num_vq_embeddings": 8192,
    "sample_size": 256,
}
_OLD_ATTENTION_NAMES = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}
"""The file predates diffusers' present names for the attention layers."""


class _PublishedLayout(SameKeys):
    def key_map(self) -> dict[str, str]:
        return {_published_name(key): key for key in super().key_map()}


def _published_name(key: str) -> str:
    for new_name, old_name in _OLD_ATTENTION_NAMES.items():
        if f".{new_name}." in key:
            return key.replace(new_name, old_name)
    return key


class _Rescaled(nn.Module):
    def __init__(self, factor: float, offset: float) -> None:
        super().__init__()
        self.factor = factor
        self.offset = offset

    def forward(self, images: Tensor) -> Tensor:
        return self.factor * images.to(torch.promote_types(images.dtype, torch.float32)) + self.offset


class _NearestCodes(nn.Module):
    def __init__(self, quantiser: nn.Module) -> None:
        super().__init__()
        self.quantiser = quantiser

    def forward(self, latents: Tensor) -> Tensor:
        # The distances from one latent to all the codes take 128 MiB, so latents are quantised one at a time.
        return torch.cat([self.quantiser(latent)[0] for latent in latents.split(1)])


def load_vq_f4(path: Path) -> Generator:
    """The generator in the published file. It learned from unaligned pictures, so it takes the whole master crop."""
    from diffusers import VQModel

    with torch.device("meta"):
        model = VQModel(**VQ_CONFIG)
    Checkpoint(path, "vq-f4").fill(_PublishedLayout(model, ()))
    encoder = nn.Sequential(_Rescaled(2, -1), model.encoder, model.quant_conv)
    decoder = nn.Sequential(model.post_quant_conv, model.decoder, _Rescaled(0.5, 0.5))
    return Generator(
        encoder,
        Frozen(decoder, examples=partial(example_latents, encoder, MASTER, EXAMPLE_SIZE, stride=1.0)),
        MASTER,
        VQ_CONFIG["sample_size"],
        quantise=_NearestCodes(model.quantize),
    )
