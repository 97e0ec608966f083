"""Measuring stored morphs on the cluster: each system's embedding of the 8-bit image, and whether it has a face."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import torch
from torch import Tensor

from raymorph.errors import Damaged
from raymorph.faces.detection import NO_FACE, HogDetector
from raymorph.settings import Evaluate
from raymorph.stages.cluster.attempts import Attempt
from raymorph.stages.cluster.shards import run_shards
from raymorph.stages.embeddings.reading import Embedder, EmbeddingSpec
from raymorph.storage import files, png
from raymorph.storage.paths import StoragePath, map_in_threads
from raymorph.views import MASTER, View
from raymorph.workspace.runs import Shard
from raymorph.workspace.tables import DETECTIONS, MORPH_EMBEDDINGS, parquet_bytes, read_footer, read_table, to_matrix
from raymorph.workspace.workspace import Workspace


def embed_morphs(
    workspace: Workspace, shards: Sequence[Shard], specs: Sequence[EmbeddingSpec], settings: Evaluate
) -> None:
    """Computes and stores the embeddings and face detections that the shards do not have yet."""
    embedding_parts = set(workspace.part_names("morph_embeddings"))
    detection_parts = set(workspace.part_names("detections"))
    keys = [spec.key for spec in specs]

    def missing_work(shard: Shard) -> _MissingWork:
        missing_keys = [key for key in keys if _embedding_part_name(key, shard) not in embedding_parts]
        has_detections = shard.name in detection_parts and _detections_suffice(workspace, shard, settings.detect_every)
        return _MissingWork(shard, missing_keys, needs_detections=not has_detections)

    tasks = [work for work in map_in_threads(missing_work, shards) if work.keys or work.needs_detections]
    make_worker = partial(MorphEmbedder, workspace, specs, settings.detect_every)
    run_shards(workspace, make_worker, tasks, settings, "Scoring morphs", "morph")


def is_in_detection_sample(morph_id: str, detect_every: int) -> bool:
    """Whether the face detector runs on this morph. An id is a hash, so the sample is fair, whatever the shards."""
    return int(morph_id, 16) % detect_every == 0


def _detections_suffice(workspace: Workspace, shard: Shard, detect_every: int) -> bool:
    """Whether the sample of a shard's stored detections includes the sample that `detect_every` asks for."""
    _, stored_detect_every = read_footer(workspace.part("detections", shard.name))
    return detect_every % (stored_detect_every or 1) == 0


def _embedding_part_name(key: str, shard: Shard) -> str:
    return f"{key}-{shard.name}"


@dataclass(frozen=True)
class _MissingWork:
    """What has yet to be measured on one shard."""

    shard: Shard
    keys: list[str]
    """The keys of the embedding specs that have no stored part."""
    needs_detections: bool

    def __len__(self) -> int:
        return len(self.shard)


class MorphEmbedder:
    """The worker that measures a shard's morphs and stores the results."""

    def __init__(self, workspace: Workspace, specs: Sequence[EmbeddingSpec], detect_every: int) -> None:
        self.workspace = workspace
        self.detect_every = detect_every
        self.detector = HogDetector()
        self.embedder = Embedder(specs)

    def __call__(self, work: _MissingWork, _: Attempt) -> None:
        part = self.workspace.part("morphs", work.shard.name)
        morphs = read_table(part, ["morph_id", "view", "image"], whole=True).to_pydict()
        images = dict(zip(morphs["morph_id"], morphs["image"], strict=True))
        view = View(*morphs["view"][0]) if images else MASTER
        self._store_embeddings(work, images, view)
        if work.needs_detections:
            self._store_detections(work.shard, images)

    def _store_embeddings(self, work: _MissingWork, images: Mapping[str, bytes], view: View) -> None:
        for key, rows in self.embedder(images, view, work.keys).items():
            rows_with_ids = (row | {"morph_id": morph_id} for morph_id, row in zip(images, rows, strict=True))
            part = self.workspace.part("morph_embeddings", _embedding_part_name(key, work.shard))
            files.put_once(part, parquet_bytes(MORPH_EMBEDDINGS, rows_with_ids))

    def _store_detections(self, shard: Shard, images: Mapping[str, bytes]) -> None:
        """Stores a row for each morph. `face_found` stays empty for a morph outside the sample."""
        rows = []
        for morph_id, image in images.items():
            row: dict[str, object] = {"morph_id": morph_id}
            if is_in_detection_sample(morph_id, self.detect_every):
                row["face_found"] = self.detector.box(png.open_png(image)) is not None
            rows.append(row)
        part = self.workspace.part("detections", shard.name)
        files.replace(part, parquet_bytes(DETECTIONS, rows, self.detect_every))


@dataclass(frozen=True)
class ShardMeasurements:
    """What was measured on a shard's morphs.

    The stored morphs come first, in their order. After them come those that could not be stored because they showed no
    face. Those have no embedding, and count as failures to acquire.
    """

    morph_ids: list[str]
    stored_count: int
    pairs: list[tuple[str, str]]
    """The ids of each morph's two source faces."""
    face_found: list[bool | None]
    """None for a morph outside the detection sample."""
    embeddings: dict[str, Tensor]
    """The stored morphs' embeddings, by the key of their spec. It is empty if no morph is stored."""


def read_measurements(workspace: Workspace, shard: Shard, keys: Sequence[str]) -> ShardMeasurements:
    """Reads a shard's detections and embeddings, and refuses any that are not of exactly the shard's morphs."""
    planned_pairs = shard.planned(workspace)
    failures = read_table(workspace.part("failures", shard.name), ["morph_id", "reason"], whole=True).to_pydict()
    failure_reasons = dict(zip(failures["morph_id"], failures["reason"], strict=True))
    stored_ids = [morph_id for morph_id in planned_pairs if morph_id not in failure_reasons]
    faceless_ids = [morph_id for morph_id, reason in failure_reasons.items() if reason.endswith(NO_FACE)]

    def read_column(part: StoragePath, column: str) -> pa.ChunkedArray:
        table = read_table(part, whole=True)
        if table["morph_id"].to_pylist() != stored_ids:
            raise Damaged(
                f"{part} does not match the morphs of its shard; run: raymorph verify {workspace.root} --repair"
            )
        return table[column]

    face_found = read_column(workspace.part("detections", shard.name), "face_found").to_pylist()
    embeddings = {}
    for key in keys:
        vectors = read_column(workspace.part("morph_embeddings", _embedding_part_name(key, shard)), "embedding")
        if stored_ids:
            embeddings[key] = torch.from_numpy(to_matrix(vectors))

    morph_ids = stored_ids + faceless_ids
    return ShardMeasurements(
        morph_ids=morph_ids,
        stored_count=len(stored_ids),
        pairs=[planned_pairs[morph_id] for morph_id in morph_ids],
        face_found=face_found + [False] * len(faceless_ids),
        embeddings=embeddings,
    )
