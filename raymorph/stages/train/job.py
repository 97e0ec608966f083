"""One model's training, as the driver hands it to the workers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raymorph.faces.labels import Face
from raymorph.recognition.installed import InstalledSystem
from raymorph.stages.cluster.shards import chunks
from raymorph.storage import png
from raymorph.storage.paths import StoragePath, map_in_threads
from raymorph.training.settings import TrainingSettings
from raymorph.training.stream import BLOCK_SIZE
from raymorph.views import GENERATOR_VIEWS, MASTER, cut
from raymorph.workspace.workspace import Workspace


@dataclass(frozen=True)
class TrainingJob[Settings: TrainingSettings]:
    """All that a worker needs to train a model."""

    workspace: Workspace
    folder: StoragePath
    """Where the model's checkpoint, curves and snapshot go."""
    settings: Settings
    systems: list[tuple[InstalledSystem, float]]
    faces: list[Face]
    """The faces to learn from."""
    shown: list[Face]
    """The faces of the sample grid."""
    steps: int
    record: dict[str, Any]
    """What the snapshot will say of its training."""
    base: StoragePath | None = None
    """Another training's checkpoint to start from."""


def read_images(workspace: Workspace, settings: TrainingSettings, faces: Sequence[Face]) -> np.ndarray:
    """Each face in the generator's view and size, as 8-bit pixels (N, 3, size, size)."""
    view = GENERATOR_VIEWS[settings.view]
    pixels = np.empty((len(faces), 3, settings.size, settings.size), np.uint8)
    rows_in_storage_order = sorted(range(len(faces)), key=lambda row: faces[row].part)
    blocks = chunks(rows_in_storage_order, BLOCK_SIZE)

    def read_masters(rows: Sequence[int]) -> list[np.ndarray]:
        return [np.asarray(png.open_png(data)) for data in workspace.images([faces[row] for row in rows])]

    for rows, masters in zip(blocks, map_in_threads(read_masters, blocks), strict=True):
        images = cut(png.from_pixels(masters), MASTER, view, settings.size)
        pixels[list(rows)] = png.to_uint8(images).numpy()
    return pixels
