"""What Ray and S3 cost generate in steady state, against the bare optimiser: python -m benchmarks.overhead WS"""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import boto3
import torch
import tyro

from benchmarks.watch import own_s3
from raymorph.compute.hardware import tune_process
from raymorph.morphing.method import Inverted
from raymorph.presets import PRESETS
from raymorph.stages.generate.setup import latents_key, set_up
from raymorph.stages.pairs import pairs
from raymorph.storage.files import put_once
from raymorph.storage.paths import StoragePath, list_files, to_path
from raymorph.workspace.backlog import faces_of
from raymorph.workspace.inventory import start_inventory
from raymorph.workspace.latents import read_sources
from raymorph.workspace.pair_sets import pair_sets
from raymorph.workspace.workspace import Workspace

BATCH = 16


def bare(location: StoragePath, shard: int, batches: int) -> float:
    """Morphs a second of phase 2 alone on one thread: no PNG, no table, no storage."""
    tune_process()
    torch.set_num_threads(1)
    workspace = Workspace.open(location)
    (setup, run), (pair_set,) = set_up(workspace, PRESETS[workspace.preset].generate), pair_sets(workspace).values()
    sources = read_sources(workspace, latents_key(run), faces_of(workspace, pair_set.segments), {})
    latents, *embeddings = map(torch.from_numpy, sources.vectors)
    faces, method = Inverted(latents, embeddings), setup.method()
    ends = torch.from_numpy(sources.places([face for row in pair_set.rows(workspace) for face in row[:2]])).view(-1, 2)
    method.with_passes(2).morph(faces[ends[:BATCH, 0]], faces[ends[:BATCH, 1]])
    start = time.perf_counter()
    for some in ends.split(BATCH)[shard * batches : (shard + 1) * batches]:
        method.morph(faces[some[:, 0]], faces[some[:, 1]])
    return batches * BATCH / (time.perf_counter() - start)


def main(source: tyro.conf.Positional[Path], rounds: int = 6) -> None:
    """Runs both sides with one single-threaded process on each core. Shards are one batch, which is the worst case.

    Args:
        source: A workspace with a trained model. It is only read.
        rounds: Batches for each core. Ray's first is start-up, and is not counted.
    """
    cores = len(os.sched_getaffinity(0))
    with own_s3() as server:
        root = to_path(f"s3://{server.BUCKET}/ws")
        for name in list_files(source, deep=True):
            is_wanted = name.startswith(("workspace.json", "collections/", "splits/", "faces/", "latents/"))
            if is_wanted or name.endswith("model.safetensors"):
                put_once(root / name, (source / name).read_bytes())
        start_inventory(Workspace.open(root))
        pairs(root, replace(PRESETS["demo"].pairs, choose="random", count=rounds * cores * BATCH))
        flags = f"--batch {BATCH} --shard-size {BATCH} --gpus-per-worker 0 --cpus-per-worker 1"
        subprocess.run([sys.executable, "-m", "raymorph", "generate", str(root), *flags.split()], check=True)
        # A shard's last write, by the server's clock: watching for it would take time from the actors.
        last_writes = boto3.resource("s3").Bucket(server.BUCKET).objects.filter(Prefix="ws/failures/")
        seen = sorted(part.last_modified.timestamp() for part in last_writes)
        if len(seen) != rounds * cores:
            sys.exit(f"{source} gives {len(seen)} batches, not {rounds * cores}; lower --rounds")
        on_ray = (rounds - 1) * cores * BATCH / ((sum(seen[-cores:]) - sum(seen[:cores])) / cores)
        with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
            alone = sum(pool.map(bare, [root] * cores, range(cores), [rounds - 1] * cores))
    print(json.dumps({"on_ray_and_s3": on_ray, "bare": alone, "cost": 1 - on_ray / alone}))


if __name__ == "__main__":
    tyro.cli(main)
