"""generate --dry-run: the time and storage that the missing morphs will take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from raymorph.compute.hardware import best_device, now
from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.morphing.settings import Generate
from raymorph.stages.cluster import cluster
from raymorph.stages.cluster.attempts import Attempt, Batcher, Failed
from raymorph.stages.cluster.pool import actor_pool
from raymorph.stages.cluster.shards import run_shards
from raymorph.stages.generate.naming import latents_key
from raymorph.stages.generate.setup import MethodSetup
from raymorph.stages.progress import counted, format_duration
from raymorph.storage import png
from raymorph.workspace.backlog import faces_of, missing_pairs
from raymorph.workspace.pair_sets import Segment
from raymorph.workspace.runs import Run

LABEL_BYTES = 250  # What a morph's labels add to its picture.
SAMPLE_FACES = 16


@dataclass(frozen=True)
class Costs:
    """The time and storage of one face in phase 1, and of one morph in phase 2."""

    face_seconds: float
    face_bytes: int
    morph_seconds: float
    morph_bytes: float


class TimingWorker:
    """Makes one batch of each phase, and stores nothing."""

    def __init__(self, setup: MethodSetup) -> None:
        self.workspace = setup.workspace
        self.morpher = setup.tested_morpher()
        self.batcher = Batcher(setup.batch_here())

    def __call__(self, faces: Sequence[Face], attempt: Attempt) -> Costs | Failed:
        images = self.workspace.images(faces)

        def time_batch(indices: list[int]) -> list[Costs]:
            masters = png.decode(images[index % len(images)] for index in indices)
            return [self._costs(masters.to(best_device()))] * len(indices)

        return self.batcher.run(self.batcher.size, attempt, time_batch)[0]

    def _costs(self, masters: torch.Tensor) -> Costs:
        count = len(masters)
        self.morpher.warm_up(masters)
        start = now(masters.device)
        faces = self.morpher.invert_with_photos(masters)
        end_of_phase_1 = now(masters.device)
        morphs = self.morpher.morph(faces, faces[torch.arange(count).roll(1)]).cpu()
        png_bytes = sum(len(png.encode_morph(morph)) for morph in morphs)
        end = now(masters.device)
        return Costs(
            face_seconds=(end_of_phase_1 - start) / count,
            face_bytes=sum(vectors[0].nbytes for vectors in (faces.latents, *faces.embeddings)),
            morph_seconds=(end - end_of_phase_1) / count,
            morph_bytes=png_bytes / count,
        )


def estimate(setup: MethodSetup, run: Run, segments: Sequence[Segment], settings: Generate) -> str:
    """A sentence on what the run still lacks, and what making it will take."""
    workspace = setup.workspace
    missing = missing_pairs(workspace, run, segments, settings.retry_failures)
    if not missing:
        return f"The run {run.name} lacks nothing."
    morph_count = sum(missing.values())
    faces = faces_of(workspace, (segments[index] for index in missing))
    face_count = len(workspace.lacking("latents", latents_key(run), faces))
    with cluster():
        pool = actor_pool(settings)
        resources = replace(settings, cpus_per_worker=pool.cpus)  # A lone worker would otherwise get every core.
        shards = [faces[:SAMPLE_FACES]]
        (costs,) = run_shards(workspace, partial(TimingWorker, setup), shards, resources, "Timing a batch", "face")
    if isinstance(costs, Failed):
        raise UserError(f"the trial batch failed ({costs.reason}); check the model and the weights")
    seconds = (face_count * costs.face_seconds + morph_count * costs.morph_seconds) / pool.size
    stored_bytes = face_count * costs.face_bytes + morph_count * (costs.morph_bytes + LABEL_BYTES)
    return (
        f"The run {run.name} lacks {counted(morph_count, 'morph')} and phase 1 of {counted(face_count, 'face')}: about "
        f"{format_duration(seconds)} on {counted(pool.size, 'worker')} ({pool.size / costs.morph_seconds:,.1f} morphs "
        f"a second) and {stored_bytes / 1e6:,.1f} MB."
    )
