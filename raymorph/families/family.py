"""What raymorph knows of a family of generators: how to train one, how to read one, and which are published."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from raymorph.generators.generator import Generator
from raymorph.pretrained.published import Published
from raymorph.training.settings import TrainingSettings
from raymorph.training.trainer import Trainer


class TrainedGenerator(NamedTuple):
    """A generator that was read from its snapshot."""

    generator: Generator
    layout: str | None = None
    """The family's word for how its latent is laid out, if methods must treat the layouts differently."""


@dataclass(frozen=True, kw_only=True)
class Training:
    """How `raymorph train` makes a family's models, and how they are read back."""

    section: str
    """The name of its settings in a preset and in a YAML file."""
    settings: type[TrainingSettings]
    trainer: type[Trainer]
    read_snapshot: Callable[[dict[str, Tensor], dict[str, Any]], TrainedGenerator]
    """Makes the generator from the tensors and the record that `Trainer.snapshot` stored."""


@dataclass(frozen=True, kw_only=True)
class Family:
    """A kind of generator. A method names the family that it needs."""

    name: str
    """The value of `train --generator`, and the name of the model that methods use by default."""
    title: str
    """Its name in messages. Snapshots and checkpoints store it, so it must never change."""
    training: Training | None = None
    """None if raymorph cannot train it."""
    published: Mapping[str, Published] = field(default_factory=dict)
    """Other people's models, by their names in `raymorph weights`. The first also reads any file that a user names."""
