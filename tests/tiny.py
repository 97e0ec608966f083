"""Small settings and networks, and ways to look at a workspace without raymorph's own readers."""

import shutil
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from raymorph.generators import vqgan as vq
from raymorph.generators.generator import Generator
from raymorph.generators.wali import WaliShape
from raymorph.presets import PRESETS
from raymorph.recognition.system import Description, System
from raymorph.training.stream import Stream
from raymorph.views import ARCFACE, TIGHT

MARKUP = '<img src=x onerror="document.title=1">&amp;'

_demo = PRESETS["demo"]
ONE = {"workers": 1, "cpus_per_worker": 1}  # Starting an actor costs more than these tests' work.
_quick_wali = replace(_demo.generate.wali, face_passes=2, morph_passes=2)
_quick_morcode_plus = replace(_demo.generate.morcode_plus, morph_passes=2)
TINY = replace(
    _demo,
    prepare=replace(_demo.prepare, split=(4, 2, 6), **ONE),
    pairs=replace(_demo.pairs, count=15, per_subject_pair=1, **ONE),
    train=replace(_demo.train, size=32, latent=16, widths=(16, 8), steps=6, batch=4, checkpoint_every=2, **ONE),
    vqgan=replace(_demo.vqgan, size=32, width=8, blocks=1, codes=16, steps=6, batch=4, checkpoint_every=2, **ONE),
    generate=replace(_demo.generate, wali=_quick_wali, morcode_plus=_quick_morcode_plus, batch=4, shard_size=8, **ONE),
    evaluate=replace(_demo.evaluate, fmr=0.001, media=("digital",), **ONE),
)
LONG = replace(
    PRESETS["long"].train,
    size=32,
    latent=256,
    grid=8,
    blocks=1,
    widths=(8,),
    steps=6,
    batch=8,
    systems=("dlib",),
    **ONE,
)
FLAT = WaliShape(12, (8, 8, 6, 4))
GRID = WaliShape(128, (8, 8, 6, 4), grid=8, blocks=1)


def generator(seed=0, shape=FLAT):
    """An untrained WALI generator with seeded weights."""
    torch.manual_seed(seed)
    return Generator(*shape.build_autoencoder(), TIGHT, shape.size)


def vqgan(seed=0):
    """An untrained VQGAN with seeded weights."""
    torch.manual_seed(seed)
    networks = vq.build_autoencoder(vq.VqganShape(width=8, blocks=1, channels=3, codes=512))
    networks.codebook.codes.mul_(0.1)
    return Generator(networks.encoder, networks.decoder, TIGHT, 32, quantise=networks.codebook, stride=0.5)


def own_generator():
    """A generator as a user might supply it: it has no encoder, so every inversion starts from the same latent."""
    return replace(generator(), encode=Start(), prior=Length(), needs_inversion=True)


class Start(nn.Module):
    def forward(self, images):
        return images.new_ones(len(images), 12)


class Length(nn.Module):
    def forward(self, latents):
        return latents.square().mean(1)


def system(seed=0, comparator="cosine", impostor_distance=2**0.5):
    """An untrained face recognition system with seeded weights."""
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Conv2d(3, 6, 4, 4), nn.BatchNorm2d(6), nn.Tanh(), nn.Flatten(), nn.Linear(96, 10))
    network[1].running_mean.normal_(0, 0.1)
    network[1].running_var.uniform_(0.1, 0.5)
    description = Description(
        size=16,
        view=ARCFACE,
        mean=(127,) * 3,
        std=(64,) * 3,
        comparator=comparator,
        impostor_distance=impostor_distance,
    )
    return System(network, description)


def images(count, size=32, seed=0):
    """Smooth random pictures, (count, 3, size, size) in [0, 1]."""
    coarse = torch.rand(count, 3, 5, 5, generator=torch.Generator().manual_seed(seed))
    return nn.functional.interpolate(coarse, size, mode="bilinear")


def stream(images):
    """A training stream over an array of images."""
    return Stream(images.__getitem__, np.arange(len(images)), ["part"] * len(images), len(images), seed=0)


def table(workspace, name):
    """The rows of one of the workspace's tables, as dicts."""
    import pyarrow.dataset

    return pyarrow.dataset.dataset(workspace / name).to_table().to_pylist()


def contents(workspace):
    """Every stored file's bytes, but for the inventory, which changes whenever a file is added."""
    files = (path for path in workspace.rglob("*") if path.is_file() and ".locks" not in path.parts)
    files = (path for path in files if path.name != "inventory.parquet")
    return {path.relative_to(workspace).as_posix(): path.read_bytes() for path in files}


def give_up(workspace, folder):
    """Deletes a folder on purpose, so that the workspace is as if it had never had it."""
    from raymorph.stages.verify.losses import accept_losses
    from raymorph.workspace.workspace import Workspace

    shutil.rmtree(workspace / folder)
    accept_losses(Workspace.open(workspace))


def copy(source, target):
    """Copies a folder, on a disk or on S3, and returns the target."""
    from raymorph.storage.files import replace
    from raymorph.storage.paths import list_files

    for name in list_files(source, deep=True):
        replace(target / name, (source / name).read_bytes())
    return target
