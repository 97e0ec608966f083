"""Running a worker over shards on a pool of Ray Data actors that follows the cluster's size.

A shard may be begun more than once, so workers store their own results, and only in ways that bear repeating.
"""

import logging
import math
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import Any, TypeVar

import ray
import ray.data

from raymorph.errors import UserError, explain
from raymorph.settings import Resources
from raymorph.stages.cluster import cluster, on_node, this_node
from raymorph.stages.cluster.attempts import MOST_DEATHS, NO_ITEM, Attempt, Ledger
from raymorph.stages.cluster.pool import Pool, actor_pool
from raymorph.stages.progress import progress_bar, stderr_muted
from raymorph.workspace.workspace import Workspace

T = TypeVar("T")
MakeWorker = Callable[[], Callable[[Any, Attempt], T]]


def chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def shard_size(count: int, resources: Resources, most: int, multiple: int = 1) -> int:
    """The size, up to about `most`, that shares `count` items evenly among the pool."""
    with cluster():
        workers = actor_pool(resources).size
    rounds = math.ceil(count / (most * workers))
    return multiple * math.ceil(count / (rounds * workers * multiple))


class _Actor:
    def __init__(self, recipe: ray.ObjectRef, pool: Pool, ledger: Any, check: Callable[[], None]) -> None:
        pool.set_up_worker()
        self.recipe, self.ledger, self.check = recipe, ledger, check
        self.work: Callable[[Any, Attempt], object] | None = None

    def __call__(self, batch: dict[str, Any]) -> dict[str, list]:
        number, result, problem = int(batch["number"][0]), None, ""
        deaths = ray.get(self.ledger.begin.remote(number))
        try:
            if deaths[NO_ITEM] >= MOST_DEATHS:
                raise UserError(
                    f"a worker died {MOST_DEATHS} times on one shard, perhaps for lack of memory; "
                    "finished shards are kept, so run the command again with fewer --workers"
                )
            if self.work is None:
                self.check()
                self.work = ray.get(self.recipe)()
            attempt = Attempt(deaths, lambda items: ray.get(self.ledger.hold.remote(number, items)))
            result = self.work(pickle.loads(batch["shard"][0]), attempt)
        except (UserError, OSError) as error:  # As a value it reaches the driver without Ray's tracebacks.
            problem = explain(error)
        self.ledger.end.remote(number)
        return {"number": [number], "result": [pickle.dumps(result)], "problem": [problem]}


@contextmanager
def _ledger() -> Iterator[Any]:
    lasting = {"max_restarts": -1, "max_task_retries": -1}
    kind = ray.remote(Ledger).options(num_cpus=0, scheduling_strategy=on_node(this_node()), **lasting)
    # Ray's core prints a needless error for the first actor of a process that may restart and is given an object
    # reference, as Ray Data's all are. This one goes first, unheard.
    with stderr_muted():
        ledger = kind.remote(ray.put({}))
    try:
        yield ledger
    finally:
        ray.kill(ledger)


def run_shards(
    workspace: Workspace,
    make_worker: MakeWorker[T],
    shards: Sequence[Sized],
    resources: Resources,
    label: str,
    unit: str,
    done: int = 0,
) -> list[T]:
    """Each actor makes one worker and calls it with shard after shard. Returns what the calls did, in any order.

    A shard's length is its amount of work, and `done` is the amount that earlier commands finished.
    """
    if not shards:
        return []
    results = []
    with (
        cluster(),
        workspace.visibility_check() as check,
        _ledger() as ledger,
        progress_bar(label, done + sum(map(len, shards)), unit, done) as bar,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "`ray_remote_args`")
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        pool = actor_pool(resources, len(shards))
        # One block a shard, as Ray sizes blocks by bytes, not work. Reading and writing as steps of their own
        # would wait for ever for a CPU that the actors hold.
        rows = [{"number": number, "shard": pickle.dumps(shard)} for number, shard in enumerate(shards)]
        todo = ray.data.from_items(rows, override_num_blocks=len(shards))
        todo.context.enable_progress_bars = todo.context.print_on_execution_start = False
        todo.context.execution_no_progress_timeout_s = -1  # Spot nodes can stay away for longer than its half hour.
        # By default Ray adds an actor only when shards queue at the others, which here they never do.
        todo.context.autoscaling_config.actor_pool_util_upscaling_threshold = 0.8
        todo.context.autoscaling_config.actor_pool_max_upscaling_delta = None
        most = min(resources.workers or len(shards), len(shards))
        finished = todo.map_batches(
            _Actor,
            fn_constructor_args=(ray.put(make_worker), pool, ledger, check),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(
                min_size=1, initial_size=pool.size, max_size=most, max_tasks_in_flight_per_actor=1
            ),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
        )
        for batch in finished.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for row in batch.to_pylist():
                if row["problem"]:
                    raise UserError(row["problem"])
                results.append(pickle.loads(row["result"]))
                bar.update(len(shards[row["number"]]))
    return results
