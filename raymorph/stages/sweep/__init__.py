"""sweep: the loss weights γ1–γ5 that fine-tune one shared checkpoint best, judged on validation subjects."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import yaml

from raymorph.errors import UserError, suggest
from raymorph.faces.labels import Face
from raymorph.faces.pairing import random_pairs
from raymorph.recognition.catalog import InstalledSystem, find_system, find_weighted, installed_names
from raymorph.report.sweep_plots import sweep_plots
from raymorph.settings import Sweep
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.progress import Outcome, counted, note
from raymorph.stages.sweep.trial import Study
from raymorph.stages.sweep.tuning import ONES, compare, search
from raymorph.stages.train import train_in
from raymorph.stages.train.worker import TrainingJob
from raymorph.storage import files
from raymorph.storage.paths import Location, StoragePath
from raymorph.training.stream import epoch_members
from raymorph.training.wali_settings import Train
from raymorph.validation import check_settings, first_difference, plain_name
from raymorph.workspace import inventory
from raymorph.workspace.models import CHECKPOINT_FILE, TRAINING_FILE, finished_models
from raymorph.workspace.records import read_record
from raymorph.workspace.sweeps import stored_trials, trials_table
from raymorph.workspace.upgrade import upgrade
from raymorph.workspace.workspace import Workspace

SHAPE = ("size", "view", "latent", "grid", "blocks", "widths", "critic_width", "optimiser")  # what a checkpoint fixes


def sweep(location: Location, settings: Sweep | None = None, train: Train | None = None) -> Outcome:
    """`train` is the training whose γ is sought. Run again, a sweep goes on from its stored trials."""
    workspace = Workspace.open(location)
    preset = workspace.settings
    settings, train = check_settings(settings or preset.sweep), check_settings(train or preset.train)
    folder = workspace.root / "sweeps" / plain_name(settings.name, "sweep")
    with workspace.exclusive(f'sweeping "{settings.name}"'), shared_cluster(), _in_inventory(workspace, settings):
        study = _study(workspace, folder, settings, train)
        searched = search(study, settings)
        winner = max(searched, key=lambda trial: (trial.status == "finished", trial.objective))
        sound = winner.status == "finished" and winner.objective > 0
        fresh = compare(study, settings, winner) if sound else []
        trials = stored_trials(folder)
        files.replace(folder / "trials.parquet", trials_table(trials, study.job.record))
        files.replace(folder / "plots.png", sweep_plots(searched, fresh, study.judge.name))
        if not sound:
            raise UserError(
                f"no trial made faces that resemble their sources (see {folder}/trials.parquet); "
                "sweep under another --name with more --train.steps"
            )
        best = {"train": {"gamma": asdict(replace(train.gamma, **winner.gamma))}}
        files.replace(folder / "best.yaml", yaml.safe_dump(best, sort_keys=False).encode())

    verdict = ""
    if fresh:
        ours, ones = (statistics.mean(t.objective for t in fresh if t.purpose == kind) for kind in ("winner", "ones"))
        beats = "beats" if ours > ones else "does NOT beat"
        verdict = f" On {counted(settings.fresh_seeds, 'fresh seed')} it {beats} γ = 1: {ours:.4f} against {ones:.4f}."
    where = f"{location}/sweeps/{settings.name}"
    return Outcome(
        f"The best of {counted(len(searched), 'trial')} scores {winner.objective:.4f} on {study.judge.name} with "
        f"{', '.join(f'{name} {value:.2g}' for name, value in winner.gamma.items())}.{verdict} "
        f"The table and plots are in {where}.",
        f"raymorph train {location} --name tuned --config {where}/best.yaml",
    )


@contextmanager
def _in_inventory(workspace: Workspace, settings: Sweep) -> Iterator[None]:
    """Lists a sweep's files when it ends. One that is refused, or finds no winner, has files worth keeping too."""
    prefix = f"sweeps/{settings.name}/"
    upgrade(workspace)
    inventory.require_intact(workspace, prefix)
    complaint = None
    with inventory.changing(workspace, prefix):
        try:
            yield
        except UserError as error:
            complaint = error
    if complaint:
        raise complaint


