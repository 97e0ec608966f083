"""Running a worker over shards on a pool of Ray Data actors that follows the cluster's size.

A shard may be begun more than once, so workers store their own results, and only in ways that bear repeating.
"""

import logging
import math
import pickle
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import Any

import ray
import ray.data

from raymorph.errors import UserError, explain
from raymorph.settings import Resources
from raymorph.stages.cluster import cluster, on_node, ray_patches, this_node
from raymorph.stages.cluster.attempts import MAX_DEATHS, NO_ITEM, Attempt, Ledger
from raymorph.stages.cluster.pool import Pool, actor_pool
from raymorph.stages.progress import progress_bar
from raymorph.workspace.workspace import Workspace

type MakeWorker[T] = Callable[[], Callable[[Any, Attempt], T]]
"""Loads what the work needs, and returns the worker: a function of one shard and the attempt at it."""


def chunks[T](items: Sequence[T], size: int) -> list[Sequence[T]]:
    """The items in consecutive pieces of this size. The last piece may be shorter."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def shard_size(count: int, resources: Resources, most: int, multiple: int = 1) -> int:
    """The size, up to about `most`, that shares `count` items evenly among the pool."""
    with cluster():
        workers = actor_pool(resources).size
    shards_per_worker = math.ceil(count / (most * workers))
    return multiple * math.ceil(count / (shards_per_worker * workers * multiple))


def run_shards[T](
    workspace: Workspace,
    make_worker: MakeWorker[T],
    shards: Sequence[Sized],
    resources: Resources,
    label: str,
    unit: str,
    done: int = 0,
) -> list[T]:
    """Runs a worker on every shard, and returns the results in any order. Each actor makes its worker once.

    For the progress bar, a shard's length is its amount of work, and `done` is the amount that earlier commands did.
    """
    if not shards:
        return []
    results = []
    with (
        cluster(),
        workspace.visibility_check() as check_visibility,
        _ledger() as ledger,
        progress_bar(label, done + sum(map(len, shards)), unit, done) as bar,
    ):
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        pool = actor_pool(resources, len(shards))
        max_actors = min(resources.workers or len(shards), len(shards))
        # The actors are the only step. Reading and writing as steps of their own would wait for ever for a CPU that
        # the actors hold.
        outcomes = _dataset_of(shards).map_batches(
            _ShardActor,
            fn_constructor_args=(ray.put(make_worker), pool, ledger, check_visibility),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(
                min_size=1, initial_size=pool.size, max_size=max_actors, max_tasks_in_flight_per_actor=1
            ),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
        )
        for batch in outcomes.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for outcome in batch.to_pylist():
                if outcome["problem"]:
                    raise UserError(outcome["problem"])
                results.append(pickle.loads(outcome["result"]))
                bar.update(len(shards[outcome["number"]]))
    return results


def _dataset_of(shards: Sequence[Sized]) -> ray.data.Dataset:
    """The numbered shards, one in each block. Left to itself, Ray sizes blocks by their bytes and not their work."""
    rows = [{"number": number, "shard": pickle.dumps(shard)} for number, shard in enumerate(shards)]
    dataset = ray.data.from_items(rows, override_num_blocks=len(shards))
    ray_patches.hide_progress(dataset)
    ray_patches.wait_without_limit(dataset)
    ray_patches.grow_pool_when_busy(dataset)
    return dataset


@contextmanager
def _ledger() -> Iterator[Any]:
    """A `Ledger` as an actor on the driver's node, where it outlives every worker."""
    actor_class = ray.remote(Ledger).options(
        num_cpus=0, scheduling_strategy=on_node(this_node()), max_restarts=-1, max_task_retries=-1
    )
    ledger = ray_patches.start_quietly(actor_class, {})
    try:
        yield ledger
    finally:
        ray.kill(ledger)


class _ShardActor:
    """The Ray Data actor that holds one worker, and tells the ledger what that worker is doing."""

    def __init__(
        self, make_worker: ray.ObjectRef, pool: Pool, ledger: Any, check_visibility: Callable[[], None]
    ) -> None:
        pool.set_up_worker()
        self.make_worker = make_worker
        self.ledger = ledger
        self.check_visibility = check_visibility
        self.worker: Callable[[Any, Attempt], object] | None = None
        """Made at the first shard, so that a failure to make it is reported or counted like any other."""

    def __call__(self, batch: dict[str, Any]) -> dict[str, list]:
        number = int(batch["number"][0])
        result = None
        problem = ""
        try:
            result = self._run(number, batch["shard"][0])
        except (UserError, OSError) as error:  # As a value it reaches the driver without Ray's tracebacks.
            problem = explain(error)
        self.ledger.end.remote(number)
        return {"number": [number], "result": [pickle.dumps(result)], "problem": [problem]}

    def _run(self, number: int, pickled_shard: bytes) -> object:
        deaths = ray.get(self.ledger.begin.remote(number))
        if deaths[NO_ITEM] >= MAX_DEATHS:
            raise UserError(
                f"a worker died {MAX_DEATHS} times on one shard, perhaps for lack of memory; "
                "finished shards are kept, so run the command again with fewer --workers"
            )
        if self.worker is None:
            self.check_visibility()
            self.worker = ray.get(self.make_worker)()
        attempt = Attempt(deaths, lambda items: ray.get(self.ledger.hold.remote(number, items)))
        return self.worker(pickle.loads(pickled_shard), attempt)
