"""One trial of a sweep: fine-tuning the shared checkpoint with its γ, and scoring it at each rung."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from ray import tune
from torch import Tensor

from raymorph.compute.hardware import best_device
from raymorph.errors import UserError, explain
from raymorph.faces.detection import HogDetector
from raymorph.faces.labels import Face
from raymorph.metrics.objective import objective
from raymorph.recognition.installed import InstalledSystem
from raymorph.stages.cluster.pool import Pool
from raymorph.stages.cluster.shards import chunks
from raymorph.stages.embeddings.reading import load_for_scoring
from raymorph.stages.train.job import TrainingJob
from raymorph.stages.train.worker import TrainingLoop
from raymorph.storage import png
from raymorph.storage.paths import StoragePath
from raymorph.training.trainer import Diverged, Trainer
from raymorph.training.wali_settings import SWEPT, Train
from raymorph.views import MASTER, cut
from raymorph.workspace.models import CHECKPOINT_FILE
from raymorph.workspace.sweeps import Trial, stored_trials

_JUDGING_BATCH = 16


@dataclass(frozen=True)
class Study:
    """What all trials of a sweep share."""

    folder: StoragePath
    job: TrainingJob[Train]
    """The fine-tuning that each trial runs, with its own γ, seed and folder."""
    judge: InstalledSystem
    """The FR system that measures the objective."""
    pairs: list[tuple[Face, Face]]
    """The validation faces whose morphs are judged."""

    def rungs(self) -> list[int]:
        """The steps at which a trial is judged and may be stopped: a quarter of the way, half of it, and the end."""
        return sorted({max(1, self.job.steps // divisor) for divisor in (4, 2, 1)})


class Judge:
    """Measures the objective on morphs that decode the mean of two faces' latents, with no optimisation."""

    def __init__(self, study: Study) -> None:
        self.system = load_for_scoring(study.judge)
        self.detector = HogDetector()
        faces = list(dict.fromkeys(face for pair in study.pairs for face in pair))
        face_indices = {face: index for index, face in enumerate(faces)}
        self.pairs = torch.tensor([[face_indices[face_a], face_indices[face_b]] for face_a, face_b in study.pairs])
        self.png_batches = chunks(study.job.workspace.images(faces), _JUDGING_BATCH)
        self.source_embeddings = torch.cat([self.system(masters, MASTER) for masters in self._master_batches()])

    @torch.no_grad()
    def measure(self, trainer: Trainer) -> dict[str, float]:
        """The objective and its two factors, for the trainer's networks as they are now."""
        encoder = trainer.networks["encoder"]
        decoder = trainer.networks["decoder"]
        views = (cut(masters, MASTER, trainer.view, trainer.settings.size) for masters in self._master_batches())
        latents = torch.cat([encoder(batch) for batch in views])

        distances = []
        confidences = []
        for pairs in self.pairs.split(_JUDGING_BATCH):
            morphs = png.to_uint8(decoder(latents[pairs].mean(1))) / 255  # Rounded to 8 bits, as stored morphs are.
            morph_embeddings = self.system(morphs, trainer.view)
            offsets = morph_embeddings[:, None] - self.source_embeddings[pairs]
            distances.append(offsets.norm(dim=-1).cpu())
            confidences += [self.detector.confidence(png.to_pil(morph)) for morph in morphs]
        return objective(torch.cat(distances).numpy(), self.system.description.impostor_distance, np.array(confidences))

    def _master_batches(self) -> Iterator[Tensor]:
        for batch in self.png_batches:
            yield png.decode(batch).to(best_device())


def run_trial(config: dict[str, Any], study: Study, pool: Pool, check: Callable[[], None]) -> None:
    """Runs one trial in a Ray Tune worker, and reports its objective or the problem that stopped it.

    `config` has the γ that the search proposes. For a trial on a fresh seed, its entry "fixed" has the γ, the seed and
    the purpose instead. `check` raises if this worker cannot see the workspace.
    """
    pool.set_up_worker()
    values = config.get("fixed", config)
    new_trial = Trial(
        gamma={name: float(values[name]) for name in SWEPT},
        seed=values.get("seed", study.job.settings.seed),
        purpose=values.get("purpose", "search"),
        began=time.time(),
    )
    try:
        check()
        # An earlier worker may have begun or finished this very trial.
        trials_by_name = {trial.name: trial for trial in stored_trials(study.folder)}
        trial = trials_by_name.get(new_trial.name, new_trial)
        if trial.status == "running":
            _fine_tune(trial, study)
        tune.report({"objective": trial.objective, "problem": ""})
    except (UserError, OSError) as error:
        tune.report({"objective": 0.0, "problem": explain(error, study.folder)})


def _fine_tune(trial: Trial, study: Study) -> None:
    """Trains from rung to rung until the trial ends, and stores the trial after each."""
    trial.store(study.folder)
    gamma = replace(study.job.settings.gamma, **trial.gamma)
    settings = replace(study.job.settings, gamma=gamma, seed=trial.seed)
    folder = study.folder / "trials" / trial.name
    training = TrainingLoop(replace(study.job, folder=folder, settings=settings))
    judge = Judge(study)
    remaining_rungs = study.rungs()[len(trial.reports) :]
    for step in remaining_rungs:
        try:
            training.run(step, lambda _: None)
            trial.reports.append({"step": step} | judge.measure(training.trainer))
        except Diverged:
            trial.status = "diverged"
        else:
            if step == study.job.steps:
                trial.status = "finished"
            elif trial.purpose == "search" and trial.is_behind(stored_trials(study.folder)):
                trial.status = "stopped"
        trial.store(study.folder)
        if trial.status != "running":
            break
    (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
