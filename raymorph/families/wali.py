"""WALI (Kelly et al., 2023): an encoder and a decoder, trained so that blends of latents come near the worst case."""

from typing import Any

from torch import Tensor, nn

from raymorph.families.family import Family, TrainedGenerator, Training
from raymorph.generators.generator import Generator
from raymorph.generators.wali import WaliShape
from raymorph.training.wali_settings import Train
from raymorph.training.wali_trainer import WaliTrainer
from raymorph.views import View

FLAT = "flat"
"""The paper's layout of the latent: one vector for the whole picture."""
GRID = "grid"
"""A layout with a short vector for each cell of the picture."""


def read_snapshot(tensors: dict[str, Tensor], record: dict[str, Any]) -> TrainedGenerator:
    shape = WaliShape(**record["shape"] | {"widths": tuple(record["shape"]["widths"])})
    encoder, decoder = shape.build_autoencoder()
    nn.ModuleDict({"encoder": encoder, "decoder": decoder}).load_state_dict(tensors)
    colours = record["training"].get("colours")
    generator = Generator(encoder, decoder, View(*record["view"]), shape.size, colours=colours)
    return TrainedGenerator(generator, GRID if shape.grid else FLAT)


WALI = Family(
    name="wali",
    title=WaliTrainer.FAMILY,
    training=Training(section="train", settings=Train, trainer=WaliTrainer, read_snapshot=read_snapshot),
)
