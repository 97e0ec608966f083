"""Improved MIPGAN (Kelly et al., 2023): WALI's optimisation towards the worst case, in StyleGAN2's latent space."""

from dataclasses import dataclass

from raymorph.families.stylegan2 import STYLEGAN2
from raymorph.morphing.method import Context, Recipe
from raymorph.morphing.two_phase_method import DEFAULTS, TwoPhaseMethod, worst_case_recipe
from raymorph.settings import Natural, Weight, strict


@strict
@dataclass(frozen=True, kw_only=True)
class ImprovedMipganSettings:
    """The settings of the improved-mipgan method."""

    face_passes: Natural | None = None
    """The optimiser's passes for each face (phase 1). Default: 80, or the paper's 150."""
    morph_passes: Natural | None = None
    """The optimiser's passes for each morph (phase 2). Default: 96, or the paper's 150."""
    pixel_weight: Weight = 300.0
    """The weight of the pixel error beside the FR distance, in fitting a face."""
    pull: Weight = DEFAULTS["fast"].pull
    """How firmly the fast optimiser holds a morph to its first picture. More is cleaner, but ends further from the
    worst case."""


class ImprovedMipgan(TwoPhaseMethod):
    """Both phases of WALI's optimisation, on a StyleGAN2."""

    settings = ImprovedMipganSettings
    family = STYLEGAN2

    def recipes(self, settings: ImprovedMipganSettings, context: Context) -> list[Recipe]:
        return [worst_case_recipe(settings, context, DEFAULTS[context.optimiser])]
