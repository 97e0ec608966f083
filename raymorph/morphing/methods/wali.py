"""WALI (Kelly et al., 2023): each face's latent is optimised, and then their blend, towards the worst case."""

from dataclasses import dataclass, replace

from raymorph.errors import UserError
from raymorph.families.wali import FLAT, GRID, WALI
from raymorph.generators.generator import Generator
from raymorph.morphing.method import Context, Parts, Recipe
from raymorph.morphing.morpher import Morpher
from raymorph.morphing.two_phase_method import DEFAULTS, SearchDefaults, TwoPhaseMethod, worst_case_recipe
from raymorph.settings import Natural, Weight, strict

WHITENED_PASSES = {"face_passes": 32, "morph_passes": 56}
GRID_PASSES = {"face_passes": 8, "morph_passes": 16}


@strict
@dataclass(frozen=True, kw_only=True)
class WaliSettings:
    """The settings of the wali method."""

    face_passes: Natural | None = None
    """The optimiser's passes for each face (phase 1). Default: what suits the optimiser and the model."""
    morph_passes: Natural | None = None
    """The optimiser's passes for each morph (phase 2). Fewer are faster. Default: what suits optimiser and model."""
    pixel_weight: Weight = 300.0
    """The weight of the pixel error beside the FR distance, in fitting a face."""
    pull: Weight | None = None
    """How firmly the fast optimiser holds a morph to its first picture. More is cleaner, but ends further from the
    worst case. Default: the flat pull or the grid pull, as the model needs."""
    flat_pull: Weight = DEFAULTS["fast"].pull
    """The default pull for a model whose latent is not a grid."""
    grid_pull: Weight = 4000.0
    """The default pull for a model whose latent is a grid."""
    whiten: bool = True
    """For a model with the paper's flat latent: scale the fast optimiser's steps by how much FR systems respond."""
    colour_correction: bool = False
    """Give each photo the mean colour and contrast of the model's training photos before it is encoded."""


class Wali(TwoPhaseMethod):
    """WALI's section 3.4, on a model of its own family."""

    settings = WaliSettings
    family = WALI

    def recipes(self, settings: WaliSettings, context: Context) -> list[Recipe]:
        recipe = worst_case_recipe(settings, context, _defaults(settings, context))
        # The names of stored runs leave out these two when they are off.
        if settings.colour_correction:
            recipe["colour_correction"] = True
        if _is_whitened(settings, context):
            recipe["whiten"] = True
        return [recipe]

    def settings_for(self, recipe: Recipe) -> WaliSettings:
        return replace(super().settings_for(recipe), whiten=recipe.get("whiten", False))

    def check_model(self, recipe: Recipe, generator: Generator, model_name: str) -> None:
        if recipe.get("colour_correction") and not generator.colours:
            raise UserError(
                f'the model "{model_name}" does not record the colours of its training photos; train a new one'
            )

    def build(self, recipe: Recipe, parts: Parts) -> Morpher:
        if parts.for_phase_1_only:  # Whitening takes seconds to measure, and only phase 2 uses it.
            recipe = recipe | {"whiten": False}
        return super().build(recipe, parts)


def _is_whitened(settings: WaliSettings, context: Context) -> bool:
    """Whether the search is whitened. That needs latents from WALI's own prior, and it gains a grid nothing."""
    return settings.whiten and context.optimiser == "fast" and context.layout == FLAT


def _defaults(settings: WaliSettings, context: Context) -> SearchDefaults:
    if context.optimiser == "paper":
        return DEFAULTS["paper"]
    if context.layout == GRID:
        return SearchDefaults(**GRID_PASSES, pull=settings.grid_pull)
    if _is_whitened(settings, context):
        return SearchDefaults(**WHITENED_PASSES, pull=settings.flat_pull)
    return DEFAULTS["fast"]._replace(pull=settings.flat_pull)
