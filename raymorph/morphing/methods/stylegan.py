"""The StyleGAN morph: the two faces' latents are averaged and decoded."""

from raymorph.families.stylegan2 import STYLEGAN2
from raymorph.morphing.two_phase_method import TwoPhaseMethod


class StyleGan(TwoPhaseMethod):
    """The plain blend of two StyleGAN2 latents."""

    family = STYLEGAN2
