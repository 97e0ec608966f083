"""VQGAN (Esser et al., 2021): an autoencoder whose latent is a grid of entries from a codebook."""

from typing import Any

from torch import Tensor

from raymorph.families.family import Family, TrainedGenerator, Training
from raymorph.generators import vq_f4, vqgan
from raymorph.generators.generator import Generator
from raymorph.pretrained.published import Published
from raymorph.training.vqgan_settings import Vqgan
from raymorph.training.vqgan_trainer import VqganTrainer
from raymorph.views import View


def read_snapshot(tensors: dict[str, Tensor], record: dict[str, Any]) -> TrainedGenerator:
    networks = vqgan.build_autoencoder(vqgan.VqganShape(**record["shape"]))
    networks.load_state_dict(tensors)
    spread_of_codes = tensors["codebook.codes"].std(0).mean().item()
    generator = Generator(
        networks["encoder"],
        networks["decoder"],
        View(*record["view"]),
        record["size"],
        quantise=networks["codebook"],
        stride=spread_of_codes,
        colours=record["training"].get("colours"),
    )
    return TrainedGenerator(generator)


VQGAN = Family(
    name="vqgan",
    title=VqganTrainer.FAMILY,
    training=Training(section="vqgan", settings=Vqgan, trainer=VqganTrainer, read_snapshot=read_snapshot),
    published={"vq-f4": Published(vq_f4.WEIGHTS, vq_f4.load_vq_f4)},
)
