"""MorCode: the two faces' unquantised latents are blended along a great circle, then quantised and decoded."""

from raymorph.families.vqgan import VQGAN
from raymorph.morphing.blending import slerp
from raymorph.morphing.two_phase import TwoPhase
from raymorph.morphing.two_phase_method import TwoPhaseMethod


class MorCodeMorpher(TwoPhase):
    """Blends latents by slerp (MorCode eq. 3)."""

    interpolate = staticmethod(slerp)


class MorCode(TwoPhaseMethod):
    """MorCode as its paper has it."""

    family = VQGAN
    morpher = MorCodeMorpher
