"""How a stored image reaches an FR system: through a medium, and perhaps detected and aligned afresh."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from raymorph.compute.hardware import best_device
from raymorph.errors import UserError
from raymorph.faces.alignment import Aligner
from raymorph.faces.media import apply_medium
from raymorph.faces.photos import UnusablePhoto
from raymorph.recognition.installed import InstalledSystem
from raymorph.recognition.system import System
from raymorph.stages.cluster.shards import chunks
from raymorph.storage import png
from raymorph.storage.hashing import digest
from raymorph.views import MASTER, View

_IMAGES_PER_BATCH = 16


@dataclass(frozen=True)
class EmbeddingSpec:
    """One way to embed an image: an FR system, and what happens to the image before the system sees it."""

    system: InstalledSystem
    medium: str = "digital"
    seed: int = 0
    """The seed of the medium's noise."""
    aligner: Aligner | None = None
    """With one, the face is detected and aligned afresh, as a deployed system would do it."""

    @property
    def preprocessing(self) -> tuple[object, ...]:
        """The values that decide what happens to the image first. There are none if nothing does."""
        values: list[object] = []
        if self.medium != "digital":
            values += [self.medium, self.seed]
        if self.aligner:
            values += [self.aligner.detector, self.aligner.master_size]
        return tuple(values)

    @property
    def key(self) -> str:
        """The name under which such embeddings are stored."""
        return digest(self.system.key, self.preprocessing) if self.preprocessing else self.system.key

    @property
    def label(self) -> str:
        """The name for people to read, such as `dlib@jpeg@deployed`."""
        label = self.system.name
        if self.medium != "digital":
            label += f"@{self.medium}"
        if self.aligner:
            label += "@deployed"
        return label


def load_for_scoring(system: InstalledSystem) -> System:
    """The system, loaded to give scores: on the best device, without gradients, and always in float32."""
    return system.load().to(best_device()).fast(torch.float32, gradients=False)


class _Preprocessed(NamedTuple):
    """A batch of images as an FR system gets them."""

    pixels: Tensor
    view: View
    has_face: Tensor
    """False for each image in which the aligner found no face."""


class Embedder:
    """Embeds images under several specs. Each network is loaded once, and each preprocessing is done once."""

    def __init__(self, specs: Sequence[EmbeddingSpec]) -> None:
        """The specs that have an aligner must all have the same."""
        self.specs = {spec.key: spec for spec in specs}
        systems = {spec.system.key: spec.system for spec in specs}
        self.networks = {key: load_for_scoring(system) for key, system in systems.items()}
        aligners = [spec.aligner for spec in specs if spec.aligner]
        self.align = aligners[0].load() if aligners else None

    @torch.no_grad()
    def __call__(self, images: Mapping[str, bytes], view: View, keys: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
        """For the key of each spec, a table's row for each image, in order and without the image's id.

        `images` has PNG files by id. The embedding of an image in which no face is found is NaN.
        """
        rows: dict[str, list[dict[str, Any]]] = {key: [] for key in keys}
        for batch in chunks(list(images.items()), _IMAGES_PER_BATCH):
            preprocessed = {}
            for key in keys:
                spec = self.specs[key]
                if spec.preprocessing not in preprocessed:
                    preprocessed[spec.preprocessing] = self._preprocess(batch, view, spec)
                embeddings = self._embed(preprocessed[spec.preprocessing], spec.system)
                rows[key] += [{"key": key, "system": spec.label, "embedding": embedding} for embedding in embeddings]
        return rows

    def _preprocess(self, batch: Sequence[tuple[str, bytes]], view: View, spec: EmbeddingSpec) -> _Preprocessed:
        pictures = [
            apply_medium(spec.medium, png.open_png(data), view, spec.seed, image_id) for image_id, data in batch
        ]
        has_face = torch.ones(len(pictures), dtype=torch.bool)
        if spec.aligner:
            assert self.align is not None
            view = MASTER
            size = spec.aligner.master_size
            for index, picture in enumerate(pictures):
                try:
                    pictures[index], _ = self.align(picture)
                except UnusablePhoto:
                    pictures[index] = picture.resize((size, size))  # It only fills its slot in the batch.
                    has_face[index] = False
        pixels = png.from_pixels([np.asarray(picture) for picture in pictures])
        return _Preprocessed(pixels.to(best_device()), view, has_face)

    def _embed(self, batch: _Preprocessed, system: InstalledSystem) -> np.ndarray:
        embeddings = self.networks[system.key](batch.pixels, batch.view).cpu()
        if not embeddings.isfinite().all():
            raise UserError(f"{system.name} gives embeddings that are not finite; check {system.file.origin}")
        embeddings[~batch.has_face] = torch.nan
        return embeddings.numpy()
