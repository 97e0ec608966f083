"""Networks of the real shapes with seeded weights, and pictures for them. A pass costs the same as with real ones."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raymorph.generators.generator import Generator
from raymorph.generators.wali import WaliShape
from raymorph.recognition import mobilefacenet as published
from raymorph.recognition.catalog import find_system
from raymorph.recognition.system import System
from raymorph.training.wali_settings import Train
from raymorph.views import TIGHT


def faces(count: int, size: int = 192) -> Tensor:
    """Smooth blots of colour that stand in for face photos."""
    coarse = torch.rand(count, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    return F.interpolate(coarse, size, mode="bilinear")


def wali() -> Generator:
    """A WALI generator of the `paper` preset's shape, with seeded weights."""
    torch.manual_seed(0)
    shape = WaliShape(Train().latent, Train().widths_at_size())
    return Generator(*shape.build_autoencoder(), TIGHT, shape.size)


def mobilefacenet() -> System:
    """MobileFaceNet with its published weights if they are installed, and otherwise with seeded ones."""
    if published.WEIGHTS.find():
        return find_system("mobilefacenet").load()
    torch.manual_seed(0)
    network = published.build_network()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
            nn.init.constant_(layer.bias, 1)  # With half of its units off, so deep a random network is chaotic.
    last_norm_index = len(network) - 2
    nn.init.zeros_(network.get_parameter(f"{last_norm_index}.bias"))
    with torch.no_grad():  # Without statistics of its own it would give every picture the same embedding.
        network((faces(32, published.DESCRIPTION.size) - 0.45) / 0.225)
    return System(network, published.DESCRIPTION)
