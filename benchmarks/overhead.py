"""What Ray and S3 cost generate in steady state, against the bare optimiser: python -m benchmarks.overhead WS"""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import boto3
import torch
import tyro

from benchmarks.s3_server import S3Server
from benchmarks.watch import temporary_s3
from raymorph.compute.hardware import tune_process
from raymorph.morphing.morpher import InvertedFaces
from raymorph.presets import PRESETS
from raymorph.stages.generate.naming import latents_key, set_up
from raymorph.stages.pairs import pairs
from raymorph.storage.files import put_once
from raymorph.storage.paths import StoragePath, list_files, to_path
from raymorph.workspace.backlog import faces_of
from raymorph.workspace.inventory import start_inventory
from raymorph.workspace.latents import read_sources
from raymorph.workspace.pair_sets import pair_sets
from raymorph.workspace.workspace import Workspace

BATCH = 16
WORKSPACE_NAME = "ws"
COPIED_PREFIXES = ("workspace.json", "collections/", "splits/", "faces/", "latents/")


def copy_workspace(source: Path, target: StoragePath) -> None:
    """Copies the faces, their latents and the models, but no pairs or morphs."""
    for name in list_files(source, deep=True):
        if name.startswith(COPIED_PREFIXES) or name.endswith("model.safetensors"):
            put_once(target / name, (source / name).read_bytes())
    start_inventory(Workspace.open(target))


def generate_on_ray(location: StoragePath) -> list[float]:
    """Runs generate with one batch to a shard, and returns the times at which its shards ended, in order."""
    flags = f"--batch {BATCH} --shard-size {BATCH} --gpus-per-worker 0 --cpus-per-worker 1"
    subprocess.run([sys.executable, "-m", "raymorph", "generate", str(location), *flags.split()], check=True)
    # A shard's last write, by the server's clock: watching for it would take time from the actors.
    last_writes = boto3.resource("s3").Bucket(S3Server.BUCKET).objects.filter(Prefix=f"{WORKSPACE_NAME}/failures/")
    return sorted(part.last_modified.timestamp() for part in last_writes)


def bare_rate(location: StoragePath, core: int, batch_count: int) -> float:
    """The morphs a second of phase 2 alone, on one thread and that core's batches: no PNG, no table, no storage."""
    tune_process()
    torch.set_num_threads(1)
    workspace = Workspace.open(location)
    ((setup, run),) = set_up(workspace, PRESETS[workspace.preset].generate)
    (pair_set,) = pair_sets(workspace).values()
    sources = read_sources(workspace, latents_key(run), faces_of(workspace, pair_set.segments), {})
    latents, *embeddings = map(torch.from_numpy, sources.vectors)
    faces = InvertedFaces(latents, embeddings)
    face_ids = [face_id for row in pair_set.rows(workspace) for face_id in row[:2]]
    batches = torch.from_numpy(sources.indices(face_ids)).view(-1, 2).split(BATCH)

    morpher = setup.morpher()
    morpher.with_at_most(2).morph(faces[batches[0][:, 0]], faces[batches[0][:, 1]])  # to warm up
    start = time.perf_counter()
    for batch in batches[core * batch_count : (core + 1) * batch_count]:
        morpher.morph(faces[batch[:, 0]], faces[batch[:, 1]])
    return batch_count * BATCH / (time.perf_counter() - start)


def main(source: tyro.conf.Positional[Path], rounds: int = 6) -> None:
    """Runs both sides with one single-threaded process on each core. Shards are one batch, which is the worst case.

    Args:
        source: A workspace with a trained model. It is only read.
        rounds: The number of batches for each core. Ray's first is start-up, and is not counted.
    """
    cores = len(os.sched_getaffinity(0))
    batch_count = rounds * cores
    timed_rounds = rounds - 1
    with temporary_s3():
        location = to_path(f"s3://{S3Server.BUCKET}/{WORKSPACE_NAME}")
        copy_workspace(source, location)
        pairs(location, replace(PRESETS["demo"].pairs, choose="random", count=batch_count * BATCH))

        end_times = generate_on_ray(location)
        if len(end_times) != batch_count:
            sys.exit(f"{source} gives {len(end_times)} batches, not {batch_count}; lower --rounds")
        # The mean time from the end of a core's first round to the end of its last.
        seconds = (sum(end_times[-cores:]) - sum(end_times[:cores])) / cores
        rate_on_ray = timed_rounds * cores * BATCH / seconds

        with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
            rate_alone = sum(pool.map(partial(bare_rate, location, batch_count=timed_rounds), range(cores)))
    print(json.dumps({"on_ray_and_s3": rate_on_ray, "bare": rate_alone, "cost": 1 - rate_on_ray / rate_alone}))


if __name__ == "__main__":
    tyro.cli(main)
