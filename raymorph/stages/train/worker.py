"""The training loop, as a Ray Train worker or a sweep's trial runs it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import ray.train
import torch
from torch.utils.tensorboard import SummaryWriter
from torchvision.utils import make_grid

from raymorph.compute.hardware import best_device
from raymorph.errors import UserError, explain
from raymorph.families import training_of
from raymorph.recognition.catalog import load_weighted
from raymorph.stages.cluster.pool import Pool
from raymorph.stages.train.job import TrainingJob, read_images
from raymorph.storage import files, png
from raymorph.storage.contents import FileContents
from raymorph.training.checkpoint import checkpoint_bytes, restore
from raymorph.training.replicas import ALONE, Replicas
from raymorph.training.stream import Stream, assign_to_workers, epoch_members
from raymorph.workspace.models import CHECKPOINT_FILE, MODEL_FILE

STEPS_BETWEEN_CURVE_POINTS = 10
SECONDS_BETWEEN_REPORTS = 1
WINDOW_BYTES = 1 << 29
"""The size of the images that a worker holds in memory at a time. As much again is read ahead."""

Report = Callable[[tuple[int, dict[str, float]] | UserError], None]
"""Tells the driver the steps done with the latest losses, or an error for the user."""


def work(job: TrainingJob, pool: Pool, check_visible: Callable[[], None], report: Report) -> None:
    """What each Ray Train worker runs. The first worker stores the finished model."""
    pool.set_up_worker()
    context = ray.train.get_context()
    replicas = Replicas(context.get_world_rank(), context.get_world_size())
    if pool.gpus and replicas.count > 1:  # Ray Train shows each worker all the GPUs of its node's workers.
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())
    is_first = replicas.rank == 0
    try:
        check_visible()
        loop = TrainingLoop(job, replicas)
        loop.run(job.steps, report if is_first else lambda _: None)
        if is_first:
            files.put_once(job.folder / MODEL_FILE, loop.trainer.snapshot(job.record))
    except (UserError, OSError) as error:
        report(UserError(explain(error, job.folder)))
        raise  # The other workers must not wait for this one.


class TrainingLoop:
    """One worker's part of a training. It goes on from the checkpoint, which only the first worker reads and writes."""

    def __init__(self, job: TrainingJob, replicas: Replicas = ALONE) -> None:
        self.job = job
        self.replicas = replicas
        device = best_device()
        _, training = training_of(job.settings)
        self.trainer = training.trainer(job.settings, load_weighted(job.systems), job.steps, device, replicas)
        self.checkpoint = job.folder / CHECKPOINT_FILE
        self.steps_done = self._resume()
        self.batches = self.trainer.batches(self._stream())
        self.shown = torch.tensor(read_images(job.workspace, job.settings, job.shown), device=device) / 255
        self.last_report = 0.0

    def _resume(self) -> int:
        """Restores the job's checkpoint, or else its base, and returns the number of steps done."""
        reads_checkpoint = self.replicas.rank == 0 and self.checkpoint.is_file()
        checkpoint = self.replicas.broadcast(FileContents.read(self.checkpoint) if reads_checkpoint else None)
        steps_done = 0
        if checkpoint:
            steps_done = restore(self.trainer, checkpoint)
        elif self.job.base:
            restore(self.trainer, FileContents.read(self.job.base))
        self.replicas.broadcast_weights(self.trainer.networks)
        return steps_done

    def _stream(self) -> Stream:
        """This worker's share of the faces."""
        job = self.job
        collections = [face.collection for face in job.faces]
        parts = [face.part for face in job.faces]
        members = epoch_members(collections, job.settings.balance)
        is_this_workers = assign_to_workers(collections, parts, self.replicas.count)[members] == self.replicas.rank
        window = WINDOW_BYTES // (3 * job.settings.size**2)

        def load(rows: np.ndarray) -> np.ndarray:
            return read_images(job.workspace, job.settings, [job.faces[row] for row in rows])

        return Stream(load, members[is_this_workers], parts, window, job.settings.seed)

    def run(self, until: int, report: Report) -> None:
        """Trains up to a step. It saves every `checkpoint_every` steps, and at the end."""
        interval = self.job.settings.checkpoint_every
        while self.steps_done < until:
            next_save = min(until, (self.steps_done // interval + 1) * interval)
            with self._curves() as curves:
                self._train_until(next_save, curves, report)
                self.replicas.broadcast_weights(self.trainer.networks)
                if curves:
                    self._save(curves)

    @contextmanager
    def _curves(self) -> Iterator[SummaryWriter | None]:
        """TensorBoard's writer for the steps up to the next checkpoint. Only the first worker has one."""
        if self.replicas.rank != 0:
            yield None
            return
        with (
            files.local_folder(self.job.folder / "tensorboard") as folder,
            SummaryWriter(str(folder), purge_step=self.steps_done + 1, flush_secs=10) as curves,
        ):
            yield curves

    def _train_until(self, last_step: int, curves: SummaryWriter | None, report: Report) -> None:
        while self.steps_done < last_step:
            losses = self.trainer.step(self.steps_done, self.batches)
            self.steps_done += 1
            is_last = self.steps_done == last_step
            if curves and (is_last or self.steps_done % STEPS_BETWEEN_CURVE_POINTS == 0):
                for name, value in losses.items():
                    curves.add_scalar(f"loss/{name}", value, self.steps_done)
            if is_last or time.monotonic() > self.last_report + SECONDS_BETWEEN_REPORTS:
                report((self.steps_done, losses))
                self.last_report = time.monotonic()

    def _save(self, curves: SummaryWriter) -> None:
        """Stores the checkpoint and the grid of samples."""
        files.replace(self.checkpoint, checkpoint_bytes(self.trainer, self.steps_done))
        with torch.no_grad():
            pictures = torch.cat([self.shown, self.trainer.samples(self.shown)])
        grid = make_grid(pictures, len(self.shown)).clamp(0, 1)
        curves.add_image("samples", grid, self.steps_done)
        files.replace(self.job.folder / "samples.png", png.encode_morph(grid))
