"""Running a worker over shards on a pool of Ray Data actors. Workers store their own results, each shard once."""

import logging
import math
import pickle
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import ray
import ray.data
import torch

from raymorph.errors import UserError
from raymorph.hardware import tune_process
from raymorph.stages.cluster import capacity, cluster
from raymorph.stages.progress import progress_bar

MOST_CPU_ACTORS = 16  # Each holds its own PyTorch; further cores become threads.

T = TypeVar("T")


class Shard(Protocol):
    def __len__(self) -> int:
        """Its amount of work, for the progress bar."""


def chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def pool_size() -> int:
    cpus, gpus = capacity()
    return min(gpus or MOST_CPU_ACTORS, cpus)


def shard_size(count: int, most: int, multiple: int = 1) -> int:
    """The size, up to about `most`, that shares `count` items evenly among the pool."""
    rounds = math.ceil(count / (most * pool_size()))
    return multiple * math.ceil(count / (rounds * pool_size() * multiple))


class _Actor:
    def __init__(self, recipe: ray.ObjectRef, threads: int) -> None:
        tune_process()
        torch.set_num_threads(threads)
        self.make: Callable[[], Callable[[Any], None]] = ray.get(recipe)
        self.work: Callable[[Any], None] | None = None

    def __call__(self, batch: dict[str, Any]) -> dict[str, list]:
        shard = pickle.loads(batch["shard"][0])
        try:
            self.work = self.work or self.make()
            self.work(shard)
        except (UserError, OSError) as error:  # As a value it reaches the driver without Ray's tracebacks.
            return {"done": [0], "error": [str(error)]}
        return {"done": [len(shard)], "error": [""]}


def run_shards(
    make_worker: Callable[[], Callable[[Any], None]], shards: Sequence[Shard], label: str, unit: str, gpu: bool = True
) -> None:
    """Each actor makes one worker and calls it with shard after shard."""
    if not shards:
        return
    with cluster(), progress_bar(label, sum(map(len, shards)), unit) as bar, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`ray_remote_args`")  # max_restarts has no named parameter yet.
        cpus, gpus = capacity()
        actors = min(len(shards), pool_size() if gpu else min(cpus, MOST_CPU_ACTORS))
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        # One block a shard, as Ray sizes blocks by bytes, not work. Reading and writing as steps of their own
        # would wait for ever for a CPU that the actors hold.
        todo = ray.data.from_items(
            [{"shard": pickle.dumps(shard)} for shard in shards], override_num_blocks=len(shards)
        )
        results = todo.map_batches(
            _Actor,
            fn_constructor_args=(ray.put(make_worker), cpus // actors),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=1),
            num_cpus=1,
            num_gpus=int(gpu and gpus > 0),
            max_restarts=0,  # The default is no limit, so a row that kills its actor would loop for ever.
        )
        try:
            for result in results.iter_batches(batch_size=None, prefetch_batches=0):
                for error in filter(None, result["error"]):
                    raise UserError(error)
                bar.update(int(result["done"].sum()))
        except ray.exceptions.RayActorError:
            raise UserError(
                f"{label}: a worker died, perhaps for lack of memory; finished shards are kept, "
                "so run the command again"
            ) from None
