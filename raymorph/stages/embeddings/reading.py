"""How a stored image reaches an FR system: through a medium, and perhaps detected and aligned afresh."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from raymorph.compute.hardware import best_device
from raymorph.errors import UserError
from raymorph.faces.alignment import Aligner
from raymorph.faces.media import apply_medium
from raymorph.faces.photos import UnusablePhoto
from raymorph.recognition.catalog import InstalledSystem
from raymorph.recognition.system import System
from raymorph.stages.cluster.shards import chunks
from raymorph.storage import png
from raymorph.storage.hashing import digest
from raymorph.views import MASTER, View


@dataclass(frozen=True)
class EmbeddingSpec:
    system: InstalledSystem
    medium: str = "digital"
    seed: int = 0
    aligner: Aligner | None = None

    @property
    def way(self) -> tuple[object, ...]:
        """What happens to the image first. It is empty if nothing does."""
        medium = () if self.medium == "digital" else (self.medium, self.seed)
        return (*medium, self.aligner.detector, self.aligner.master_size) if self.aligner else medium

    @property
    def key(self) -> str:
        return digest(self.system.key, self.way) if self.way else self.system.key

    @property
    def label(self) -> str:
        return self.system.name + f"@{self.medium}" * (self.medium != "digital") + "@deployed" * bool(self.aligner)


def scorer(system: InstalledSystem) -> System:
    """The system as it gives scores: on the best device, and always in float32."""
    return system.load().to(best_device()).fast(torch.float32, gradients=False)


class Embedder:
    def __init__(self, readings: Sequence[EmbeddingSpec]) -> None:
        self.readings = {reading.key: reading for reading in readings}
        self.networks = {key: scorer(system) for key, system in {r.system.key: r.system for r in readings}.items()}
        if aligner := next((reading.aligner for reading in readings if reading.aligner), None):
            self.align = aligner.load()

    @torch.no_grad()
    def __call__(self, images: Mapping[str, bytes], view: View, keys: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
        """For each reading's key, a row for each of the images by id. An image with no face found gets NaN."""
        rows: dict[str, list[dict[str, Any]]] = {key: [] for key in keys}
        for batch in chunks(list(images.items()), 16):
            seen = {}
            for key, reading in ((key, self.readings[key]) for key in keys):
                if reading.way not in seen:
                    seen[reading.way] = self._seen(batch, view, reading)
                pixels, acquired = seen[reading.way]
                embeddings = self.networks[reading.system.key](pixels, MASTER if reading.aligner else view).cpu()
                if not embeddings.isfinite().all():
                    system = reading.system
                    raise UserError(f"{system.name} gives embeddings that are not finite; check {system.file.origin}")
                embeddings[~acquired] = torch.nan
                rows[key] += [{"key": key, "system": reading.label, "embedding": own} for own in embeddings.numpy()]
        return rows

    def _seen(
        self, batch: Sequence[tuple[str, bytes]], view: View, how: EmbeddingSpec
    ) -> tuple[torch.Tensor, torch.Tensor]:
        pictures = [apply_medium(how.medium, png.open_png(data), view, how.seed, name) for name, data in batch]
        acquired = torch.ones(len(pictures), dtype=torch.bool)
        for row, picture in enumerate(pictures if how.aligner else ()):
            assert how.aligner
            try:
                pictures[row] = self.align(picture)[0]
            except UnusablePhoto:
                pictures[row], acquired[row] = picture.resize((how.aligner.master_size,) * 2), False
        return png.from_pixels([np.asarray(picture) for picture in pictures]).to(best_device()), acquired
