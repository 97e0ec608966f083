"""Reading a snapshot: the one file that holds a trained generator and says what it learned from."""

from dataclasses import dataclass
from typing import Any

from raymorph.families import trainable
from raymorph.families.family import Family
from raymorph.generators.generator import Generator
from raymorph.storage.contents import FileContents
from raymorph.storage.tensor_files import unpack
from raymorph.training.checkpoint import checkpoint_kind
from raymorph.training.trainer import snapshot_kind


@dataclass(frozen=True)
class Snapshot:
    """A generator that raymorph trained."""

    family: Family
    generator: Generator
    layout: str | None
    """How its latent is laid out, in its family's words."""
    sha256: str
    training: dict[str, Any]
    """The `settings`, FR `systems`, `subjects` and `faces` of its training."""


def snapshot_kinds() -> dict[str, Family]:
    """The family of each kind of snapshot file."""
    return {snapshot_kind(family.title): family for family in trainable().values()}


def checkpoint_kinds() -> list[str]:
    """Every kind of checkpoint file."""
    return [checkpoint_kind(family.title) for family in trainable().values()]


def load_snapshot(file: FileContents) -> Snapshot:
    """The snapshot in a file, of whichever family."""
    families = snapshot_kinds()
    tensors, record = unpack(families, file, "use a sound model.safetensors, or delete this one and run raymorph train")
    family = families[record["kind"]]
    assert family.training is not None
    generator, layout = family.training.read_snapshot(tensors, record)
    return Snapshot(family, generator, layout, record["sha256"], record["training"])
