"""Times `evaluate` on a million morphs whose embeddings are stored already: python -m benchmarks.scoring"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import tyro

from benchmarks.toy_workspace import write_system, write_workspace
from raymorph.recognition.catalog import find_system
from raymorph.settings import Pairs
from raymorph.stages.cluster.shards import chunks
from raymorph.stages.pairs import pairs
from raymorph.storage.files import put_once
from raymorph.views import MASTER
from raymorph.workspace import tables
from raymorph.workspace.model_choice import UNTRAINED
from raymorph.workspace.morphs import commit
from raymorph.workspace.pair_sets import pair_sets
from raymorph.workspace.runs import Plan, Run
from raymorph.workspace.workspace import Workspace

SYSTEMS = ("first", "second", "third")
PROBES = 10
PHOTOS_PER_SUBJECT = PROBES + 1
MORPHS_PER_SHARD = 4096
FACES_PER_PART = 512


class RandomEmbeddings:
    """Writes random unit embeddings. A subject's are alike, and a morph's lies near the middle of its sources'."""

    def __init__(self, workspace: Workspace, dimensions: int) -> None:
        self.workspace = workspace
        self.dimensions = dimensions
        self.random = np.random.default_rng(0)
        self.noise = self._random_vectors(2 * MORPHS_PER_SHARD)  # Drawn once and reused, which is much faster.

    def write_for_faces(self, key: str, face_ids: list[str]) -> np.ndarray:
        """Stores and returns one system's embeddings of all faces, which are in the order of their subjects."""
        subjects = np.arange(len(face_ids)) // PHOTOS_PER_SUBJECT
        subject_centres = self._random_vectors(subjects[-1] + 1)
        parts = []
        for rows in chunks(range(len(face_ids)), FACES_PER_PART):
            ids = [face_ids[row] for row in rows]
            parts.append(self.write_part("embeddings", key, str(rows[0]), ids, subject_centres[subjects[rows]], 1))
        return np.concatenate(parts)

    def write_part(
        self, table: str, key: str, name: str, ids: list[str], centres: np.ndarray, spread: float
    ) -> np.ndarray:
        """Stores and returns an embedding near each centre."""
        vectors = centres + spread * self.noise[self.random.integers(len(self.noise), size=len(ids))]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        schema = tables.SCHEMAS[table]
        vector_column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), self.dimensions)
        rows = pa.table([ids, [key] * len(ids), [""] * len(ids), vector_column], schema.names)
        put_once(self.workspace.part(table, f"{key}-{name}"), tables.parquet_bytes(schema, rows))
        return vectors

    def _random_vectors(self, count: int) -> np.ndarray:
        return self.random.standard_normal((count, self.dimensions), np.float32) / self.dimensions**0.5


def write_measured_run(workspace: Workspace, dimensions: int) -> None:
    """Writes a finished run with all its embeddings and detections, so that `evaluate` has only the scoring to do."""
    faces = workspace.faces()
    face_ids = [face.face_id for face in faces]
    face_indices = {face_id: index for index, face_id in enumerate(face_ids)}
    writer = RandomEmbeddings(workspace, dimensions)
    keys = [find_system(name).key for name in SYSTEMS]
    face_embeddings = {key: writer.write_for_faces(key, face_ids) for key in keys}

    (image,) = workspace.images(faces[:1])
    run = Run("toy", "toy", "toy", "", list(MASTER), 64, {}, [], UNTRAINED)
    run.store(workspace)
    for segment in pair_sets(workspace)["random"].segments:
        plan = Plan(run.name, segment.name, segment.content, segment.count, MORPHS_PER_SHARD, segment.number)
        for shard in plan.settle(workspace).shards():
            planned_pairs = shard.planned(workspace)
            morph_ids = list(planned_pairs)
            morphs = [{"morph_id": morph_id, "image": image} for morph_id in morph_ids]
            commit(workspace, shard, morphs, {}, is_retry=False)
            detections = [{"morph_id": morph_id, "face_found": True} for morph_id in morph_ids]
            put_once(workspace.part("detections", shard.name), tables.parquet_bytes(tables.DETECTIONS, detections))
            sources = np.array([(face_indices[a], face_indices[b]) for a, b in planned_pairs.values()])
            for key, embeddings in face_embeddings.items():
                writer.write_part("morph_embeddings", key, shard.name, morph_ids, embeddings[sources].mean(1), 2)


def main(morphs: int = 1_000_000, subjects: int = 5000, dimensions: int = 512) -> None:
    """Times three systems, ten probes a subject and two FMRs. The defaults need 10 GB in the temporary folder."""
    with tempfile.TemporaryDirectory(prefix="raymorph-") as scratch:
        os.environ["RAYMORPH_WEIGHTS"] = scratch
        location = f"{scratch}/ws"
        for seed, name in enumerate(SYSTEMS):
            write_system(Path(scratch), dimensions, name, seed)
        write_workspace(location, subjects * PHOTOS_PER_SUBJECT, PHOTOS_PER_SUBJECT)
        pairs(location, Pairs(choose="random", count=morphs))
        write_measured_run(Workspace.open(location), dimensions)

        command = [sys.executable, "-m", "raymorph", "evaluate", location, "--media", "digital", "--systems", *SYSTEMS]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=sys.stderr)
        seconds = time.perf_counter() - start
        peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        report_bytes = Path(location, "report.html").stat().st_size
        result = {"seconds": round(seconds), "peak_gb": round(peak_bytes / 1e9, 2), "report_kb": report_bytes // 1000}
        print(json.dumps(result))


if __name__ == "__main__":
    tyro.cli(main)
