"""train: a generator on Ray Train, with checkpoints in the workspace."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.families import training_of
from raymorph.families.snapshot import load_snapshot
from raymorph.morphing.colours import colours_of
from raymorph.morphing.methods import DEFAULT_METHOD, METHODS
from raymorph.recognition.catalog import find_weighted
from raymorph.stages.progress import Outcome, counted
from raymorph.stages.train.group import fit, most_workers
from raymorph.stages.train.job import TrainingJob, read_images
from raymorph.storage import files, png
from raymorph.storage.contents import FileContents
from raymorph.storage.paths import Location, StoragePath
from raymorph.training.settings import TrainingSettings
from raymorph.training.stream import epoch_members
from raymorph.validation import check_plain_name, check_settings, first_difference
from raymorph.workspace import inventory
from raymorph.workspace.models import CHECKPOINT_FILE, MODEL_FILE, TRAINING_FILE
from raymorph.workspace.records import read_record
from raymorph.workspace.upgrade import upgrade
from raymorph.workspace.workspace import Workspace

FACES_FOR_COLOURS = 128
FACES_IN_SAMPLE_GRID = 8


def train(location: Location, settings: TrainingSettings | None = None) -> Outcome:
    """Trains on the training split, or goes on from the last checkpoint. The settings' type chooses the family."""
    workspace = Workspace.open(location)
    settings = check_settings(settings or workspace.settings.train)
    folder = workspace.root / "models" / check_plain_name(settings.name, "model")
    job, late_faces = train_in(workspace, folder, settings)

    summary = f'The model "{settings.name}" in {location}/models is trained: '
    summary += f"{counted(job.steps, 'step')} on {counted(len(job.faces), 'face')}"
    if late_faces:
        summary += f" (the {late_faces:,} added since it began need a model of another --name)"
    summary += f". Curves and samples: tensorboard --logdir {location}/models."
    return Outcome(summary, _next_command(workspace, location, settings))


def _next_command(workspace: Workspace, location: Location, settings: TrainingSettings) -> str:
    if not workspace.parts("pairs"):
        return f"raymorph pairs {location}"
    family, _ = training_of(settings)
    methods = [name for name, method in METHODS.items() if method.family is family]
    if not methods or DEFAULT_METHOD in methods:
        return f"raymorph generate {location}"
    return f"raymorph generate {location} --method {' '.join(methods)}"


def train_in(workspace: Workspace, folder: StoragePath, settings: TrainingSettings) -> tuple[TrainingJob, int]:
    """Leaves a finished model in the folder. Returns its job, and the number of faces that came too late for it."""
    settings.check()
    systems = find_weighted(settings.fr_systems())
    all_faces = workspace.faces()
    available = [face for face in all_faces if face.split == "train"]
    _check_faces_suffice(workspace, settings, available)

    name = folder.name if folder.parent.name == "models" else f"{folder.parent.name}/{folder.name}"
    with workspace.exclusive(f'training "{name}"') as check_lock, _keeping_inventory(workspace, folder):
        requested: dict[str, Any] = {
            "settings": settings.recorded("checkpoint_every"),
            "systems": [system.record(weight) for system, weight in systems],
            "subjects": sorted({face.subject for face in available}),
            "faces": [face.face_id for face in available],
        }
        if not _has_begun(folder):
            colours = _average_colours(workspace, settings, available)
            files.replace(folder / TRAINING_FILE, files.json_bytes(requested | {"colours": colours}))
        record = _stored_record(folder, requested)

        faces = workspace.faces_by_id(record["faces"], all_faces)
        epoch_length = len(epoch_members([face.collection for face in faces], settings.balance))
        shown = _faces_to_show(all_faces, faces)
        job = TrainingJob(workspace, folder, settings, systems, faces, shown, settings.steps_for(epoch_length), record)
        if not (folder / MODEL_FILE).is_file():
            fit(job, check_lock)
        load_snapshot(FileContents.read(folder / MODEL_FILE))  # A damaged model must not be called trained.
    return job, len(available) - len(faces)


def _check_faces_suffice(workspace: Workspace, settings: TrainingSettings, faces: list[Face]) -> None:
    if not faces:
        raise UserError(
            f"{workspace.root} has no faces in its training split; prepare some, or use generate --model PATH"
        )
    most = most_workers(settings, len(faces))
    if (settings.workers or 1) > most:
        raise UserError(f"each worker needs a face of its own and 4 images of --batch; use at most --workers {most}")
    master_size = png.open_png(workspace.images(faces[:1])[0]).width
    if settings.size > master_size:
        raise UserError(
            f"--size {settings.size} is more than the {master_size} px of the stored crops; "
            f"prepare a new workspace with --master-size {settings.size} or more"
        )


def _has_begun(folder: StoragePath) -> bool:
    """Whether the training has stored anything that other settings would spoil."""
    return (folder / CHECKPOINT_FILE).is_file() or (folder / MODEL_FILE).is_file()


def _average_colours(workspace: Workspace, settings: TrainingSettings, faces: list[Face]) -> object:
    sample = faces[:: math.ceil(len(faces) / FACES_FOR_COLOURS)]
    return colours_of(torch.tensor(read_images(workspace, settings, sample)) / 255)


def _stored_record(folder: StoragePath, requested: dict[str, Any]) -> dict[str, Any]:
    """The model's `training.json`, which must have the requested settings and FR systems."""
    stored = read_record(folder / TRAINING_FILE)
    difference = first_difference(stored["settings"], requested["settings"])
    if difference or stored["systems"] != requested["systems"]:
        raise UserError(
            f'the model "{folder.name}" was trained with {difference or "other FR weights"}; '
            "use the same settings, or another --name"
        )
    return stored


def _faces_to_show(all_faces: list[Face], training_faces: list[Face]) -> list[Face]:
    """The faces of the sample grid: validation faces if there are any, spread evenly over them."""
    candidates = [face for face in all_faces if face.split == "validation"] or training_faces
    stride = max(1, len(candidates) // FACES_IN_SAMPLE_GRID)
    return candidates[::stride][:FACES_IN_SAMPLE_GRID]


@contextmanager
def _keeping_inventory(workspace: Workspace, folder: StoragePath) -> Iterator[None]:
    """Lists a model's files in the inventory once it is trained. A sweep lists those of its base model itself."""
    prefix = f"models/{folder.name}/"
    if folder != workspace.root / "models" / folder.name:
        yield
    elif (folder / MODEL_FILE).is_file():
        yield
        inventory.add_new_files(workspace, (prefix,))
    else:
        upgrade(workspace)
        changing = [prefix]
        if (folder / CHECKPOINT_FILE).is_file():  # A snapshot that was lost then stays expected until it is back.
            changing = [f"{prefix}{name}" for name in (CHECKPOINT_FILE, "samples.png", "tensorboard/")]
        with inventory.changing(workspace, *changing):
            yield
        inventory.refresh_entries(workspace, prefix)
