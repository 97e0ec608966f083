"""MIPGAN (Zhang et al., 2021): the blend of two latents, optimised to look like both faces and to pass as both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from raymorph.compute.frozen import Frozen
from raymorph.families.stylegan2 import STYLEGAN2
from raymorph.generators.generator import Generator
from raymorph.morphing import mipgan_losses as losses
from raymorph.morphing.method import Context, ExtraNetwork, Parts, Recipe
from raymorph.morphing.morpher import InvertedFaces, Morpher
from raymorph.morphing.optimiser import Adam, UpdateRule
from raymorph.morphing.two_phase import ADAM_RATE, Search, TwoPhase
from raymorph.morphing.two_phase_method import (
    DEFAULTS,
    InversionSettings,
    TwoPhaseMethod,
    or_default,
    precision_of_search,
    search_of,
)
from raymorph.pretrained import vgg16
from raymorph.pretrained.published import Published
from raymorph.recognition.system import System
from raymorph.settings import Natural, strict
from raymorph.views import MASTER, cut


@strict
@dataclass(frozen=True, kw_only=True)
class MipganSettings(InversionSettings):
    """The settings of the mipgan method."""

    morph_passes: Natural | None = None
    """The optimiser's passes for each morph (phase 2). Default: 96, or the paper's 150."""


class MipganMorpher(TwoPhase):
    """Optimises the blended latent with MIPGAN's four losses."""

    NEEDS_PHOTOS = True

    def __init__(
        self, generator: Generator, systems: Sequence[tuple[System, float]], search: Search, features: Frozen
    ) -> None:
        """`features` maps images to the vectors that the perceptual loss compares."""
        super().__init__(generator, systems, search)
        self.features = features.fast(getattr(torch, search.precision))

    def optimise_blend(self, a: InvertedFaces, b: InvertedFaces, alpha: Tensor, start: Tensor) -> Tensor:
        side = min(losses.SIDE, self.generator.size, a.photos.shape[-1])
        share = alpha[:, 0]
        images_a = cut(a.photos, MASTER, self.view, side)
        images_b = cut(b.photos, MASTER, self.view, side)
        features_a = self.features(images_a)
        features_b = self.features(images_b)

        def loss(latents: Tensor) -> Tensor:
            decoded = self.decode_in_search(latents)
            reduced = self.shrink(decoded, side)
            total = losses.PERCEPTUAL_WEIGHT * losses.perceptual(self.features(reduced), features_a, features_b, share)
            total = total + losses.MS_SSIM_WEIGHT * losses.structural(reduced, images_a, images_b, share)
            for index, (system, weight) in enumerate(zip(self.search_systems, self.weights, strict=True)):
                embeddings = system(decoded, self.view), a.embeddings[index], b.embeddings[index]
                identity = losses.identity(*embeddings, share)
                total = total + weight * losses.IDENTITY_WEIGHT * identity
                identity_difference = losses.identity_difference(*embeddings, share)
                total = total + weight * losses.IDENTITY_DIFFERENCE_WEIGHT * identity_difference
            return total

        return self.minimise(loss, start, self._morph_rule(), self.search.morph_passes)

    def _morph_rule(self) -> UpdateRule:
        """The fast optimiser, or Adam with MIPGAN's falling rate."""
        if self.search.optimiser == "fast":
            return self.update_rule()
        return Adam(self.generator.stride * ADAM_RATE, lambda step: losses.DECAY ** (step // losses.DECAY_EVERY))


class Mipgan(TwoPhaseMethod):
    """MIPGAN on a StyleGAN2, with VGG-16 for its perceptual loss."""

    settings = MipganSettings
    family = STYLEGAN2
    extra_networks: ClassVar[Mapping[str, ExtraNetwork]] = {
        "vgg16": ExtraNetwork("Perceptual loss", Published(vgg16.WEIGHTS, vgg16.load_vgg16))
    }

    def recipes(self, settings: MipganSettings, context: Context) -> list[Recipe]:
        (inversion,) = super().recipes(settings, context)
        optimisation = {
            "optimiser": context.optimiser,
            "morph_passes": or_default(settings.morph_passes, DEFAULTS[context.optimiser].morph_passes),
            "precision": precision_of_search(context),
        }
        return [inversion | optimisation]

    def build(self, recipe: Recipe, parts: Parts) -> Morpher:
        assert parts.generator is not None
        return MipganMorpher(parts.generator, parts.systems, search_of(recipe), parts.networks["vgg16"])
