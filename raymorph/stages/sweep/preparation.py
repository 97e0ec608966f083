"""Setting up what a sweep's trials share: its record, its judge, its validation pairs and its base checkpoint.

A WALI training has two stages: the baseline stage without FR losses, then fine-tuning with them. A sweep runs the first
once, as its base, and each trial runs the second.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from raymorph.errors import UserError, suggest
from raymorph.faces.labels import Face
from raymorph.faces.pairing import random_pairs
from raymorph.recognition.catalog import find_system, find_weighted, installed_names
from raymorph.recognition.installed import InstalledSystem
from raymorph.settings import Sweep
from raymorph.stages.progress import note
from raymorph.stages.sweep.trial import Study
from raymorph.stages.sweep.tuning import ONES
from raymorph.stages.train import train_in
from raymorph.stages.train.job import TrainingJob
from raymorph.storage import files
from raymorph.storage.paths import StoragePath
from raymorph.training.stream import epoch_members
from raymorph.training.wali_settings import Train
from raymorph.validation import first_difference
from raymorph.workspace.models import CHECKPOINT_FILE, TRAINING_FILE, finished_models
from raymorph.workspace.records import read_record
from raymorph.workspace.sweeps import SWEEP_FILE, stored_trials
from raymorph.workspace.workspace import Workspace

_SETTINGS_FIXED_BY_CHECKPOINT = ("size", "view", "latent", "grid", "blocks", "widths", "critic_width", "optimiser")
_FACES_IN_SAMPLE_GRID = 8
_SEEDS_PER_SWEEP = 1000  # So that sweeps with different seeds share no training seed.


def prepare_study(workspace: Workspace, folder: StoragePath, settings: Sweep, train: Train) -> Study:
    """Begins a sweep in `folder` or takes up the one there, and trains its base unless the user names one."""
    systems = find_weighted(train.systems)
    faces = workspace.faces()
    if not systems:
        raise UserError("--train.systems is empty, so three of the five losses are off; name an FR system")
    system_records = [system.record(weight) for system, weight in systems]
    stored_record = _stored_record(folder)
    judge = choose_judge(settings.judge or stored_record.get("judge", {}).get("name"), system_records)
    record = _new_record(settings, train, system_records, judge, faces)
    if stored_record:
        _check_same_sweep(settings.name, stored_record, record)
        record = stored_record  # Photos that came after the sweep began change nothing.

    baseline_steps = round(record["training_steps"] * (1 - train.finetune_share))
    fine_tuning_steps = record["training_steps"] - baseline_steps
    has_both_stages = (baseline_steps or settings.base) and fine_tuning_steps > 0
    # With no training faces there are no steps at all, which the training itself explains better.
    if not has_both_stages and any(face.split == "train" for face in faces):
        raise UserError("a sweep needs both stages of training; set --train.finetune-share between 0 and 1")

    base = _named_base(workspace, settings.base, train) if settings.base else folder / "base"
    if not stored_record:
        files.replace(folder / SWEEP_FILE, files.json_bytes(record))
    if not settings.base:
        train_in(workspace, base, _baseline_settings(train, settings, max(1, baseline_steps)))

    training_faces = workspace.faces_by_id(read_record(base / TRAINING_FILE)["faces"], faces)
    paired_faces = workspace.faces_by_id([face_id for pair in record["pairs"] for face_id in pair], faces)
    job = TrainingJob(
        workspace=workspace,
        folder=folder,
        settings=_fine_tuning_settings(train, settings),
        systems=systems,
        faces=training_faces,
        shown=paired_faces[:_FACES_IN_SAMPLE_GRID],
        steps=settings.steps or fine_tuning_steps,
        record=record,
        base=base / CHECKPOINT_FILE,
    )
    return Study(folder, job, judge, pairs=list(zip(paired_faces[::2], paired_faces[1::2], strict=True)))


def choose_judge(name: str | None, loss_systems: list[dict[str, Any]]) -> InstalledSystem:
    """The FR system that measures the objective: the named one, or else the last installed one outside the loss.

    A system in the loss would reward the γ that fits it best, not the one that makes the best morphs.
    """
    names = [name] if name else installed_names()[::-1]
    candidates = [find_system(candidate) for candidate in names]
    for system in candidates:
        if not system.is_among(loss_systems):
            return system
    judge = candidates[0]
    note(f"The objective is white box, as {judge.name} is in the training loss. Another FR system would be better.")
    return judge


def _stored_record(folder: StoragePath) -> dict[str, Any]:
    """The record of the sweep in this folder. It is empty if that has no trial or base yet, and so can start afresh."""
    has_begun = bool(stored_trials(folder)) or (folder / "base" / CHECKPOINT_FILE).is_file()
    return read_record(folder / SWEEP_FILE) if has_begun else {}


def _new_record(
    settings: Sweep, train: Train, system_records: list[dict[str, Any]], judge: InstalledSystem, faces: Sequence[Face]
) -> dict[str, Any]:
    """The record of a sweep that begins now. It leaves out the settings that may change when the sweep goes on."""
    recorded_settings = settings.recorded("trials", "fresh_seeds", "judge")
    recorded_train = train.recorded("name", "checkpoint_every")
    return {
        "settings": recorded_settings | {"train": recorded_train},
        "systems": system_records,
        "judge": judge.record(),
        "training_steps": _training_steps(train, faces),
        "pairs": [[face_a.face_id, face_b.face_id] for face_a, face_b in _validation_pairs(faces, settings)],
    }


def _training_steps(train: Train, faces: Sequence[Face]) -> int:
    """The steps of both stages together, in a whole training on these faces."""
    collections = [face.collection for face in faces if face.split == "train"]
    if not collections:
        return 0
    epoch_size = len(epoch_members(collections, train.balance))
    return train.steps_for(epoch_size)


def _validation_pairs(faces: Sequence[Face], settings: Sweep) -> list[tuple[Face, Face]]:
    faces_by_subject = defaultdict(list)
    for face in faces:
        if face.split == "validation" and face.role != "train":
            faces_by_subject[face.subject].append(face)
    if len(faces_by_subject) < 2:
        raise UserError("a sweep is judged on validation subjects and needs two; prepare some with another --split")
    return list(random_pairs(list(faces_by_subject.values()), settings.pairs, settings.seed))


def _check_same_sweep(name: str, stored_record: dict[str, Any], record: dict[str, Any]) -> None:
    """Refuses to go on with a sweep whose new trials could not be compared with its stored ones."""
    difference = first_difference(stored_record["settings"], record["settings"])
    has_other_systems = stored_record["systems"] != record["systems"] or stored_record["judge"] != record["judge"]
    if difference or has_other_systems:
        raise UserError(
            f'the sweep "{name}" began with {difference or "other FR weights or another judge"}; '
            "use the same settings, or another --name"
        )


def _named_base(workspace: Workspace, name: str, train: Train) -> StoragePath:
    """The folder of the model that `--base` names, if trials can start from it."""
    models = finished_models(workspace)
    if name not in models or not (models[name].parent / CHECKPOINT_FILE).is_file():
        advice = suggest(name, models) or "; leave out --base"
        raise UserError(f'no finished model "{name}" with a checkpoint{advice}')
    folder = models[name].parent
    training = read_record(folder / TRAINING_FILE)
    if training["systems"] and training["settings"]["finetune_share"]:
        raise UserError(f'the model "{name}" has seen FR losses; name one trained with --finetune-share 0')
    required = {setting: getattr(train, setting) for setting in _SETTINGS_FIXED_BY_CHECKPOINT}
    difference = first_difference(training["settings"], required)
    if difference:
        raise UserError(f'the model "{name}" has {difference}; give the same as a --train setting')
    return folder


def _baseline_settings(train: Train, settings: Sweep, steps: int) -> Train:
    """The settings that train the base: the baseline stage alone, with no FR loss and no decay of the learning rate."""
    return replace(
        train,
        name="base",
        steps=steps,
        epochs=None,
        gamma=replace(train.gamma, **ONES),
        systems=(),
        finetune_share=0.0,
        decay_share=0.0,
        gpus_per_worker=settings.gpus_per_worker if train.gpus_per_worker is None else train.gpus_per_worker,
    )


def _fine_tuning_settings(train: Train, settings: Sweep) -> Train:
    """The settings of a trial: the end of the training's schedule, on batches that the base has not just seen."""
    return replace(
        train,
        finetune_share=1.0,
        decay_share=min(1.0, train.decay_share / train.finetune_share),
        seed=train.seed + 1 + _SEEDS_PER_SWEEP * settings.seed,
    )
