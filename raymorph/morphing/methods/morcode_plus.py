"""MorCode-plus: both faces are warped to one shape, blended in a VQGAN, and moved a little towards the worst case.

Each choice here serves FR systems that take no part: a change that only the systems in the loss can see is wasted.
The defaults were tuned with a trained VQGAN on FRLL's validation subjects, judged by dlib, MobileFaceNet and SFace.
More or longer steps, less pull and more jitter gained nothing on dlib as a black box.
"""

import itertools
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from raymorph.families.vqgan import VQGAN
from raymorph.morphing.blending import lerp
from raymorph.morphing.method import Context, Method, Parts, Passes, Recipe, WeightHashes
from raymorph.morphing.morpher import InvertedFaces, Morpher
from raymorph.morphing.optimiser import Momentum, Objective
from raymorph.morphing.steps.detail import lost_detail
from raymorph.morphing.steps.warp import warp_to_common_shape
from raymorph.morphing.two_phase import TwoPhase, pixel_error
from raymorph.morphing.two_phase_method import search_of
from raymorph.settings import Limits, Natural, Weight, strict
from raymorph.views import MASTER, View, cut

STEP_LENGTH = 0.015
MAX_REBALANCING = 0.12
"""The furthest that the mixture of the two photos may depart from the blend that was asked for."""
SHARPENING = ((1, 0.7), (11, 0.15))
"""Two unsharp masks, each as its further blurs and its weight. Averaging two photos costs contrast."""
COLOUR_PULL = 30
GRAIN_PULL = 10
"""Colour casts and noise are held back so many times more firmly than brightness, as the eye sees them first."""


@strict
@dataclass(frozen=True, kw_only=True)
class MorCodePlusSettings:
    """The settings of the morcode-plus method."""

    morph_passes: Natural = 8
    """The optimiser's passes for each morph."""
    plus_pull: Weight = 40.0
    """How firmly a morph is held to its first picture. More is cleaner, but ends further from the worst case."""
    jitter: Annotated[float, Limits(ge=0, le=0.2)] = 0.015
    """The largest random shift and zoom of what the FR systems see in a pass, as a share of the picture's side."""


