"""The training loop, as a Ray Train worker or a sweep's trial runs it."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import ray.train
import torch
from torch.utils.tensorboard import SummaryWriter
from torchvision.utils import make_grid

from raymorph.compute.hardware import best_device
from raymorph.errors import UserError, explain
from raymorph.faces.labels import Face
from raymorph.recognition.catalog import InstalledSystem, load_weighted
from raymorph.stages.cluster.pool import Pool
from raymorph.stages.cluster.shards import chunks
from raymorph.storage import files, png
from raymorph.storage.contents import FileContents
from raymorph.storage.paths import StoragePath, map_in_threads
from raymorph.training.checkpoint import checkpoint_bytes, restore
from raymorph.training.replicas import ALONE, Replicas
from raymorph.training.stream import BLOCK, Stream, epoch_members, owners
from raymorph.training.trainer import Trainer
from raymorph.training.vqgan_settings import Vqgan
from raymorph.training.vqgan_trainer import VqganTrainer
from raymorph.training.wali_settings import Train
from raymorph.training.wali_trainer import WaliTrainer
from raymorph.views import GENERATOR_VIEWS, MASTER, cut
from raymorph.workspace.models import CHECKPOINT_FILE, MODEL_FILE
from raymorph.workspace.workspace import Workspace

S = TypeVar("S", Train, Vqgan)

CURVE_EVERY = 10  # steps
WINDOW_BYTES = 1 << 29

Tell = Callable[[tuple[int, dict[str, float]] | UserError], None]
"""Takes the steps done with the latest losses, or a complaint."""


@dataclass(frozen=True)
class TrainingJob(Generic[S]):
    workspace: Workspace
    folder: StoragePath
    settings: S
    systems: list[tuple[InstalledSystem, float]]
    faces: list[Face]
    shown: list[Face]
    """Those of the sample grid."""
    steps: int
    record: dict[str, Any]
    base: StoragePath | None = None
    """Another training's checkpoint to start from."""


def work(job: TrainingJob, pool: Pool, check: Callable[[], None], tell: Tell) -> None:
    pool.set_up_worker()
    context = ray.train.get_context()
    replicas = Replicas(context.get_world_rank(), context.get_world_size())
    if pool.gpus and replicas.count > 1:  # Ray Train shows each worker all the GPUs of its node's workers.
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())
    try:
        check()
        training = TrainingLoop(job, replicas)
        training.run(job.steps, tell if replicas.rank == 0 else lambda _: None)
        if replicas.rank == 0:
            files.put_once(job.folder / MODEL_FILE, training.trainer.snapshot(job.record))
    except (UserError, OSError) as error:
        tell(UserError(explain(error, job.folder)))
        raise  # The other workers must not wait for this one.


class TrainingLoop:
    """It goes on from the job's checkpoint. Only the first worker reads and writes that."""

    def __init__(self, job: TrainingJob, replicas: Replicas = ALONE) -> None:
        self.job, self.replicas, settings, device = job, replicas, job.settings, best_device()
        self.trainer: Trainer = (
            VqganTrainer(settings, job.steps, device, replicas)
            if isinstance(settings, Vqgan)
            else WaliTrainer(settings, load_weighted(job.systems), job.steps, device, replicas)
        )
        self.checkpoint, self.done = job.folder / CHECKPOINT_FILE, 0
        resuming = replicas.rank == 0 and self.checkpoint.is_file()
        if stored := replicas.firsts(FileContents.read(self.checkpoint) if resuming else None):
            self.done = restore(self.trainer, stored)
        elif job.base:
            restore(self.trainer, FileContents.read(job.base))
        replicas.agree(self.trainer.networks)

        collections, parts = [face.collection for face in job.faces], [face.part for face in job.faces]
        members = epoch_members(collections, settings.balance)
        own = members[owners(collections, parts, replicas.count)[members] == replicas.rank]
        window = WINDOW_BYTES // (3 * settings.size**2)
        stream = Stream(
            lambda rows: views(job.workspace, settings, [job.faces[row] for row in rows]),
            own,
            parts,
            window,
            settings.seed,
        )
        self.batches = self.trainer.batches(stream)
        self.shown = torch.tensor(views(job.workspace, settings, job.shown), device=device) / 255

    def run(self, until: int, tell: Tell) -> None:
        """Trains up to a step, and saves there too."""
        every, told = self.job.settings.checkpoint_every, 0.0
        while self.done < until:
            with ExitStack() as stack:
                curves = None
                if self.replicas.rank == 0:
                    folder = stack.enter_context(files.local_folder(self.job.folder / "tensorboard"))
                    curves = stack.enter_context(SummaryWriter(str(folder), purge_step=self.done + 1, flush_secs=10))
                last = min(until, (self.done // every + 1) * every)
                while self.done < last:
                    losses = self.trainer.step(self.done, self.batches)
                    self.done += 1
                    if curves and (self.done % CURVE_EVERY == 0 or self.done == last):
                        for name, value in losses.items():
                            curves.add_scalar(f"loss/{name}", value, self.done)
                    if self.done == last or time.monotonic() > told + 1:
                        tell((self.done, losses))
                        told = time.monotonic()
                self.replicas.agree(self.trainer.networks)
                if curves:
                    self._save(curves)

    def _save(self, curves: SummaryWriter) -> None:
        files.replace(self.checkpoint, checkpoint_bytes(self.trainer, self.done))
        with torch.no_grad():
            grid = make_grid(torch.cat([self.shown, self.trainer.samples(self.shown)]), len(self.shown)).clamp(0, 1)
        curves.add_image("samples", grid, self.done)
        files.replace(self.job.folder / "samples.png", png.encode_morph(grid))


def views(workspace: Workspace, settings: Train | Vqgan, faces: Sequence[Face]) -> np.ndarray:
    """The generator's view of each face, in 8 bits."""
    size, view = settings.size, GENERATOR_VIEWS[settings.view]
    pixels = np.empty((len(faces), 3, size, size), np.uint8)
    blocks = chunks(sorted(range(len(faces)), key=lambda row: faces[row].part), BLOCK)

    def read(rows: Sequence[int]) -> list[np.ndarray]:
        return [np.asarray(png.open_png(data)) for data in workspace.images([faces[row] for row in rows])]

    for rows, masters in zip(blocks, map_in_threads(read, blocks), strict=True):
        pixels[list(rows)] = png.to_bytes(cut(png.from_pixels(masters), MASTER, view, size)).numpy()
    return pixels
