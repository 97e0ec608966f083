"""WALI's two-phase optimisation towards the worst case (section 3.4), on any generator.

With no passes and no FR systems it is the plain blend of two encoded faces.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from raymorph.compute.cuda_graphs import CudaGraphed
from raymorph.compute.layers import Frozen
from raymorph.generators.generator import Generator
from raymorph.morphing.colours import recoloured
from raymorph.morphing.method import Inverted, Method, Recipe, lerp
from raymorph.morphing.optimiser import LBFGS, Adam, Objective, Rule, minimise
from raymorph.morphing.whitening import whitening
from raymorph.recognition.system import System, worst_case
from raymorph.views import MASTER, View, cut

ADAM_RATE = 0.05
LBFGS_REACH = 0.1
WHITENED_BOLDNESS = (6, 1)  # at the first pass and at the last


def pixel_error(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).square().mean((1, 2, 3))


class TwoPhase(Method):
    """Targets and finished images always come from the plain networks; only the search may use the fast ones."""

    interpolate = staticmethod(lerp)
    shape: torch.Size | None = None

    def __init__(self, generator: Generator, systems: Sequence[tuple[System, float]], recipe: Recipe) -> None:
        self.generator, self.recipe, self.view = generator, recipe, generator.view
        self.systems = [system for system, _ in systems]
        self.weights = [weight / system.spread**2 for system, weight in systems]
        self.search_decode, self.search_systems = generator.decode, self.systems
        if recipe.optimiser == "fast" and systems:
            dtype = getattr(torch, recipe.precision)
            assert isinstance(generator.decode, Frozen)
            self.search_decode = generator.decode.fast(dtype)
            self.search_systems = [system.fast(dtype) for system in self.systems]
        self.graphs: dict[tuple[str, int], CudaGraphed] = {}
        if recipe.whiten and recipe.morph_passes:
            self.whitening = whitening(self._embedded, self._any_latent(self.systems[0].mean).flatten(1))

    def invert(self, masters: Tensor) -> Inverted:
        """Phase 1 (eq. 14): a latent for each master crop that looks like it and is recognised as it."""
        images = self.seen(masters)
        start, embeddings = self.generator.encode(images), self.embeddings(masters)
        # A generator finer than the photo is compared at the photo's size, or it would learn the blur of enlarging.
        images = self._at_most(images, masters.shape[-1])
        search = self._on_device(self._invert, self.recipe.face_passes, start)
        return Inverted(search(start.flatten(1), images, *embeddings), embeddings)

    def seen(self, masters: Tensor) -> Tensor:
        """What the encoder is given."""
        images, colours = cut(masters, MASTER, self.view, self.generator.size), self.generator.colours
        return recoloured(images, colours) if self.recipe.colour_correction and colours else images

    def embeddings(self, masters: Tensor) -> list[Tensor]:
        return [system(masters, MASTER) for system in self.systems]

    def _invert(self, start: Tensor, images: Tensor, *embeddings: Tensor) -> Tensor:
        def loss(latents: Tensor) -> Tensor:
            decoded = self._at_most(self._searched(latents), images.shape[-1])
            pixels = pixel_error(decoded, images)
            return self.recipe.pixel_weight * pixels + self._distance(self.search_systems, decoded, embeddings)

        return self._minimise(loss, start, self._rule(), self.recipe.face_passes)

    def _morph(self, a: Inverted, b: Inverted, alpha: Tensor) -> Tensor:
        latents = self.interpolate(a.latents, b.latents, alpha)
        if self.recipe.morph_passes:
            latents = self._optimised(a, b, alpha, latents)
        return self.generator.decode(self._decodable(latents))

    def _optimised(self, a: Inverted, b: Inverted, alpha: Tensor, start: Tensor) -> Tensor:
        search = self._on_device(self._approach, self.recipe.morph_passes, start)
        return search(start, *self.worst_cases(a.embeddings, b.embeddings, alpha))

    def _approach(self, start: Tensor, *targets: Tensor) -> Tensor:
        """Phase 2 (eq. 15): towards the worst case."""
        anchor = self._searched(start) if self.recipe.pull else None

        def loss(latents: Tensor) -> Tensor:
            decoded = self._searched(latents)
            distance = self._distance(self.search_systems, decoded, targets)
            # As a factor, the pull keeps blotches out early on and fades as the target is reached.
            return distance if anchor is None else distance * (1 + self.recipe.pull * pixel_error(decoded, anchor))

        passes, (first, last) = self.recipe.morph_passes, WHITENED_BOLDNESS
        if not self.recipe.whiten:
            return self._minimise(loss, start, self._rule(), passes)
        rule = LBFGS(LBFGS_REACH, lambda step: first + (last - first) * step / passes, onward=0.5)
        moved = partial(torch.addmm, start, mat2=self.whitening)
        return moved(minimise(lambda step: loss(moved(step)), torch.zeros_like(start), rule, passes))

    def _on_device(self, search: Callable[..., Tensor], passes: int, start: Tensor) -> Callable[..., Tensor]:
        if not (start.is_cuda and passes and self.recipe.optimiser == "fast"):
            return search
        return self.graphs.setdefault((search.__name__, passes), CudaGraphed(search))

    def _embedded(self, latents: Tensor) -> Tensor:
        decoded, systems = self._searched(latents), zip(self.search_systems, self.weights, strict=True)
        return torch.cat([weight**0.5 * system(decoded, self.view) for system, weight in systems], 1)

    def worst_cases(self, a: list[Tensor], b: list[Tensor], alpha: Tensor | float = 0.5) -> list[Tensor]:
        ends = zip(self.systems, a, b, strict=True)
        return [worst_case(y1, y2, system.comparator, alpha) for system, y1, y2 in ends]

    def loss(self, images: Tensor, targets: list[Tensor]) -> Tensor:
        """Eq. 15 for each of some finished images."""
        return self._distance(self.systems, images, targets)

    def _distance(
        self, systems: list[System], images: Tensor, targets: Sequence[Tensor], view: View | None = None
    ) -> Tensor:
        terms = [
            weight * (system(images, view or self.view) - target).square().sum(1)
            for system, weight, target in zip(systems, self.weights, targets, strict=True)
        ]
        return torch.stack(terms).sum(0)

    def _shaped(self, latents: Tensor) -> Tensor:
        """Stored latents are flat, so the encoder is asked once what shape they have."""
        if self.shape is None:
            self.shape = self._any_latent(latents).shape[1:]
        return latents.unflatten(1, self.shape)

    def _any_latent(self, like: Tensor) -> Tensor:
        return self.generator.encode(like.new_full((1, 3, self.generator.size, self.generator.size), 0.5))

    def _decodable(self, latents: Tensor) -> Tensor:
        return (
            self.generator.quantise(self._shaped(latents))
            if self.generator.quantise is not None
            else self._shaped(latents)
        )

    def _searched(self, latents: Tensor) -> Tensor:
        return self.search_decode(self._decodable(latents))

    def _at_most(self, images: Tensor, side: int) -> Tensor:
        return cut(images, self.view, self.view, side) if images.shape[-1] > side else images

    def _rule(self) -> Rule:
        stride = self.generator.stride
        return LBFGS(stride * LBFGS_REACH) if self.recipe.optimiser == "fast" else Adam(stride * ADAM_RATE)

    def _minimise(self, loss: Objective, start: Tensor, rule: Rule, passes: int) -> Tensor:
        if (prior := self.generator.prior) is not None:
            return minimise(lambda latents: loss(latents) + prior(self._shaped(latents)), start, rule, passes)
        return minimise(loss, start, rule, passes)
