"""A toy method on the toy generator. It uses all three shared steps, and then sets the blue channel to its setting."""

from dataclasses import dataclass

from raymorph.families.toy import TOY

from raymorph.morphing.blending import lerp
from raymorph.morphing.method import Method
from raymorph.morphing.morpher import InvertedFaces, Morpher
from raymorph.morphing.steps.detail import lost_detail
from raymorph.morphing.steps.splice import splice
from raymorph.morphing.steps.warp import warp_to_common_shape
from raymorph.settings import Share, strict
from raymorph.views import MASTER, cut


@strict
@dataclass(frozen=True, kw_only=True)
class ToySettings:
    blue: Share = 0.0
    """How blue the toy's morphs are."""


class ToyMorpher(Morpher):
    NEEDS_PHOTOS = True
    view = MASTER

    def __init__(self, recipe, parts):
        self.blue = recipe["blue"]
        self.generator = parts.generator
        self.find_outlines = parts.find_outlines

    def invert(self, masters):
        return InvertedFaces(self.find_outlines(masters), [])

    def combine(self, a, b, alpha):
        warped = warp_to_common_shape(a.photos, b.photos, a.latents, b.latents, alpha)
        images_a, images_b = (cut(photos, MASTER, MASTER, self.generator.size) for photos in warped)
        latents_a = self.generator.encode(images_a)
        latents_b = self.generator.encode(images_b)
        morphs = self.generator.decode(lerp(latents_a, latents_b, alpha[..., None, None]))
        morphs = morphs + lost_detail(self.generator, images_a, images_b, latents_a, latents_b, alpha)
        morphs = splice(morphs, images_a, lerp(a.latents, b.latents, alpha))
        morphs[:, 2] = self.blue
        return morphs


class Toy(Method):
    settings = ToySettings
    family = TOY
    uses_outlines = True

    def build(self, recipe, parts):
        return ToyMorpher(recipe, parts)
