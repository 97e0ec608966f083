"""Keeping a group of Ray Train workers at a training until it is finished, whichever of them are lost."""

import logging
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Empty, Queue

from raymorph.errors import UserError, first_line
from raymorph.stages.cluster import cluster, on_node, ray_patches, this_node
from raymorph.stages.cluster.pool import Pool, gpus_for, training_pool
from raymorph.stages.progress import note, progress_bar
from raymorph.stages.train.job import TrainingJob
from raymorph.stages.train.worker import work
from raymorph.training.losses import GROUP_SIZE
from raymorph.training.settings import TrainingSettings

MAX_FAILURES_WITHOUT_PROGRESS = 4  # groups in a row that end before they pass a new checkpoint
LOCK_CHECK_SECONDS = 30
POLL_SECONDS = 0.5
SHOWN_LOSSES = ("critic", "pixel", "fr")


class _GroupOutcome(NamedTuple):
    """How one group of workers ended."""

    error: BaseException | None
    """What ended it early, if anything did."""
    last_step: int
    """The last step that it reported."""


def most_workers(settings: TrainingSettings, faces: int) -> int:
    """The most workers that can share a training. Each needs a face of its own, and `GROUP_SIZE` images of a batch."""
    return min(settings.batch // GROUP_SIZE, faces)


def fit(job: TrainingJob, check_lock: Callable[[], None]) -> None:
    """Trains to the job's last step, and starts a new group of workers whenever one fails.

    Each group is sized to the cluster as it then is, which Ray Train's own restarts would not be.
    """
    with cluster(), job.workspace.visibility_check() as check_visibility:
        logging.getLogger("ray.train").setLevel(logging.CRITICAL)
        # Settled once, so that a training that loses its GPUs waits for them and does not go on without.
        resources = replace(job.settings, gpus_per_worker=gpus_for(job.settings))
        furthest_checkpoint = 0
        failures_without_progress = 0
        while True:
            pool = training_pool(resources, most_workers(job.settings, len(job.faces)))
            error, last_step = _run_group(job, pool, check_visibility, check_lock)
            if error is None:
                return
            if ray_patches.is_start_timeout(error):
                continue

            checkpoint = last_step // job.settings.checkpoint_every
            if checkpoint > furthest_checkpoint:
                furthest_checkpoint = checkpoint
                failures_without_progress = 0
            else:
                failures_without_progress += 1
            if failures_without_progress >= MAX_FAILURES_WITHOUT_PROGRESS:
                raise UserError(
                    f"training failed {failures_without_progress} times between two checkpoints ({_cause(error)}); "
                    "if memory is short, lower --batch, or if nodes are lost that often, --checkpoint-every"
                ) from error
            note(f"A training worker was lost ({_cause(error)}). Going on from the last checkpoint.")


def _cause(error: BaseException) -> str:
    """One line on why a group failed: the first worker's error if there is one, or else the group's."""
    worker_errors = list(getattr(error, "worker_failures", {}).values())
    return first_line(worker_errors[0] if worker_errors else error)


def _run_group(
    job: TrainingJob, pool: Pool, check_visibility: Callable[[], None], check_lock: Callable[[], None]
) -> _GroupOutcome:
    """Runs one group of workers until it finishes or fails, and shows its progress meanwhile."""
    reports = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": on_node(this_node())})
    has_ended = threading.Event()
    failure = None
    with tempfile.TemporaryDirectory(prefix="raymorph-", ignore_cleanup_errors=True) as scratch:
        train_worker = partial(work, job, pool, check_visibility, reports.put)
        trainer = _ray_trainer(train_worker, pool, job.settings.name, scratch)
        # Ray Train gets this thread, and the progress bar another. A second thread that waited in Ray Train could not
        # be stopped, and would crash the process when Ray shuts down.
        with ThreadPoolExecutor(1) as thread, ray_patches.no_train_sigint_handler(trainer):
            last_step = thread.submit(_show_progress, reports, has_ended, job.steps, check_lock)
            try:
                trainer.fit()
            except (TrainingFailedError, ray.exceptions.RayError) as error:
                failure = error
            finally:
                has_ended.set()
    return _GroupOutcome(failure, last_step.result())


def _ray_trainer(train_worker: Callable[[], None], pool: Pool, name: str, scratch: str) -> Any:
    """A Ray Train trainer that calls `train_worker` on each worker of the pool, and never restarts one."""
    resources: dict[str, float] = {"CPU": pool.cpus}
    if pool.gpus:
        resources["GPU"] = pool.gpus
    scaling = ScalingConfig(num_workers=pool.size, use_gpu=pool.gpus > 0, resources_per_worker=resources)
    no_restarts = FailureConfig(max_failures=0, controller_failure_limit=0, max_preemption_failures=0)
    run_config = RunConfig(name=name, storage_path=scratch, failure_config=no_restarts)
    if pool.size == 1:
        return ray_patches.trainer_without_process_group(train_worker, scaling_config=scaling, run_config=run_config)
    backend = TorchConfig(backend="nccl" if pool.gpus == 1 else "gloo")  # NCCL cannot have two workers on one GPU.
    return TorchTrainer(train_worker, torch_config=backend, scaling_config=scaling, run_config=run_config)


def _show_progress(reports: Queue, has_ended: threading.Event, steps: int, check_lock: Callable[[], None]) -> int:
    """Shows the workers' progress, and returns their last step. If they reported an error, it raises the first.

    It closes the queue when it ends. That also stops the workers, as their next report fails.
    """
    bar = None
    errors = []
    step = 0
    try:
        for report in _incoming(reports, has_ended, check_lock):
            if isinstance(report, UserError):
                errors.append(report)
                continue
            step, losses = report
            if bar is None:
                # The rate is a recent one, as fine-tuning is slower than the steps before it.
                bar = progress_bar("Training", steps, "step", step, smoothing=0.1)
            bar.set_postfix({name: losses[name] for name in SHOWN_LOSSES if name in losses}, refresh=False)
            bar.update(step - bar.n)
    finally:
        if bar is not None:
            bar.close()
        reports.shutdown(force=True)
    if errors:
        raise errors[0]
    return step


def _incoming(reports: Queue, has_ended: threading.Event, check_lock: Callable[[], None]) -> Iterator[Any]:
    """Yields each report until the group has ended, and checks now and then that the training's lock is still held."""
    last_check = time.monotonic()
    while not (has_ended.is_set() and reports.empty()):
        if time.monotonic() > last_check + LOCK_CHECK_SECONDS:
            check_lock()
            last_check = time.monotonic()
        try:
            report = reports.get(timeout=POLL_SECONDS)
        except Empty:
            continue
        yield report
