"""Looking at stored morphs: each system's embedding of the 8-bit image, and whether a detector finds a face."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from raymorph import png
from raymorph.faces.detection import Hog
from raymorph.recognition.catalog import Installed
from raymorph.stages.embeddings import embed_files, scorer
from raymorph.stages.shards import run_shards
from raymorph.views import View
from raymorph.workspace.files import put_once
from raymorph.workspace.runs import Plan
from raymorph.workspace.tables import DETECTIONS, MORPH_EMBEDDINGS, matrix, parquet_bytes, read_table
from raymorph.workspace.workspace import Workspace


@dataclass(frozen=True)
class _Part:
    name: str
    count: int

    def __len__(self) -> int:
        return self.count


def _embeddings_part(workspace: Workspace, system: Installed, shard: str) -> Path:
    return workspace.part("morph_embeddings", f"{system.key}-{shard}")


class MorphEmbedder:
    def __init__(self, workspace: Workspace, systems: Sequence[Installed]) -> None:
        self.workspace, self.detector = workspace, Hog()
        self.systems = [(system, scorer(system)) for system in systems]

    def __call__(self, shard: _Part) -> None:
        morphs = read_table(self.workspace.part("morphs", shard.name), ["morph_id", "view", "image"]).to_pydict()
        ids, images = morphs["morph_id"], morphs["image"]
        for system, network in self.systems:
            if not (part := _embeddings_part(self.workspace, system, shard.name)).exists():
                embeddings = embed_files(network, images, View(*morphs["view"][0])) if ids else []
                rows = (
                    {"morph_id": morph_id, "key": system.key, "system": system.name, "embedding": embedding}
                    for morph_id, embedding in zip(ids, embeddings, strict=True)
                )
                put_once(part, parquet_bytes(MORPH_EMBEDDINGS, rows))
        if not (part := self.workspace.part("detections", shard.name)).exists():
            found = (self.detector.box(png.open_png(image)) is not None for image in images)
            rows = ({"morph_id": morph_id, "face_found": face} for morph_id, face in zip(ids, found, strict=True))
            put_once(part, parquet_bytes(DETECTIONS, rows))


def embed_morphs(workspace: Workspace, plans: Sequence[Plan], systems: Sequence[Installed]) -> None:
    todo = [
        _Part(name, len(range(plan.count)[rows]))
        for plan in plans
        for name, rows in plan.shards().items()
        if not all(part.exists() for part in derived_parts(workspace, name, systems))
    ]
    run_shards(partial(MorphEmbedder, workspace, systems), todo, "Scoring morphs", "morph")


def derived_parts(workspace: Workspace, shard: str, systems: Sequence[Installed]) -> list[Path]:
    return [workspace.part("detections", shard), *(_embeddings_part(workspace, system, shard) for system in systems)]


def read_shard(workspace: Workspace, shard: str, systems: Sequence[Installed]) -> tuple[np.ndarray, list[Tensor]]:
    """For the morphs of a shard that has some, in their order: whether a face was found, and the embeddings."""
    detections, *embeddings = map(read_table, derived_parts(workspace, shard, systems))
    return detections["face_found"].to_numpy(), [torch.from_numpy(matrix(table["embedding"])) for table in embeddings]


def forget_measurements(workspace: Workspace, shards: set[str]) -> None:
    """A lost shard that is made again may differ in its last bits, so what was measured on it must go."""
    for part in workspace.parts("detections") + workspace.parts("morph_embeddings"):
        if part.stem in shards or part.stem.partition("-")[2] in shards:
            part.unlink()
