"""evaluate on a million morphs whose embeddings are stored, on a local disk: python -m benchmarks.scoring"""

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
PROBES, SHARD_SIZE = 10, 4096


def write_measured(workspace: Workspace, dimensions: int) -> None:
    """Random embeddings that are alike within a subject. A morph's lies near the middle of its sources'."""
    random, faces, keys = np.random.default_rng(0), workspace.faces(), [find_system(name).key for name in SYSTEMS]
    places, subjects = {face.face_id: place for place, face in enumerate(faces)}, np.arange(len(faces)) // (PROBES + 1)
    noise = random.standard_normal((2 * SHARD_SIZE, dimensions), np.float32) / dimensions**0.5

    def store(table: str, key: str, name: str, ids: list[str], centres: np.ndarray, spread: float) -> np.ndarray:
        vectors = centres + spread * noise[random.integers(len(noise), size=len(ids))]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        columns = ids, [key] * len(ids), [""] * len(ids), pa.FixedSizeListArray.from_arrays(vectors.ravel(), dimensions)
        rows = pa.table(columns, tables.SCHEMAS[table].names)
        put_once(workspace.part(table, f"{key}-{name}"), tables.parquet_bytes(tables.SCHEMAS[table], rows))
        return vectors

    embeddings = {}
    for key in keys:
        people = random.standard_normal((subjects[-1] + 1, dimensions), np.float32) / dimensions**0.5
        parts = (
            store("embeddings", key, str(rows[0]), [faces[row].face_id for row in rows], people[subjects[rows]], 1)
            for rows in chunks(range(len(faces)), 512)
        )
        embeddings[key] = np.concatenate(list(parts))
    run, (image,) = Run("toy", "toy", "toy", "", list(MASTER), 64, {}, [], UNTRAINED), workspace.images(faces[:1])
    run.store(workspace)
    for segment in pair_sets(workspace)["random"].segments:
        plan = Plan(run.name, segment.name, segment.content, segment.count, SHARD_SIZE, segment.number)
        for shard in plan.settle(workspace).shards():
            planned = shard.planned(workspace)
            commit(workspace, shard, [{"morph_id": key, "image": image} for key in planned], {}, again=False)
            found = tables.parquet_bytes(tables.DETECTIONS, ({"morph_id": key, "face_found": True} for key in planned))
            put_once(workspace.part("detections", shard.name), found)
            ends = np.array([(places[a], places[b]) for a, b in planned.values()])
            for key, own in embeddings.items():
                store("morph_embeddings", key, shard.name, list(planned), own[ends].mean(1), 2)


def main(morphs: int = 1_000_000, subjects: int = 5000, dimensions: int = 512) -> None:
    """Three systems, ten probes a subject and two FMRs. At the defaults it needs 10 GB in the temporary folder."""
    with tempfile.TemporaryDirectory(prefix="raymorph-") as scratch:
        os.environ["RAYMORPH_WEIGHTS"], location = scratch, f"{scratch}/ws"
        for seed, name in enumerate(SYSTEMS):
            write_system(Path(scratch), dimensions, name, seed)
        write_workspace(location, subjects * (PROBES + 1), PROBES + 1)
        pairs(location, Pairs(choose="random", count=morphs))
        write_measured(Workspace.open(location), dimensions)
        command = [sys.executable, "-m", "raymorph", "evaluate", location, "--media", "digital", "--systems", *SYSTEMS]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=sys.stderr)
        seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        report = Path(location, "report.html").stat().st_size
        print(json.dumps({"seconds": round(seconds), "peak_gb": round(peak / 1e9, 2), "report_kb": report // 1000}))


if __name__ == "__main__":
    tyro.cli(main)