class MorCodePlusMorpher(TwoPhase):
    """Keeps each face's outline in place of a latent, as it encodes the photos only after it has warped them."""

    NEEDS_PHOTOS = True

    def __init__(self, recipe: Recipe, parts: Parts) -> None:
        assert parts.generator is not None and parts.find_outlines is not None
        super().__init__(parts.generator, parts.systems, search_of(recipe))
        self.find_outlines = parts.find_outlines
        self.pull = recipe["plus_pull"]
        self.jitter = recipe["jitter"]

    def invert(self, masters: Tensor) -> InvertedFaces:
        return InvertedFaces(self.find_outlines(masters), self.embed(masters))

    def combine(self, a: InvertedFaces, b: InvertedFaces, alpha: Tensor) -> Tensor:
        targets = self.worst_cases(a.embeddings, b.embeddings, alpha)
        mixture = self._fair_mixture(a, b, alpha, targets)
        images_a, images_b = map(_sharpen, self._warp(a, b, mixture))
        latents_a = self.generator.encode(images_a)
        latents_b = self.generator.encode(images_b)
        # To dlib, the detail that the VQGAN loses is worth as much as the search.
        detail = lost_detail(self.generator, images_a, images_b, latents_a, latents_b, mixture)

        cross_fade = lerp(images_a, images_b, mixture[..., None, None])
        start = lerp(latents_a.flatten(1), latents_b.flatten(1), mixture)  # Slerp would raise the contrast.
        passes = self.search.morph_passes
        rule = Momentum(self.generator.stride * STEP_LENGTH, passes)
        latents = self.minimise(self._objective(targets, cross_fade, detail), start, rule, passes)
        return self.generator.decode(self.unflatten(latents)) + detail

    def _warp(self, a: InvertedFaces, b: InvertedFaces, mixture: Tensor) -> list[Tensor]:
        """Both photos in their common shape, in the generator's view and size."""
        warped = warp_to_common_shape(a.photos, b.photos, a.latents, b.latents, mixture)
        return [cut(photos, MASTER, self.view, self.generator.size) for photos in warped]

    def _fair_mixture(self, a: InvertedFaces, b: InvertedFaces, alpha: Tensor, targets: list[Tensor]) -> Tensor:
        """The share of photo a at which the cross-fade favours neither person, found by one secant step.

        An even mixture favours one of the two, and mostly the same one for all FR systems.
        """
        low = (alpha - MAX_REBALANCING).clamp(min=0)
        high = (alpha + MAX_REBALANCING).clamp(max=1)
        bias_at_low = self._bias_towards_a(a, b, low, targets)
        bias_at_high = self._bias_towards_a(a, b, high, targets)
        crossing = (bias_at_low / (bias_at_low - bias_at_high)).clamp(0, 1)
        return torch.where(bias_at_high > bias_at_low, low.lerp(high, crossing), alpha)

    def _bias_towards_a(self, a: InvertedFaces, b: InvertedFaces, mixture: Tensor, targets: list[Tensor]) -> Tensor:
        """How far past the target the cross-fade's embedding lies, along the line from b to a."""
        images_a, images_b = self._warp(a, b, mixture)
        cross_fade = lerp(images_a, images_b, mixture[..., None, None])
        terms = []
        for index, (system, weight) in enumerate(zip(self.search_systems, self.weights, strict=True)):
            offset = system(cross_fade, self.view) - targets[index]
            direction = a.embeddings[index] - b.embeddings[index]
            terms.append(weight * (offset * direction).sum(1, keepdim=True))
        return torch.stack(terms).sum(0)

    def _objective(self, targets: list[Tensor], cross_fade: Tensor, detail: Tensor) -> Objective:
        """The distance to the worst case, seen a little differently in each pass, plus the pull to the cross-fade."""
        brightness = _blur(cross_fade.mean(1, keepdim=True), 2).clamp(min=0)
        visibility = 0.6 / (0.1 + brightness)  # A change shows more in the dark.
        mirrorings = itertools.cycle((False, True))
        views = self._jittered_views()

        def loss(latents: Tensor) -> Tensor:
            decoded = self.search_decode(self.unflatten(latents)) + detail
            seen = _blur(decoded)
            view = next(views)
            if next(mirrorings):
                seen = seen.flip(-1)
                view = view._replace(left=1 - view.left - view.width)
            drift = _visible_drift(visibility * (decoded - cross_fade))
            return self.distance(self.search_systems, seen, targets, view) / len(targets) + self.pull * drift

        return loss

    def _jittered_views(self) -> Iterator[View]:
        """What the FR systems are told that the picture shows, pass after pass. Every morph gets the same series."""
        random = np.random.default_rng(0)
        left, top, width = self.view
        while True:
            across, down, zoom = (self.jitter * width * random.uniform(-1, 1, 3)).tolist()
            yield View(left + across - zoom / 2, top + down - zoom / 2, width + zoom)


def _visible_drift(change: Tensor) -> Tensor:
    """The size of a change to a picture, with its noise and its colour counted more."""
    drift = change.square().mean((1, 2, 3)) + GRAIN_PULL * pixel_error(change, _blur(change))
    return drift + COLOUR_PULL * pixel_error(change, change.mean(1, keepdim=True))


def _sharpen(images: Tensor) -> Tensor:
    sharpened = images
    blurred = images
    for further_blurs, weight in SHARPENING:
        blurred = _blur(blurred, further_blurs)
        sharpened = sharpened + weight * (images - blurred)
    return sharpened


def _blur(images: Tensor, times: int = 1) -> Tensor:
    """The images after so many passes of the 3×3 binomial filter."""
    for _ in range(times):
        padded = F.pad(images, (1, 1, 1, 1), "replicate")
        images = F.avg_pool2d(F.avg_pool2d(padded, 2, 1), 2, 1)
    return images


class MorCodePlus(Method):
    """raymorph's own extension of MorCode. It asks the FR systems for a fair mixture even with no passes."""

    settings = MorCodePlusSettings
    family = VQGAN
    uses_outlines = True

    def recipes(self, settings: MorCodePlusSettings, context: Context) -> list[Recipe]:
        return [asdict(settings) | {"precision": context.precision}]

    def build(self, recipe: Recipe, parts: Parts) -> Morpher:
        return MorCodePlusMorpher(recipe, parts)

    def uses_systems(self, recipe: Recipe) -> bool:
        return True

    def phase_1_key(self, recipe: Recipe, hashes: WeightHashes) -> tuple[object, ...]:
        return hashes.outline_predictor, hashes.systems

    def passes(self, recipe: Recipe) -> Passes:
        return Passes(per_morph=recipe["morph_passes"])
