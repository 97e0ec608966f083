"""How many workers a stage gets, and what each of them takes, from the settings and the cluster as it is now."""

import math
import os
from dataclasses import dataclass
from typing import NamedTuple

import ray
import torch

from raymorph.compute.hardware import tune_process
from raymorph.errors import UserError
from raymorph.settings import Resources
from raymorph.stages.cluster import is_embedded, ray_patches
from raymorph.stages.progress import note

MAX_CPU_ACTORS_PER_NODE = 16  # Each holds its own PyTorch, so further cores become threads.
MAX_TRAINING_THREADS_ON_CPU = 16
MAX_TRAINING_THREADS_ON_GPU = 4
MAX_SIZE_ON_SHARED_GPU = 256  # px. Larger generators need a GPU's whole memory.


@dataclass(frozen=True)
class Pool:
    """A number of equal workers, and the CPUs and GPUs that each of them takes."""

    size: int
    """The number of workers to start with."""
    cpus: int
    gpus: float

    def set_up_worker(self) -> None:
        """Keeps the calling process, a Ray worker, to its share."""
        ray_patches.skip_teardown_at_exit()
        if not self.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        tune_process()
        torch.set_num_threads(self.cpus)


class NodeSize(NamedTuple):
    """The CPUs and GPUs of one node."""

    cpus: int
    gpus: int


def gpus_for(resources: Resources) -> float:
    """The GPUs of one worker: what the user asked for, or else one if the cluster has any."""
    if resources.gpus_per_worker is not None:
        return resources.gpus_per_worker
    return 1.0 if any(node.gpus for node in _nodes()) else 0.0


def gpu_share(resources: Resources, size: int) -> float:
    """The GPUs of one worker that makes morphs of this size.

    By default two workers take turns on a GPU, so that it computes while either uploads.
    """
    choices = (resources.gpus_per_worker, resources.workers, resources.cpus_per_worker)
    uses_defaults = all(choice is None for choice in choices)
    workers_per_gpu = 2 if uses_defaults and size <= MAX_SIZE_ON_SHARED_GPU else 1
    return gpus_for(resources) / workers_per_gpu


def actor_pool(resources: Resources, shards: int | None = None) -> Pool:
    """The pool for workers that each take shard after shard. With few shards, the spare cores become threads."""
    gpus = gpus_for(resources)
    cpus_by_node = [node.cpus for node in _nodes()] or [1]
    max_workers = min(limit for limit in (resources.workers, shards, sum(cpus_by_node)) if limit)
    default_cpus = 1 if gpus else _cpus_per_actor(cpus_by_node, max_workers)
    cpus = resources.cpus_per_worker or default_cpus
    size = max(1, min(_workers_that_fit(cpus, gpus), max_workers))
    _check_room(1, cpus, gpus)
    return Pool(size, cpus, gpus)


def _cpus_per_actor(cpus_by_node: list[int], max_workers: int) -> int:
    """An even share of the cores that fits the smallest node, and never so small that actors crowd that node."""
    smallest_node = min(cpus_by_node)
    even_share = min(sum(cpus_by_node) // max_workers, smallest_node)
    return max(even_share, math.ceil(smallest_node / MAX_CPU_ACTORS_PER_NODE))


def training_pool(resources: Resources, max_workers: int) -> Pool:
    """The pool for workers that run in step."""
    gpus = gpus_for(resources)
    size = resources.workers or max(1, min(_default_training_workers(resources, gpus), max_workers))
    cpus = resources.cpus_per_worker or _cpus_per_training_worker(size, gpus)
    _check_room(size, cpus, gpus)
    return Pool(size, cpus, gpus)


def _default_training_workers(resources: Resources, gpus: float) -> int:
    """One worker on each GPU, or on each node if there are no GPUs.

    An embedded Ray gets one worker, as PyTorch's meeting point for several listens on every network interface.
    """
    if is_embedded():
        return 1
    if gpus:
        return _workers_that_fit(resources.cpus_per_worker or 1, gpus)
    return len(_nodes())


def _cpus_per_training_worker(workers: int, gpus: float) -> int:
    """The most cores, up to a useful limit, with which all the workers still fit."""
    limit = MAX_TRAINING_THREADS_ON_GPU if gpus else MAX_TRAINING_THREADS_ON_CPU
    for cpus in range(limit, 1, -1):
        if _workers_that_fit(cpus, gpus) >= workers:
            return cpus
    return 1


def _check_room(workers: int, cpus: int, gpus: float) -> None:
    """Refuses workers that this machine cannot hold. A user's cluster may still grow, so there it only says so."""
    if _workers_that_fit(cpus, gpus) >= workers:
        return
    request = f"{workers} × ({cpus} CPU, {gpus:g} GPU)"
    if is_embedded():
        raise UserError(f"this machine has no room for {request}; ask for fewer workers, CPUs or GPUs")
    note(f"Waiting for the cluster to have room for {request}.")


def _workers_that_fit(cpus: int, gpus: float) -> int:
    """The number of workers with these CPUs and GPUs that the cluster can hold."""
    total = 0
    for node in _nodes():
        workers = node.cpus // cpus
        if gpus:
            workers_per_gpu = int(1 / gpus + 1e-9)  # The margin keeps a rounding error from costing a worker.
            workers = min(workers, node.gpus * workers_per_gpu)
        total += workers
    return total


def _nodes() -> list[NodeSize]:
    """The size of each living node that takes work."""
    living = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    sizes = [NodeSize(int(resources.get("CPU", 0)), int(resources.get("GPU", 0))) for resources in living]
    return [size for size in sizes if size.cpus >= 1]
