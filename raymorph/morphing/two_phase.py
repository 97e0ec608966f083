"""WALI's two-phase optimisation towards the worst case (section 3.4), on any generator.

With no passes and no FR systems it is the plain blend of two encoded faces.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from raymorph.compute.cuda_graphs import CudaGraphed
from raymorph.compute.frozen import Frozen
from raymorph.generators.generator import Generator
from raymorph.morphing.blending import lerp
from raymorph.morphing.colours import recoloured
from raymorph.morphing.morpher import InvertedFaces, Morpher
from raymorph.morphing.optimiser import LBFGS, Adam, Objective, UpdateRule, minimise
from raymorph.morphing.whitening import whitening_matrix
from raymorph.recognition.system import System, worst_case
from raymorph.views import MASTER, View, cut

ADAM_RATE = 0.05
LBFGS_REACH = 0.1
FIRST_FLATNESS = 6
LAST_FLATNESS = 1
"""In a whitened search, L-BFGS assumes that unexplored directions are flatter by a factor that falls between these."""


@dataclass(frozen=True, kw_only=True)
class Search:
    """How `TwoPhase` optimises. The defaults do no optimisation at all."""

    optimiser: str = "fast"
    precision: str = "float32"
    face_passes: int = 0
    morph_passes: int = 0
    pixel_weight: float = 0.0
    pull: float = 0.0
    whiten: bool = False
    colour_correction: bool = False


def pixel_error(a: Tensor, b: Tensor) -> Tensor:
    """The mean squared difference between each image of a and the one of b."""
    return (a - b).square().mean((1, 2, 3))


class TwoPhase(Morpher):
    """Finds a latent for each face, blends two latents, and moves the blend towards the worst case.

    Targets and finished images always come from the plain networks. Only the search may use their faster forms.
    """

    interpolate = staticmethod(lerp)

    def __init__(self, generator: Generator, systems: Sequence[tuple[System, float]], search: Search) -> None:
        self.generator = generator
        self.search = search
        self.view = generator.view
        self.systems = [system for system, _ in systems]
        self.weights = [weight / system.spread**2 for system, weight in systems]
        self.search_decode = generator.decode
        self.search_systems = self.systems
        if search.optimiser == "fast" and systems:
            dtype = getattr(torch, search.precision)
            assert isinstance(generator.decode, Frozen)
            self.search_decode = generator.decode.fast(dtype)
            self.search_systems = [system.fast(dtype) for system in self.systems]
        self.graphs: dict[tuple[str, int], CudaGraphed] = {}
        self.latent_shape: torch.Size | None = None
        if search.whiten and search.morph_passes:
            any_latent = self._encode_grey(like=self.systems[0].mean)
            self.whitening = whitening_matrix(self._weighted_embeddings, any_latent.flatten(1))

    def with_passes(self, face_passes: int, morph_passes: int) -> Self:
        """A morpher with the same networks that spends so many passes in each phase."""
        twin = copy.copy(self)
        twin.search = replace(self.search, face_passes=face_passes, morph_passes=morph_passes)
        return twin

    def with_at_most(self, passes: int) -> Self:
        return self.with_passes(min(passes, self.search.face_passes), min(passes, self.search.morph_passes))

    # Phase 1

    def invert(self, masters: Tensor) -> InvertedFaces:
        """Phase 1 (eq. 14): a latent for each master crop that looks like it and is recognised as it."""
        images = self.encoder_input(masters)
        start = self.generator.encode(images)
        embeddings = self.embed(masters)
        # A generator finer than the photo is compared at the photo's size, or it would learn the blur of enlarging.
        images = self.shrink(images, masters.shape[-1])
        fit_faces = self._graphed(self._fit_faces, self.search.face_passes, start)
        return InvertedFaces(fit_faces(start.flatten(1), images, *embeddings), embeddings)

    def encoder_input(self, masters: Tensor) -> Tensor:
        """The master crops as the encoder is given them."""
        images = cut(masters, MASTER, self.view, self.generator.size)
        if self.search.colour_correction and self.generator.colours:
            return recoloured(images, self.generator.colours)
        return images

    def embed(self, masters: Tensor) -> list[Tensor]:
        """Each FR system's embeddings of the master crops."""
        return [system(masters, MASTER) for system in self.systems]

    def _fit_faces(self, start: Tensor, images: Tensor, *embeddings: Tensor) -> Tensor:
        def loss(latents: Tensor) -> Tensor:
            decoded = self.shrink(self.decode_in_search(latents), images.shape[-1])
            pixel_loss = self.search.pixel_weight * pixel_error(decoded, images)
            return pixel_loss + self.distance(self.search_systems, decoded, embeddings)

        return self.minimise(loss, start, self.update_rule(), self.search.face_passes)

    # Phase 2

    def combine(self, a: InvertedFaces, b: InvertedFaces, alpha: Tensor) -> Tensor:
        latents = self.interpolate(a.latents, b.latents, alpha)
        if self.search.morph_passes:
            latents = self.optimise_blend(a, b, alpha, latents)
        return self.generator.decode(self._decoder_input(latents))

    def optimise_blend(self, a: InvertedFaces, b: InvertedFaces, alpha: Tensor, start: Tensor) -> Tensor:
        """The morphs' final latents, found from the blended ones."""
        approach = self._graphed(self._approach_targets, self.search.morph_passes, start)
        return approach(start, *self.worst_cases(a.embeddings, b.embeddings, alpha))

    def _approach_targets(self, start: Tensor, *targets: Tensor) -> Tensor:
        """Phase 2 (eq. 15): moves the latents so that their embeddings come near the targets."""
        first_images = self.decode_in_search(start) if self.search.pull else None

        def loss(latents: Tensor) -> Tensor:
            decoded = self.decode_in_search(latents)
            distance = self.distance(self.search_systems, decoded, targets)
            if first_images is None:
                return distance
            # As a factor, the pull keeps blotches out early on and fades as the target is reached.
            return distance * (1 + self.search.pull * pixel_error(decoded, first_images))

        if self.search.whiten:
            return self._minimise_whitened(loss, start)
        return self.minimise(loss, start, self.update_rule(), self.search.morph_passes)

    def _minimise_whitened(self, loss: Objective, start: Tensor) -> Tensor:
        """Searches for an offset from the start, in coordinates to which the FR systems respond about equally."""
        passes = self.search.morph_passes

        def flatness(step: int) -> float:
            return FIRST_FLATNESS + (LAST_FLATNESS - FIRST_FLATNESS) * step / passes

        def latents_at(offsets: Tensor) -> Tensor:
            return torch.addmm(start, offsets, self.whitening)

        rule = LBFGS(LBFGS_REACH, flatness, extrapolation=0.5)
        best_offsets = minimise(lambda offsets: loss(latents_at(offsets)), torch.zeros_like(start), rule, passes)
        return latents_at(best_offsets)

    def _weighted_embeddings(self, latents: Tensor) -> Tensor:
        """All systems' embeddings end to end, scaled so that the squared distance between two results is eq. 15."""
        decoded = self.decode_in_search(latents)
        weighted_systems = zip(self.search_systems, self.weights, strict=True)
        return torch.cat([weight**0.5 * system(decoded, self.view) for system, weight in weighted_systems], 1)

    def worst_cases(self, a: list[Tensor], b: list[Tensor], alpha: Tensor | float = 0.5) -> list[Tensor]:
        """For each FR system, the embeddings that are closest to both a's and b's."""
        return [
            worst_case(embeddings_a, embeddings_b, system.comparator, alpha)
            for system, embeddings_a, embeddings_b in zip(self.systems, a, b, strict=True)
        ]

    def loss(self, images: Tensor, targets: list[Tensor]) -> Tensor:
        """Eq. 15 for each finished image, by the plain networks."""
        return self.distance(self.systems, images, targets)

    # What both phases, and the methods built on this class, are made of

    def distance(
        self, systems: list[System], images: Tensor, targets: Sequence[Tensor], view: View | None = None
    ) -> Tensor:
        """The weighted sum, over the systems, of the squared distance from each image's embedding to its target."""
        terms = [
            weight * (system(images, view or self.view) - target).square().sum(1)
            for system, weight, target in zip(systems, self.weights, targets, strict=True)
        ]
        return torch.stack(terms).sum(0)

    def update_rule(self) -> UpdateRule:
        """A fresh state of the chosen optimiser."""
        if self.search.optimiser == "fast":
            return LBFGS(self.generator.stride * LBFGS_REACH)
        return Adam(self.generator.stride * ADAM_RATE)

    def minimise(self, loss: Objective, start: Tensor, rule: UpdateRule, passes: int) -> Tensor:
        """Minimises the loss, to which the generator's prior is added if it has one."""
        prior = self.generator.prior
        if prior is None:
            return minimise(loss, start, rule, passes)
        return minimise(lambda latents: loss(latents) + prior(self.unflatten(latents)), start, rule, passes)

    def decode_in_search(self, latents: Tensor) -> Tensor:
        """The images of flat latents, by the decoder's faster form."""
        return self.search_decode(self._decoder_input(latents))

    def unflatten(self, latents: Tensor) -> Tensor:
        """Flat latents, as they are stored, in the shape that the encoder gives them."""
        if self.latent_shape is None:
            self.latent_shape = self._encode_grey(like=latents).shape[1:]
        return latents.unflatten(1, self.latent_shape)

    def shrink(self, images: Tensor, side: int) -> Tensor:
        """The images, reduced to this side if they are larger."""
        return cut(images, self.view, self.view, side) if images.shape[-1] > side else images

    def _decoder_input(self, latents: Tensor) -> Tensor:
        latents = self.unflatten(latents)
        return latents if self.generator.quantise is None else self.generator.quantise(latents)

    def _encode_grey(self, like: Tensor) -> Tensor:
        size = self.generator.size
        return self.generator.encode(like.new_full((1, 3, size, size), 0.5))

    def _graphed(self, search: Callable[..., Tensor], passes: int, start: Tensor) -> Callable[..., Tensor]:
        """The search as one CUDA graph if it is the fast one on a GPU, or else as it is."""
        if not (start.is_cuda and passes and self.search.optimiser == "fast"):
            return search
        return self.graphs.setdefault((search.__name__, passes), CudaGraphed(search))
