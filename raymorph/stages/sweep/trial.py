"""One trial of a sweep: fine-tuning the shared checkpoint with its γ, and scoring it at each rung."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from ray import tune

from raymorph.compute.hardware import best_device
from raymorph.errors import UserError, explain
from raymorph.faces.detection import HogDetector
from raymorph.faces.labels import Face
from raymorph.metrics.objective import objective
from raymorph.recognition.catalog import InstalledSystem
from raymorph.stages.cluster.pool import Pool
from raymorph.stages.cluster.shards import chunks
from raymorph.stages.embeddings.reading import scorer
from raymorph.stages.train.worker import TrainingJob, TrainingLoop
from raymorph.storage import png
from raymorph.storage.paths import StoragePath
from raymorph.training.trainer import Diverged, Trainer
from raymorph.training.wali_settings import SWEPT, Train
from raymorph.views import MASTER, cut
from raymorph.workspace.models import CHECKPOINT_FILE
from raymorph.workspace.sweeps import Trial, stored_trials


@dataclass(frozen=True)
class Study:
    """What all trials share."""

    folder: StoragePath
    job: TrainingJob[Train]
    judge: InstalledSystem
    pairs: list[tuple[Face, Face]]

    def rungs(self) -> list[int]:
        return sorted({max(1, self.job.steps // share) for share in (4, 2, 1)})


class Judge:
    """Scores the even blends of encoded validation faces, with no optimisation."""

    def __init__(self, study: Study) -> None:
        self.system, self.detector = scorer(study.judge), HogDetector()
        places: dict[Face, int] = {}
        self.pairs = torch.tensor([[places.setdefault(face, len(places)) for face in pair] for pair in study.pairs])
        self.masters = chunks(study.job.workspace.images(list(places)), 16)
        self.embeddings = torch.cat([self.system(png.decode(some).to(best_device()), MASTER) for some in self.masters])

    @torch.no_grad()
    def __call__(self, trainer: Trainer) -> dict[str, float]:
        encoder, decoder, size = trainer.networks["encoder"], trainer.networks["decoder"], trainer.settings.size
        views = (cut(png.decode(some).to(best_device()), MASTER, trainer.view, size) for some in self.masters)
        latents, distances, confidences = torch.cat([encoder(some) for some in views]), [], []
        for pairs in self.pairs.split(16):
            morphs = png.to_bytes(decoder(latents[pairs].mean(1))) / 255
            distances.append((self.system(morphs, trainer.view)[:, None] - self.embeddings[pairs]).norm(dim=-1).cpu())
            confidences += [self.detector.confidence(png.picture(morph)) for morph in morphs]
        return objective(torch.cat(distances).numpy(), self.system.description.impostor_distance, np.array(confidences))


def run_trial(config: dict[str, Any], study: Study, pool: Pool, check: Callable[[], None]) -> None:
    pool.set_up_worker()
    values = config.get("fixed", config)
    gamma, seed = {name: float(values[name]) for name in SWEPT}, values.get("seed", study.job.settings.seed)
    try:
        check()
        trial = Trial(gamma, seed, values.get("purpose", "search"), time.time())
        trial = next((stored for stored in stored_trials(study.folder) if stored.name == trial.name), trial)
        if trial.status == "running":
            _fine_tune(trial, study)
        tune.report({"objective": trial.objective, "problem": ""})
    except (UserError, OSError) as error:
        tune.report({"objective": 0.0, "problem": explain(error, study.folder)})


def _fine_tune(trial: Trial, study: Study) -> None:
    trial.store(study.folder)
    settings = replace(study.job.settings, gamma=replace(study.job.settings.gamma, **trial.gamma), seed=trial.seed)
    folder = study.folder / "trials" / trial.name
    training, judge = TrainingLoop(replace(study.job, folder=folder, settings=settings)), Judge(study)
    for step in study.rungs()[len(trial.reports) :]:
        try:
            training.run(step, lambda _: None)
            trial.reports.append({"step": step} | judge(training.trainer))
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
