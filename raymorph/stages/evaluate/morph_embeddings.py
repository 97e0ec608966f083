"""Looking at stored morphs: each reading's embedding of the 8-bit image, and whether a detector finds a face."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from raymorph.errors import Damaged
from raymorph.faces.detection import NO_FACE, HogDetector
from raymorph.settings import Evaluate
from raymorph.stages.cluster.attempts import Attempt
from raymorph.stages.cluster.shards import run_shards
from raymorph.stages.embeddings.reading import Embedder, EmbeddingSpec
from raymorph.storage import files, png
from raymorph.storage.paths import map_in_threads
from raymorph.views import MASTER, View
from raymorph.workspace.runs import Shard
from raymorph.workspace.tables import DETECTIONS, MORPH_EMBEDDINGS, matrix, parquet_bytes, read_footer, read_table
from raymorph.workspace.workspace import Workspace


@dataclass(frozen=True)
class _Lack:
    shard: Shard
    keys: list[str]
    detections: bool

    def __len__(self) -> int:
        return len(self.shard)


class MorphEmbedder:
    def __init__(self, workspace: Workspace, readings: Sequence[EmbeddingSpec], detect_every: int) -> None:
        self.workspace, self.detector, self.every, self.read = (
            workspace,
            HogDetector(),
            detect_every,
            Embedder(readings),
        )

    def __call__(self, lack: _Lack, _: Attempt) -> None:
        shard = lack.shard.name
        morphs = read_table(self.workspace.part("morphs", shard), ["morph_id", "view", "image"], whole=True).to_pydict()
        images = dict(zip(morphs["morph_id"], morphs["image"], strict=True))
        for key, rows in self.read(images, View(*morphs["view"][0]) if images else MASTER, lack.keys).items():
            named = (row | {"morph_id": morph_id} for morph_id, row in zip(images, rows, strict=True))
            part = self.workspace.part("morph_embeddings", f"{key}-{shard}")
            files.put_once(part, parquet_bytes(MORPH_EMBEDDINGS, named))
        if lack.detections:
            found = (
                {"morph_id": key} | ({"face_found": self._has_face(image)} if is_looked_at(key, self.every) else {})
                for key, image in images.items()
            )
            files.replace(self.workspace.part("detections", shard), parquet_bytes(DETECTIONS, found, self.every))

    def _has_face(self, image: bytes) -> bool:
        return self.detector.box(png.open_png(image)) is not None


def is_looked_at(morph_id: str, every: int) -> bool:
    """An id is a hash, so this is a fair sample that does not depend on the shards."""
    return int(morph_id, 16) % every == 0


def embed_morphs(
    workspace: Workspace, shards: Sequence[Shard], readings: Sequence[EmbeddingSpec], settings: Evaluate
) -> None:
    embedded, detected = (set(workspace.part_names(table)) for table in ("morph_embeddings", "detections"))
    keys = [reading.key for reading in readings]

    def lack(shard: Shard) -> _Lack:
        every = shard.name in detected and (read_footer(workspace.part("detections", shard.name))[1] or 1)
        missing = [key for key in keys if f"{key}-{shard.name}" not in embedded]
        return _Lack(shard, missing, not every or settings.detect_every % every != 0)

    todo = [found for found in map_in_threads(lack, shards) if found.keys or found.detections]
    worker = partial(MorphEmbedder, workspace, readings, settings.detect_every)
    run_shards(workspace, worker, todo, settings, "Scoring morphs", "morph")


@dataclass(frozen=True)
class Measured:
    """A shard's morphs in their order, then those that could not be stored for want of a face: failures to acquire."""

    ids: list[str]
    stored: int
    pairs: list[tuple[str, str]]
    face_found: list[bool | None]
    embeddings: list[Tensor]


def read_shard(workspace: Workspace, shard: Shard, keys: Sequence[str]) -> Measured:
    """Refuses measurements that are not of exactly the morphs that the shard should have."""
    planned = shard.planned(workspace)
    failures = read_table(workspace.part("failures", shard.name), ["morph_id", "reason"], whole=True).to_pydict()
    failed = dict(zip(*failures.values(), strict=True))
    ids = [morph_id for morph_id in planned if morph_id not in failed]
    parts = [workspace.part("morph_embeddings", f"{key}-{shard.name}") for key in keys]
    parts.insert(0, workspace.part("detections", shard.name))
    tables = [read_table(part, whole=True) for part in parts]
    for part, table in zip(parts, tables, strict=True):
        if table["morph_id"].to_pylist() != ids:
            raise Damaged(f"{part} is not of its shard's morphs; run: raymorph verify {workspace.root} --repair")
    faceless = [morph_id for morph_id, reason in failed.items() if reason.endswith(NO_FACE)]
    embeddings = [torch.from_numpy(matrix(table["embedding"])) for table in tables[1:] if ids]
    found = tables[0]["face_found"].to_pylist() + [False] * len(faceless)
    return Measured(ids + faceless, len(ids), [planned[key] for key in ids + faceless], found, embeddings)
