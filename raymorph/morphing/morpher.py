"""The networks and arithmetic of a method at work: something done once for each face, then something for each pair."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from raymorph.views import View


@dataclass(frozen=True)
class InvertedFaces:
    """A batch of faces after phase 1, with all that phase 2 needs of them."""

    latents: Tensor
    """One flat vector for each face, (N, D). A method that warps may keep the face's outline here instead."""
    embeddings: list[Tensor]
    """The embeddings of the photos themselves, one tensor for each FR system."""
    masters: Tensor | None = None
    """The master crops. They are not stored with the rest, and are read again for a morpher that needs them."""

    def __getitem__(self, rows: Tensor | slice) -> "InvertedFaces":
        masters = None if self.masters is None else self.masters[rows]
        return InvertedFaces(self.latents[rows], [embeddings[rows] for embeddings in self.embeddings], masters)

    @classmethod
    def join(cls, batches: Sequence["InvertedFaces"]) -> "InvertedFaces":
        """Several batches as one, without their master crops."""
        latents = torch.cat([batch.latents for batch in batches])
        batches_by_system = zip(*(batch.embeddings for batch in batches), strict=True)
        return cls(latents, [torch.cat(embeddings) for embeddings in batches_by_system])

    @property
    def photos(self) -> Tensor:
        """The master crops, for a morpher that has asked for them."""
        assert self.masters is not None, "a morpher that looks at the photos must set NEEDS_PHOTOS"
        return self.masters


class Morpher(ABC):
    """Makes morphs in two phases. No morph may depend on the others in its batch."""

    NEEDS_PHOTOS = False
    """Whether phase 2 looks at the master crops."""

    view: View
    """What its morphs show."""

    @abstractmethod
    def invert(self, masters: Tensor) -> InvertedFaces:
        """Phase 1: what phase 2 needs to know of each master crop. The result is stored, so it runs once a face."""

    @abstractmethod
    def combine(self, a: InvertedFaces, b: InvertedFaces, alpha: Tensor) -> Tensor:
        """Phase 2: the morph of each face in a with the face in the same row of b. `alpha` (N, 1) is a's share."""

    def morph(self, a: InvertedFaces, b: InvertedFaces, blend: Tensor | float = 0.5) -> Tensor:
        """The morphs of a with b. `blend` is a's share, as one number or as one for each morph."""
        alpha = torch.as_tensor(blend).to(a.latents).expand(len(a.latents))
        return self.combine(a, b, alpha[:, None])

    def invert_with_photos(self, masters: Tensor) -> InvertedFaces:
        """Phase 1 with the master crops kept, for a caller that goes straight on to phase 2."""
        return replace(self.invert(masters), masters=masters)

    def with_at_most(self, passes: int) -> Self:
        """A morpher that spends at most so many network passes in each phase, for a quick trial."""
        return self

    def warm_up(self, masters: Tensor) -> None:
        """Runs a first batch of this size, which chooses kernels, claims memory, and on a GPU records the search."""
        morpher = self if masters.is_cuda else self.with_at_most(2)
        faces = morpher.invert_with_photos(masters)
        morpher.morph(faces, faces)


def default_batch(on_gpu: bool, size: int) -> int:
    """How many morphs of this size to make together: enough to keep a GPU busy, or few enough for a CPU's caches."""
    batch, up_to_size = (256, 128) if on_gpu else (16, 256)
    return max(1, batch * up_to_size**2 // max(size, up_to_size) ** 2)
