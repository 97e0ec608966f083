"""The training loop, as the Ray Train worker runs it."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import ray.train
import torch
from torch.utils.tensorboard import SummaryWriter

from raymorph import png
from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.generators.snapshot import snapshot_bytes
from raymorph.hardware import best_device, tune_process
from raymorph.recognition.catalog import Installed, load_weighted
from raymorph.settings import Train
from raymorph.stages.shards import chunks
from raymorph.training.batches import Batches
from raymorph.training.checkpoint import checkpoint_bytes, restore
from raymorph.training.samples import sample_grid
from raymorph.training.trainer import Trainer
from raymorph.views import GENERATOR_VIEWS, MASTER, cut
from raymorph.workspace import files
from raymorph.workspace.models import MODEL_FILE
from raymorph.workspace.workspace import Workspace

CHECKPOINT_FILE = "checkpoint.safetensors"
CURVE_EVERY = 10  # steps

Tell = Callable[[tuple[int, dict[str, float]] | str], None]
"""Takes the steps done with the latest losses, or a complaint."""


@dataclass(frozen=True)
class Job:
    workspace: Workspace
    folder: Path
    settings: Train
    systems: list[tuple[Installed, float]]
    faces: list[Face]
    members: np.ndarray
    steps: int
    record: dict[str, Any]


def work(job: Job, threads: int, tell: Tell) -> None:
    tune_process()
    torch.set_num_threads(threads)
    try:
        _train(job, tell)
    except (UserError, OSError) as error:
        tell(str(error))


def _train(job: Job, tell: Tell) -> None:
    settings, device, checkpoint = job.settings, best_device(), job.folder / CHECKPOINT_FILE
    trainer = Trainer(settings, load_weighted(job.systems), job.steps, device)
    start = restore(trainer, checkpoint) if checkpoint.exists() else 0
    batches = Batches(_views(job, job.faces), job.members, settings, device)
    watched = [face for face in job.workspace.faces() if face.split == "validation"] or job.faces
    shown = torch.tensor(_views(job, watched[:: max(1, len(watched) // 8)][:8]), device=device) / 255

    told = 0.0
    with SummaryWriter(str(job.folder / "tensorboard"), purge_step=start + 1, flush_secs=10) as curves:
        for done in range(start + 1, job.steps + 1):
            losses = trainer.step(done - 1, batches)
            saving = done % settings.checkpoint_every == 0 or done == job.steps
            if saving or done % CURVE_EVERY == 0:
                for name, value in losses.items():
                    curves.add_scalar(f"loss/{name}", value, done)
            if saving:
                files.replace(checkpoint, checkpoint_bytes(trainer, done))
                grid = sample_grid(trainer, shown)
                curves.add_image("samples", grid, done)
                files.replace(job.folder / "samples.png", png.encode_morph(grid))
                ray.train.report({"step": done, **losses})
            if saving or time.monotonic() > told + 1:
                tell((done, losses))
                told = time.monotonic()
    model = snapshot_bytes(trainer.encoder, trainer.decoder, trainer.shape, trainer.view, job.record)
    files.put_once(job.folder / MODEL_FILE, model)


def _views(job: Job, faces: Sequence[Face]) -> np.ndarray:
    """The generator's view of each face in 8 bits, in a temporary file so that they need not fit in memory."""
    size, view = job.settings.size, GENERATOR_VIEWS[job.settings.view]
    with tempfile.TemporaryFile() as file:
        views = np.memmap(file, np.uint8, "w+", shape=(len(faces), 3, size, size))
    for rows in chunks(sorted(range(len(faces)), key=lambda row: faces[row].part), 64):
        masters = png.decode(job.workspace.images([faces[row] for row in rows]))
        views[list(rows)] = png.to_bytes(cut(masters, MASTER, view, size)).numpy()
    return views
