"""What a morphing method tells the rest of raymorph: its settings, what it needs, and how to build its morpher."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from raymorph.families.family import Family
from raymorph.generators.generator import Generator
from raymorph.morphing.morpher import Morpher
from raymorph.pretrained.published import Published
from raymorph.recognition.system import System
from raymorph.settings import strict

Recipe = dict[str, Any]
"""The values that shape one run's morphs, with every default filled in. It is stored, and the run is named after it."""


@strict
@dataclass(frozen=True, kw_only=True)
class NoSettings:
    """The settings of a method that has none."""


@dataclass(frozen=True, kw_only=True)
class Context:
    """What a method's defaults may depend on, besides its own settings."""

    optimiser: str
    """The value of `--optimiser`: `fast` or `paper`."""
    precision: str
    """The value of `--precision`. In a recipe, `generate` replaces `auto` with what the workers' hardware has."""
    layout: str | None = None
    """How the model's latent is laid out, in its family's words. It is None for a model that raymorph did not train."""
    needs_inversion: bool = False
    """Whether the model has no real encoder."""


@dataclass(frozen=True, kw_only=True)
class Parts:
    """What a method has said that it needs, loaded and on the worker's device."""

    generator: Generator | None = None
    systems: Sequence[tuple[System, float]] = ()
    """The FR systems to optimise against, each with its weight."""
    find_outlines: Callable[[Tensor], Tensor] | None = None
    """Maps master crops to their outlines, for the steps in `morphing.steps`."""
    networks: Mapping[str, Any] = field(default_factory=dict)
    """The method's `extra_networks`, by name."""
    for_phase_1_only: bool = False
    """Whether the morpher will only invert faces, so that it may skip costly preparations for phase 2."""


class ExtraNetwork(NamedTuple):
    """A published network that a method needs besides its generator."""

    role: str
    """What it does in the method, for a data card."""
    published: Published


class WeightHashes(NamedTuple):
    """The hashes of the weights that a run's phase 1 could depend on."""

    model: str
    outline_predictor: object
    systems: list[dict[str, Any]]


class Passes(NamedTuple):
    """The cost of a method, in forward and backward passes of its networks. It decides the size of shards."""

    per_face: int = 0
    per_morph: int = 0


class Method(ABC):
    """A way to make morphs. A subclass must define `build`, and overrides whatever else differs from the defaults."""

    settings: ClassVar[type] = NoSettings
    """A frozen dataclass with a default and a docstring for each field. Its fields become flags: --METHOD.FIELD."""
    version: ClassVar[int] = 1
    """Raise it with any change that alters the method's morphs. Its runs and their latents then get new names."""
    family: ClassVar[Family | None] = None
    """The family of the generator that it needs."""
    uses_outlines: ClassVar[bool] = False
    """Whether it needs `Parts.find_outlines`."""
    extra_networks: ClassVar[Mapping[str, ExtraNetwork]] = {}
    """Other published networks that it needs, by their names in `raymorph weights`."""
    is_baseline: ClassVar[bool] = False
    """Whether it is the one method that detectors are commonly trained on. `detect` compares the others with it."""

    @abstractmethod
    def build(self, recipe: Recipe, parts: Parts) -> Morpher:
        """The morpher for one run."""

    def recipes(self, settings: Any, context: Context) -> list[Recipe]:
        """The recipe of each run that the settings ask for. Values must be JSON's, and `generate` adds the blend."""
        return [asdict(settings)]

    def settings_for(self, recipe: Recipe) -> Any:
        """The settings that give a stored recipe again."""
        names = {setting.name for setting in fields(self.settings)}
        return self.settings(**{name: value for name, value in recipe.items() if name in names})

    def check_model(self, recipe: Recipe, generator: Generator, model_name: str) -> None:  # noqa: B027
        """Raises a UserError if the recipe cannot be made with this model."""

    def uses_systems(self, recipe: Recipe) -> bool:
        """Whether it needs the FR systems that `--systems` names."""
        return False

    def is_white_box(self, recipe: Recipe) -> bool:
        """Whether those FR systems have a part in shaping the morphs."""
        return self.uses_systems(recipe)

    def phase_1_key(self, recipe: Recipe, hashes: WeightHashes) -> tuple[object, ...]:
        """Everything that phase 1 depends on. Runs with equal keys share its results, whatever their methods."""
        return type(self).__name__, recipe, *hashes

    def passes(self, recipe: Recipe) -> Passes:
        """What a face and a morph cost."""
        return Passes()
