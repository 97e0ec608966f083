"""The landmark morph: both photos are warped to a common shape and cross-faded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

from torch import Tensor

from raymorph.morphing.blending import lerp
from raymorph.morphing.method import Context, Method, Parts, Recipe, WeightHashes
from raymorph.morphing.morpher import InvertedFaces, Morpher
from raymorph.morphing.steps.splice import splice
from raymorph.morphing.steps.warp import warp_to_common_shape
from raymorph.settings import Limits, strict
from raymorph.views import MASTER


@strict
@dataclass(frozen=True, kw_only=True)
class LandmarkSettings:
    """The settings of the landmark method."""

    splice: Annotated[tuple[Literal["none", "a", "b"], ...], Limits(min_length=1)] = ("none", "a", "b")
    """Each choice makes a run: `none` is the full morph; `a` and `b` set its face into the first or second photo."""


class LandmarkMorpher(Morpher):
    """Finds each face's outline in phase 1, and keeps it in place of a latent."""

    NEEDS_PHOTOS = True
    view = MASTER

    def __init__(self, find_outlines: Callable[[Tensor], Tensor], splice_into: str = "none") -> None:
        self.find_outlines = find_outlines
        self.splice_into = splice_into

    def invert(self, masters: Tensor) -> InvertedFaces:
        return InvertedFaces(self.find_outlines(masters), [])

    def combine(self, a: InvertedFaces, b: InvertedFaces, alpha: Tensor) -> Tensor:
        warped_a, warped_b = warp_to_common_shape(a.photos, b.photos, a.latents, b.latents, alpha)
        full_morphs = lerp(warped_a, warped_b, alpha[..., None, None])
        if self.splice_into == "none":
            return full_morphs
        backgrounds = warped_a if self.splice_into == "a" else warped_b
        return splice(full_morphs, backgrounds, lerp(a.latents, b.latents, alpha))


class Landmark(Method):
    """The classical morph, which needs no generator and no FR system."""

    settings = LandmarkSettings
    uses_outlines = True
    is_baseline = True

    def recipes(self, settings: LandmarkSettings, context: Context) -> list[Recipe]:
        return [{"splice": (choice,)} for choice in dict.fromkeys(settings.splice)]

    def build(self, recipe: Recipe, parts: Parts) -> Morpher:
        assert parts.find_outlines is not None
        (splice_into,) = recipe["splice"]
        return LandmarkMorpher(parts.find_outlines, splice_into)

    def phase_1_key(self, recipe: Recipe, hashes: WeightHashes) -> tuple[object, ...]:
        return hashes.outline_predictor, hashes.systems
