"""How many workers a stage gets, and what each of them takes, from the settings and the cluster as it is now."""

import atexit
import math
import os
from dataclasses import dataclass

import ray
import torch

from raymorph.compute.hardware import tune_process
from raymorph.errors import UserError
from raymorph.settings import Resources
from raymorph.stages.cluster import is_embedded
from raymorph.stages.progress import note

MOST_CPU_ACTORS = 16  # on a node. Each holds its own PyTorch; further cores become threads.
MOST_CPU_THREADS = 16  # of one training worker
MOST_SHARED_SIZE = 256  # px. Larger generators need a GPU's whole memory.


@dataclass(frozen=True)
class Pool:
    size: int
    """The workers to start with."""
    cpus: int
    gpus: float

    def set_up_worker(self) -> None:
        """Keeps the calling process, a Ray worker, to its share."""
        # Tearing down PyTorch takes seconds, and Ray's static destructors then crash or hang now and again.
        atexit.register(os._exit, 0)
        if not self.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        tune_process()
        torch.set_num_threads(self.cpus)


def _nodes() -> list[tuple[int, int]]:
    """CPUs and GPUs of each living node that takes work."""
    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [(int(own["CPU"]), int(own.get("GPU", 0))) for own in resources if own.get("CPU", 0) >= 1]


def _room(cpus: int, gpus: float) -> int:
    return sum(min(has // cpus, cards * int(1 / gpus + 1e-9)) if gpus else has // cpus for has, cards in _nodes())


def gpus_for(resources: Resources) -> float:
    return (
        float(any(cards for _, cards in _nodes())) if resources.gpus_per_worker is None else resources.gpus_per_worker
    )


def gpu_share(resources: Resources, size: int) -> float:
    """For morphs of this size. By default two actors take turns on a GPU, so that it computes while either uploads."""
    free = resources.gpus_per_worker is None and resources.workers is None and resources.cpus_per_worker is None
    return gpus_for(resources) / (2 if free and size <= MOST_SHARED_SIZE else 1)


def _checked(pool: Pool, needed: int) -> Pool:
    if _room(pool.cpus, pool.gpus) < needed:
        wanted = f"{needed} × ({pool.cpus} CPU, {pool.gpus:g} GPU)"
        if is_embedded():
            raise UserError(f"this machine has no room for {wanted}; ask for fewer workers, CPUs or GPUs")
        note(f"Waiting for the cluster to have room for {wanted}.")
    return pool


def actor_pool(resources: Resources, shards: int | None = None) -> Pool:
    """For workers that each take shard after shard. With few shards, the spare cores become threads."""
    gpus, sizes = gpus_for(resources), [cpus for cpus, _ in _nodes()] or [1]
    most = min(filter(None, (resources.workers, shards, sum(sizes))))
    spare = min(sum(sizes) // most, min(sizes))
    cpus = resources.cpus_per_worker or (1 if gpus else max(spare, math.ceil(min(sizes) / MOST_CPU_ACTORS)))
    return _checked(Pool(max(1, min(_room(cpus, gpus), most)), cpus, gpus), needed=1)


def training_pool(resources: Resources, most: int) -> Pool:
    """For workers that run in step: by default one on each GPU, or on each node if there are none.

    An embedded Ray gets one, as PyTorch's meeting point for several listens on every network interface.
    """
    gpus, sizes = gpus_for(resources), [cpus for cpus, _ in _nodes()]
    default = 1 if is_embedded() else _room(resources.cpus_per_worker or 1, gpus) if gpus else len(sizes)
    size = resources.workers or max(1, min(default, most))
    fitting = (cpus for cpus in range(4 if gpus else MOST_CPU_THREADS, 0, -1) if _room(cpus, gpus) >= size)
    return _checked(Pool(size, resources.cpus_per_worker or next(fitting, 1), gpus), needed=size)
