"""The published networks that the morphing methods build on: their files, and how each is read."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from raymorph.compute.example_faces import example_faces
from raymorph.compute.layers import Frozen
from raymorph.errors import UserError
from raymorph.generators.e4e import Encoder
from raymorph.generators.generator import Generator, example_latents
from raymorph.generators.stylegan2 import Synthesis
from raymorph.pretrained.checkpoints import Checkpoint, CheckpointLayout
from raymorph.pretrained.vgg16 import VGGFeatures
from raymorph.pretrained.weights import Weights
from raymorph.views import MASTER

STYLEGAN2 = Weights(
    {
        "e4e_ffhq_encode.pt": "2ace1d9a8c05c10a399bcd500b8dda118f759ff1aac89dbdab7435f2136a0999",
        "e4e_own.pt": None,  # any other checkpoint of e4e's training on faces in FFHQ's framing
    },
    "https://github.com/omertov/encoder4editing (FFHQ Inversion)",
    terms="non-commercial: NVIDIA's StyleGAN2 licence, and CC BY-NC-SA 4.0 for FFHQ",
)
VQ_F4 = Weights(
    {"ldm-celebahq-256-vqvae.bin": None},
    "https://huggingface.co/CompVis/ldm-celebahq-256 (vqvae/diffusion_pytorch_model.bin)",
    terms="Apache-2.0",
    download="https://huggingface.co/CompVis/ldm-celebahq-256/resolve/main/vqvae/diffusion_pytorch_model.bin",
)
VGG16 = Weights(
    {
        "vgg16-397923af.pth": "397923af8e79cdbb6a7127f12361acd7a2f83e06b05044ddf496e83de57a5bf0",
        "vgg16.tv_in1k.safetensors": "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    },
    "torchvision, or https://huggingface.co/timm/vgg16.tv_in1k (model.safetensors)",
    terms="BSD-3-Clause; its training data (ImageNet) is for non-commercial research",
    download="https://download.pytorch.org/models/vgg16-397923af.pth",
)

W_STRIDE = 0.6
"""Turns Adam's rate of 0.05 into the 0.03 that MIPGAN takes in W+, whose coordinates have a spread of 0.44."""

EXAMPLE_SIZE = 32
"""The VQGAN and VGG-16 take images of any size, so small ones are enough to check their rewrites."""

VQ_CONFIG: dict[str, Any] = {
    "block_out_channels": (128, 256, 512),
    "down_block_types": ("DownEncoderBlock2D",) * 3,
    "up_block_types": ("UpDecoderBlock2D",) * 3,
    "layers_per_block": 2,
    "latent_channels": 3,
    "num_vq_embeddings": 8192,
    "sample_size": 256,
}
_ATTENTION_NAMES = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}  # diffusers', the file's
_VGG16_UNUSED = (*(f"features.{index}." for index in (17, 19, 21, 24, 26, 28)), "classifier.", "pre_logits.", "head.")


class _SameKeys(CheckpointLayout):
    """A network whose keys are already the published ones, but for the names of diffusers' attention layers."""

    def slots(self) -> dict[str, str]:
        def published(key: str) -> str:
            return next((key.replace(new, old) for new, old in _ATTENTION_NAMES.items() if f".{new}." in key), key)

        return {published(key): key for key in self.network.state_dict() if not key.endswith("num_batches_tracked")}


def _e4e_average(path: Path) -> Tensor | None:
    """The mean latent, which lies beside the weights. None for any other file, even pSp's, which has e4e's keys."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        stored = torch.load(path, map_location="cpu", weights_only=True)
        if stored["opts"]["encoder_type"] == "Encoder4Editing" and stored["latent_avg"].ndim == 2:
            return stored["latent_avg"]
    return None


def load_stylegan2(path: Path) -> Generator:
    """The sizes are the checkpoint's."""
    average, checkpoint = _e4e_average(path), Checkpoint(path, "stylegan2")
    if average is None:
        raise UserError(f"{path} is not stylegan2: it has no e4e encoder with a mean latent; {checkpoint.remedy}")
    checkpoint.tensors["encoder.latent_avg"] = average
    styles, latent = average.shape
    layers = ["conv1", *(f"convs.{index}" for index in range(1, styles - 2, 2))]
    # A layer that is missing is reported with the rest.
    widths = [checkpoint.tensors.get(f"decoder.{layer}.activate.bias", average[0]).numel() for layer in layers]
    with torch.device("meta"):
        networks = nn.ModuleDict({"encoder": Encoder(latent, styles), "decoder": Synthesis(latent, widths)})
    checkpoint.fill(_SameKeys(networks, ()), unused=("decoder.style.",))  # the mapping from Z to W
    return Generator(networks["encoder"], networks["decoder"], MASTER, 2 << len(widths), stride=W_STRIDE)


class _Rescaled(nn.Module):
    def __init__(self, factor: float, offset: float) -> None:
        super().__init__()
        self.factor, self.offset = factor, offset

    def forward(self, images: Tensor) -> Tensor:
        return self.factor * images.to(torch.promote_types(images.dtype, torch.float32)) + self.offset


class _NearestCodes(nn.Module):
    def __init__(self, quantiser: nn.Module) -> None:
        super().__init__()
        self.quantiser = quantiser

    def forward(self, latents: Tensor) -> Tensor:
        return torch.cat([self.quantiser(one)[0] for one in latents.split(1)])  # Each has 128 MiB of distances.


def load_vq_f4(path: Path) -> Generator:
    """It learned from Open Images' crops, not from aligned faces, so it asks for no framing of its own."""
    from diffusers import VQModel

    with torch.device("meta"):
        model = VQModel(**VQ_CONFIG)
    Checkpoint(path, "vq-f4").fill(_SameKeys(model, ()))
    encoder = nn.Sequential(_Rescaled(2, -1), model.encoder, model.quant_conv)
    decoder = nn.Sequential(model.post_quant_conv, model.decoder, _Rescaled(0.5, 0.5))
    return Generator(
        encoder,
        Frozen(decoder, examples=partial(example_latents, encoder, MASTER, EXAMPLE_SIZE, stride=1.0)),
        MASTER,
        VQ_CONFIG["sample_size"],
        quantise=_NearestCodes(model.quantize),
    )


def load_vgg16(path: Path) -> Frozen:
    network = Checkpoint(path, "vgg16").fill(_SameKeys(VGGFeatures(), ()), _VGG16_UNUSED)
    return Frozen(network, examples=partial(example_faces, 1, MASTER, EXAMPLE_SIZE))


PUBLISHED: dict[str, tuple[Weights, Callable[[Path], object]]] = {
    "stylegan2": (STYLEGAN2, load_stylegan2),
    "vq-f4": (VQ_F4, load_vq_f4),
    "vgg16": (VGG16, load_vgg16),
}