def _study(workspace: Workspace, folder: StoragePath, settings: Sweep, train: Train) -> Study:
    systems, faces = find_weighted(train.systems), workspace.faces()
    if not systems:
        raise UserError("--train.systems is empty, so three of the five losses are off; name an FR system")
    members = [face.collection for face in faces if face.split == "train"]
    steps = train.steps_for(len(epoch_members(members, train.balance))) if members else 0
    records, path = [system.record(weight) for system, weight in systems], folder / "sweep.json"
    begun = bool(stored_trials(folder)) or (folder / "base" / CHECKPOINT_FILE).is_file()
    stored = read_record(path) if begun else {}  # Photos and weights that came later change nothing.
    judge = _judge(settings.judge or stored.get("judge", {}).get("name"), records)
    record: dict[str, Any] = {
        "settings": settings.recorded("trials", "fresh_seeds", "judge")
        | {"train": train.recorded("name", "checkpoint_every")},
        "systems": records,
        "judge": judge.record(),
        "training_steps": steps,
        "pairs": [[a.face_id, b.face_id] for a, b in _validation_pairs(faces, settings)],
    }
    if stored:
        difference = first_difference(stored["settings"], record["settings"])
        if difference or (stored["systems"], stored["judge"]) != (record["systems"], record["judge"]):
            raise UserError(
                f'the sweep "{settings.name}" began with {difference or "other FR weights or another judge"}; '
                "use the same settings, or another --name"
            )
        record, steps = stored, stored["training_steps"]
    baseline = round(steps * (1 - train.finetune_share))
    if members and not ((baseline or settings.base) and steps > baseline):
        raise UserError("a sweep needs both stages of training; set --train.finetune-share between 0 and 1")
    base = _users_base(workspace, settings.base, train) if settings.base else folder / "base"
    if not stored:
        files.replace(path, files.json_bytes(record))
    if not settings.base:
        train_in(workspace, base, _baseline_stage(train, settings, max(1, baseline)))

    # The end of the schedule, in the trial's number of steps and on batches that the base has not just seen.
    decay = min(1.0, train.decay_share / train.finetune_share)
    tuning = replace(train, finetune_share=1.0, decay_share=decay, seed=train.seed + 1 + 1000 * settings.seed)
    own = workspace.faces_by_id(read_record(base / TRAINING_FILE)["faces"], faces)
    ends = workspace.faces_by_id([face_id for pair in record["pairs"] for face_id in pair], faces)
    length = settings.steps or steps - baseline
    job = TrainingJob(workspace, folder, tuning, systems, own, ends[:8], length, record, base / CHECKPOINT_FILE)
    return Study(folder, job, judge, list(zip(ends[::2], ends[1::2], strict=True)))


def _baseline_stage(train: Train, settings: Sweep, steps: int) -> Train:
    pool = {"gpus_per_worker": settings.gpus_per_worker if train.gpus_per_worker is None else train.gpus_per_worker}
    plain: dict[str, Any] = {"systems": (), "finetune_share": 0.0, "decay_share": 0.0, "epochs": None} | pool
    return replace(train, name="base", steps=steps, gamma=replace(train.gamma, **ONES), **plain)


def _users_base(workspace: Workspace, name: str, train: Train) -> StoragePath:
    models = finished_models(workspace)
    if name not in models or not (models[name].parent / CHECKPOINT_FILE).is_file():
        raise UserError(f'no finished model "{name}" with a checkpoint{suggest(name, models) or "; leave out --base"}')
    stored = read_record(models[name].parent / TRAINING_FILE)
    if stored["systems"] and stored["settings"]["finetune_share"]:
        raise UserError(f'the model "{name}" has seen FR losses; name one trained with --finetune-share 0')
    if difference := first_difference(stored["settings"], {key: getattr(train, key) for key in SHAPE}):
        raise UserError(f'the model "{name}" has {difference}; give the same as a --train setting')
    return models[name].parent


def _judge(name: str | None, in_training: list[dict[str, Any]]) -> InstalledSystem:
    """A system in the loss would reward the γ that fits it best, not the one that makes the best morphs."""
    systems = [find_system(each) for each in ([name] if name else installed_names()[::-1])]
    judge = min(systems, key=lambda system: system.is_among(in_training))
    if judge.is_among(in_training):
        note(f"The objective is white box, as {judge.name} is in the training loss. Another FR system would be better.")
    return judge


def _validation_pairs(faces: Sequence[Face], settings: Sweep) -> list[tuple[Face, Face]]:
    subjects = defaultdict(list)
    for face in faces:
        if face.split == "validation" and face.role != "train":
            subjects[face.subject].append(face)
    if len(subjects) < 2:
        raise UserError("a sweep is judged on validation subjects and needs two; prepare some with another --split")
    return list(random_pairs(list(subjects.values()), settings.pairs, settings.seed))
