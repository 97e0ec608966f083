"""The settings and defaults that the methods built on `TwoPhase` have in common."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

from raymorph.morphing.method import Context, Method, Parts, Passes, Recipe, WeightHashes
from raymorph.morphing.morpher import Morpher
from raymorph.morphing.two_phase import Search, TwoPhase
from raymorph.settings import Natural, Weight, strict


class SearchDefaults(NamedTuple):
    """The passes and the pull that suit one way of searching."""

    face_passes: int
    morph_passes: int
    pull: float


DEFAULTS = {
    "paper": SearchDefaults(face_passes=150, morph_passes=150, pull=0.0),
    "fast": SearchDefaults(face_passes=80, morph_passes=96, pull=150.0),
}
"""The defaults of each optimiser, for a generator of which nothing more is known."""


@strict
@dataclass(frozen=True, kw_only=True)
class InversionSettings:
    """The settings of a method that optimises each face's latent only if its generator has no real encoder."""

    face_passes: Natural | None = None
    """For a generator with no encoder: the optimiser's passes for each face. Default: 80, or the paper's 150."""
    pixel_weight: Weight = 300.0
    """For a generator with no encoder: the weight of the pixel error beside the FR distance, in fitting a face."""


def or_default(value: Any, default: Any) -> Any:
    """The value of a setting, or the default if it was not set."""
    return default if value is None else value


def precision_of_search(context: Context) -> str:
    """The precision to search in. The paper's optimiser always uses float32."""
    return "float32" if context.optimiser == "paper" else context.precision


def inversion_recipe(settings: Any, context: Context, defaults: SearchDefaults) -> Recipe:
    """The part of a recipe that optimises each face's latent (phase 1)."""
    return {
        "optimiser": context.optimiser,
        "face_passes": or_default(settings.face_passes, defaults.face_passes),
        "pixel_weight": settings.pixel_weight,
        "precision": precision_of_search(context),
    }


def worst_case_recipe(settings: Any, context: Context, defaults: SearchDefaults) -> Recipe:
    """The recipe that optimises each face's latent, and then each morph's towards the worst case."""
    return inversion_recipe(settings, context, defaults) | {
        "morph_passes": or_default(settings.morph_passes, defaults.morph_passes),
        "pull": 0.0 if context.optimiser == "paper" else or_default(settings.pull, defaults.pull),
    }


def search_of(recipe: Recipe) -> Search:
    """The values of a recipe that `TwoPhase` reads."""
    names = {setting.name for setting in fields(Search)}
    return Search(**{name: value for name, value in recipe.items() if name in names})


class TwoPhaseMethod(Method):
    """A method that blends two latents. By default it optimises nothing, unless its generator has no real encoder."""

    settings: ClassVar[type] = InversionSettings
    morpher: ClassVar[type[TwoPhase]] = TwoPhase

    def build(self, recipe: Recipe, parts: Parts) -> Morpher:
        assert parts.generator is not None
        return self.morpher(parts.generator, parts.systems, search_of(recipe))

    def recipes(self, settings: Any, context: Context) -> list[Recipe]:
        if context.needs_inversion:
            return [inversion_recipe(settings, context, DEFAULTS[context.optimiser])]
        return [{}]

    def uses_systems(self, recipe: Recipe) -> bool:
        return "face_passes" in recipe or "morph_passes" in recipe

    def is_white_box(self, recipe: Recipe) -> bool:
        return any(self.passes(recipe))

    def phase_1_key(self, recipe: Recipe, hashes: WeightHashes) -> tuple[object, ...]:
        inversion: Recipe = {"morph_passes": 0, "pull": 0}  # The names of stored latents include these two.
        if "face_passes" in recipe:
            names = ("optimiser", "face_passes", "pixel_weight", "precision", "colour_correction")
            inversion |= {name: recipe[name] for name in names if name in recipe}
        return hashes.model, hashes.systems, inversion

    def passes(self, recipe: Recipe) -> Passes:
        return Passes(recipe.get("face_passes", 0), recipe.get("morph_passes", 0))
