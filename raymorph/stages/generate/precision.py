"""Turning `--precision auto` into the number format that a run is made in."""

import ray
import torch

from raymorph.compute.hardware import best_device, resolve_precision
from raymorph.morphing.settings import Generate
from raymorph.stages.cluster import cluster, is_embedded
from raymorph.stages.cluster.pool import actor_pool
from raymorph.storage import files
from raymorph.workspace.records import read_record
from raymorph.workspace.workspace import Workspace


def settled_precision(workspace: Workspace, key: str, settings: Generate) -> str:
    """The precision that the workers have for the run with this key.

    The first answer is stored. Otherwise a rerun on other hardware would be another run, and make every morph again.
    """
    path = workspace.root / "runs" / f"auto-{key}.json"
    if not path.is_file():
        precision = _precision_of_workers(settings)
        if settings.dry_run:
            return precision
        files.put_once(path, files.json_bytes({"precision": precision}))
    return read_record(path)["precision"]


def _precision_of_workers(settings: Generate) -> str:
    """The best precision of the workers' hardware. On a cluster a worker is asked, as the driver's may differ."""
    if is_embedded():
        return resolve_precision("auto", torch.device("cpu") if settings.gpus_per_worker == 0 else best_device())
    with cluster():
        pool = actor_pool(settings)

        @ray.remote(num_cpus=pool.cpus, num_gpus=pool.gpus, max_calls=1, max_retries=-1)
        def ask_worker() -> str:
            pool.set_up_worker()
            return resolve_precision("auto", best_device())

        return ray.get(ask_worker.remote())
