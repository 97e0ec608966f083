"""MIPGAN (Zhang et al., 2021): the blend of two latents, optimised to look like both faces and to pass as both."""

from collections.abc import Sequence

import torch
from torch import Tensor

from raymorph.compute.layers import Frozen
from raymorph.generators.generator import Generator
from raymorph.morphing import mipgan_losses as terms
from raymorph.morphing.method import Inverted, Recipe
from raymorph.morphing.optimiser import Adam, Rule
from raymorph.morphing.two_phase import ADAM_RATE, TwoPhase
from raymorph.recognition.system import System
from raymorph.views import MASTER, cut


class Mipgan(TwoPhase):
    NEEDS_PHOTOS = True

    def __init__(
        self, generator: Generator, systems: Sequence[tuple[System, float]], recipe: Recipe, features: Frozen
    ) -> None:
        super().__init__(generator, systems, recipe)
        self.features = features.fast(getattr(torch, recipe.precision))

    def _optimised(self, a: Inverted, b: Inverted, alpha: Tensor, start: Tensor) -> Tensor:
        side, share = min(terms.SIDE, self.generator.size, a.photos.shape[-1]), alpha[:, 0]
        images = [cut(face.photos, MASTER, self.view, side) for face in (a, b)]
        features = [self.features(own) for own in images]

        def loss(latents: Tensor) -> Tensor:
            decoded = self._searched(latents)
            small = self._at_most(decoded, side)
            total = terms.PERCEPTUAL_WEIGHT * terms.perceptual(self.features(small), features[0], features[1], share)
            total = total + terms.MS_SSIM_WEIGHT * terms.structural(small, images[0], images[1], share)
            for system, weight, y1, y2 in zip(
                self.search_systems, self.weights, a.embeddings, b.embeddings, strict=True
            ):
                y = system(decoded, self.view)
                total = total + weight * terms.IDENTITY_WEIGHT * terms.identity(y, y1, y2, share)
                total = total + weight * terms.IDENTITY_DIFFERENCE_WEIGHT * terms.identity_difference(y, y1, y2, share)
            return total

        return self._minimise(loss, start, self._morph_rule(), self.recipe.morph_passes)

    def _morph_rule(self) -> Rule:
        if self.recipe.optimiser == "fast":
            return self._rule()
        return Adam(self.generator.stride * ADAM_RATE, lambda step: terms.DECAY ** (step // terms.DECAY_EVERY))
