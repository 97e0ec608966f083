"""StyleGAN2 with an e4e encoder. raymorph does not train it, and reads e4e's published checkpoint."""

from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor, nn

from raymorph.errors import UserError
from raymorph.families.family import Family
from raymorph.generators.e4e import E4eEncoder
from raymorph.generators.generator import Generator
from raymorph.generators.stylegan2 import Synthesis
from raymorph.pretrained.checkpoints import Checkpoint
from raymorph.pretrained.published import Published, SameKeys
from raymorph.pretrained.torch_files import read_torch_file
from raymorph.pretrained.weights import Weights
from raymorph.views import MASTER

E4E_WEIGHTS = Weights(
    {
        "e4e_ffhq_encode.pt": "2ace1d9a8c05c10a399bcd500b8dda118f759ff1aac89dbdab7435f2136a0999",
        "e4e_own.pt": None,  # any other checkpoint of e4e's training on faces in FFHQ's framing
    },
    "https://github.com/omertov/encoder4editing (FFHQ Inversion)",
    terms="non-commercial: NVIDIA's StyleGAN2 licence, and CC BY-NC-SA 4.0 for FFHQ",
)

W_STRIDE = 0.6
"""Turns Adam's rate of 0.05 into the 0.03 that MIPGAN takes in W+, whose coordinates have a spread of 0.44."""


def load_stylegan2(path: Path) -> Generator:
    """The generator in an e4e checkpoint, with the sizes that the checkpoint has."""
    mean_latent = _mean_latent(path)
    checkpoint = Checkpoint(path, "stylegan2")
    if mean_latent is None:
        raise UserError(f"{path} is not stylegan2: it has no e4e encoder with a mean latent; {checkpoint.remedy}")
    checkpoint.tensors["encoder.latent_avg"] = mean_latent
    style_count, latent_length = mean_latent.shape

    widths = []
    for layer in ["conv1", *(f"convs.{index}" for index in range(1, style_count - 2, 2))]:
        bias = checkpoint.tensors.get(f"decoder.{layer}.activate.bias")
        widths.append(latent_length if bias is None else bias.numel())  # `fill` reports a missing layer.
    with torch.device("meta"):
        encoder = E4eEncoder(latent_length, style_count)
        decoder = Synthesis(latent_length, widths)
    networks = nn.ModuleDict({"encoder": encoder, "decoder": decoder})
    checkpoint.fill(SameKeys(networks, ()), unused=("decoder.style.",))  # The mapping from Z to W is not needed.
    return Generator(encoder, decoder, MASTER, size=2 << len(widths), stride=W_STRIDE)


def _mean_latent(path: Path) -> Tensor | None:
    """The mean latent, which e4e stores beside its weights.

    It is None for any other file. That includes pSp's checkpoints, whose tensors have e4e's names.
    """
    with suppress(Exception):
        stored = read_torch_file(path)
        if stored["opts"]["encoder_type"] == "Encoder4Editing" and stored["latent_avg"].ndim == 2:
            return stored["latent_avg"]
    return None


STYLEGAN2 = Family(name="stylegan2", title="StyleGAN2", published={"stylegan2": Published(E4E_WEIGHTS, load_stylegan2)})
