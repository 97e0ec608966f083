"""Keeping a group of Ray Train workers at a training until it is finished, whichever of them are lost."""

import logging
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.train.v2.api.exceptions import ControllerError, TrainingFailedError
from ray.util.queue import Empty, Queue

from raymorph.errors import UserError, first_line
from raymorph.stages.cluster import cluster, on_node, this_node
from raymorph.stages.cluster.pool import Pool, gpus_for, training_pool
from raymorph.stages.progress import note, progress_bar
from raymorph.stages.train.worker import TrainingJob, work
from raymorph.training.losses import GROUP
from raymorph.training.vqgan_settings import Vqgan
from raymorph.training.wali_settings import Train

MOST_FRUITLESS = 4  # groups in a row that end before they pass a checkpoint
LOCK_CHECK_SECONDS = 30


def most_workers(settings: Train | Vqgan, faces: int) -> int:
    return min(settings.batch // GROUP, faces)


def fit(job: TrainingJob, check_lock: Callable[[], None]) -> None:
    """Each group is sized to the cluster as it then is, which Ray Train's own restarts would not be."""
    with cluster(), job.workspace.visibility_check() as check:
        logging.getLogger("ray.train").setLevel(logging.CRITICAL)
        resources = replace(job.settings, gpus_per_worker=gpus_for(job.settings))  # Lost GPUs are awaited.
        furthest, fruitless = 0, 0
        while True:
            pool = training_pool(resources, most_workers(job.settings, len(job.faces)))
            error, done = _run_group(job, pool, check, check_lock)
            if error is None:
                return
            if isinstance(error, ControllerError) and "Timeout" in type(error.controller_failure).__name__:
                continue  # The cluster had no room for this group.
            passed = done // job.settings.checkpoint_every
            furthest, fruitless = max(furthest, passed), 0 if passed > furthest else fruitless + 1
            cause = first_line(next(iter(getattr(error, "worker_failures", {}).values()), error))
            if fruitless >= MOST_FRUITLESS:
                raise UserError(
                    f"training failed {fruitless} times between two checkpoints ({cause}); "
                    "if memory is short, lower --batch, or if nodes are lost that often, --checkpoint-every"
                ) from error
            note(f"A training worker was lost ({cause}). Going on from the last checkpoint.")


def _run_group(
    job: TrainingJob, pool: Pool, check: Callable[[], None], check_lock: Callable[[], None]
) -> tuple[BaseException | None, int]:
    """What ended the group early, if anything, and the last step that it told of."""
    news = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": on_node(this_node())})
    resources = {"CPU": pool.cpus} | ({"GPU": pool.gpus} if pool.gpus else {})
    # One worker needs no process group. NCCL cannot have two workers on one GPU.
    backend = TorchConfig(backend="nccl" if pool.gpus == 1 else "gloo")
    kind = DataParallelTrainer if pool.size == 1 else partial(TorchTrainer, torch_config=backend)
    with tempfile.TemporaryDirectory(prefix="raymorph-", ignore_cleanup_errors=True) as scratch:
        failures = FailureConfig(max_failures=0, controller_failure_limit=0, max_preemption_failures=0)
        trainer = kind(
            partial(work, job, pool, check, news.put),
            scaling_config=ScalingConfig(num_workers=pool.size, use_gpu=pool.gpus > 0, resources_per_worker=resources),
            run_config=RunConfig(name=job.settings.name, storage_path=scratch, failure_config=failures),
        )
        ended, failure = threading.Event(), None
        # Ray Train would take over Ctrl-C and exit with status 0. It still gets this thread: another that waited in it
        # could not be stopped, and would crash the process when Ray shuts down.
        with ThreadPoolExecutor(1) as thread, patch.object(trainer, "_register_sigint_handler"):
            done = thread.submit(_follow, news, ended, job.steps, check_lock)
            try:
                trainer.fit()
            except (TrainingFailedError, ray.exceptions.RayError) as error:
                failure = error
            finally:
                ended.set()
    return failure, done.result()


def _follow(news: Queue, ended: threading.Event, steps: int, check_lock: Callable[[], None]) -> int:
    """Shows the workers' progress, and raises their complaint if they had one. They cannot go on once it has ended."""
    bar, problem, done, checked = None, None, 0, time.monotonic()
    try:
        while not (ended.is_set() and news.empty()):
            if time.monotonic() > checked + LOCK_CHECK_SECONDS:
                check_lock()
                checked = time.monotonic()
            with suppress(Empty):
                message = news.get(timeout=0.5)
                if isinstance(message, UserError):
                    problem = problem or message
                    continue
                done, losses = message
                if bar is None:  # Fine-tuning is slower than the steps before it.
                    bar = progress_bar("Training", steps, "step", done, smoothing=0.1)
                bar.set_postfix({name: losses[name] for name in ("critic", "pixel", "fr") if name in losses}, False)
                bar.update(done - bar.n)
    finally:
        if bar is not None:
            bar.close()
        news.shutdown(force=True)
    if problem:
        raise problem
    return done
