"""train: WALI or a VQGAN on Ray Train, with checkpoints in the workspace."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from raymorph.errors import UserError
from raymorph.generators.snapshot import load_snapshot
from raymorph.morphing.colours import colours_of
from raymorph.recognition.catalog import find_weighted
from raymorph.stages.progress import Outcome, counted
from raymorph.stages.train.group import fit, most_workers
from raymorph.stages.train.worker import TrainingJob, views
from raymorph.storage import files, png
from raymorph.storage.contents import FileContents
from raymorph.storage.paths import Location, StoragePath
from raymorph.training.stream import epoch_members
from raymorph.training.vqgan_settings import Vqgan
from raymorph.training.wali_settings import Train
from raymorph.validation import check_settings, first_difference, plain_name
from raymorph.workspace import inventory
from raymorph.workspace.models import CHECKPOINT_FILE, MODEL_FILE, TRAINING_FILE
from raymorph.workspace.records import read_record
from raymorph.workspace.upgrade import upgrade
from raymorph.workspace.workspace import Workspace

COLOUR_SAMPLE = 128  # faces


def train(location: Location, settings: Train | Vqgan | None = None) -> Outcome:
    """Trains on the training split, or goes on from the model's last checkpoint."""
    workspace = Workspace.open(location)
    settings = check_settings(settings or workspace.settings.train)
    job, later = train_in(workspace, workspace.root / "models" / plain_name(settings.name, "model"), settings)
    method = " --method morcode-plus" if isinstance(settings, Vqgan) else ""
    return Outcome(
        f'The model "{settings.name}" in {location}/models is trained: {counted(job.steps, "step")} on '
        f"{counted(len(job.faces), 'face')}"
        + (f" (the {later:,} added since it began need a model of another --name)" if later else "")
        + f". Curves and samples: tensorboard --logdir {location}/models.",
        f"raymorph generate {location}{method}" if workspace.parts("pairs") else f"raymorph pairs {location}",
    )


def train_in(workspace: Workspace, folder: StoragePath, settings: Train | Vqgan) -> tuple[TrainingJob, int]:
    """Leaves a finished model in the folder. Also returns how many faces were added too late for it."""
    if isinstance(settings, Train):
        _check(settings)
    systems, everyone = find_weighted(settings.systems if isinstance(settings, Train) else ()), workspace.faces()
    available = [face for face in everyone if face.split == "train"]
    if not available:
        raise UserError(
            f"{workspace.root} has no faces in its training split; prepare some, or use generate --model PATH"
        )
    if (settings.workers or 1) > (most := most_workers(settings, len(available))):
        raise UserError(f"each worker needs a face of its own and 4 images of --batch; use at most --workers {most}")
    master = png.open_png(workspace.images(available[:1])[0]).width
    if settings.size > master:
        raise UserError(
            f"--size {settings.size} is more than the {master} px of the stored crops; "
            f"prepare a new workspace with --master-size {settings.size} or more"
        )

    name = folder.name if folder.parent.name == "models" else f"{folder.parent.name}/{folder.name}"
    with workspace.exclusive(f'training "{name}"') as check_lock, _in_inventory(workspace, folder):
        record: dict[str, Any] = {
            "settings": settings.recorded("checkpoint_every"),
            "systems": [system.record(weight) for system, weight in systems],
            "subjects": sorted({face.subject for face in available}),
            "faces": [face.face_id for face in available],
        }
        sample = available[:: math.ceil(len(available) / COLOUR_SAMPLE)]
        record = _settle(folder, record, lambda: colours_of(torch.tensor(views(workspace, settings, sample)) / 255))
        faces = workspace.faces_by_id(record["faces"], everyone)
        epoch = len(epoch_members([face.collection for face in faces], settings.balance))
        steps = settings.steps_for(epoch) if isinstance(settings, Train) else settings.steps
        watched = [face for face in everyone if face.split == "validation"] or faces
        shown = watched[:: max(1, len(watched) // 8)][:8]
        job = TrainingJob[Any](workspace, folder, settings, systems, faces, shown, steps, record)
        if not (folder / MODEL_FILE).is_file():
            fit(job, check_lock)
        load_snapshot(FileContents.read(folder / MODEL_FILE))
    return job, len(available) - len(faces)


@contextmanager
def _in_inventory(workspace: Workspace, folder: StoragePath) -> Iterator[None]:
    """Lists a model's files once it is trained. A sweep lists those of its base itself."""
    prefix = f"models/{folder.name}/"
    if folder != workspace.root / "models" / folder.name:
        yield
    elif (folder / MODEL_FILE).is_file():
        yield
        inventory.add_new_files(workspace, (prefix,))
    else:
        upgrade(workspace)
        # While there is a checkpoint, a model that was lost stays expected until it is back.
        resumed = [f"{prefix}{name}" for name in (CHECKPOINT_FILE, "samples.png", "tensorboard/")]
        with inventory.changing(workspace, *(resumed if (folder / CHECKPOINT_FILE).is_file() else [prefix])):
            yield
        inventory.list_anew(workspace, prefix)


def _check(settings: Train) -> None:
    for flag, rows in (("--fr-batch", settings.fr_batch), ("--critic-batch", settings.critic_batch)):
        if (rows or 0) > settings.batch:
            raise UserError(f"{flag} {rows} is more than --batch {settings.batch}; lower it")
    if (grid := settings.grid) and grid >= settings.size:
        raise UserError(f"--grid {grid} is not less than --size {settings.size}; lower it")
    if grid and settings.latent % grid**2:
        raise UserError(
            f"--latent {settings.latent} does not fill --grid {grid}; use a multiple of {grid**2}, or --grid None"
        )


def _settle(folder: StoragePath, record: dict[str, Any], colours: Callable[[], object]) -> dict[str, Any]:
    """The record that holds for this model: the stored one, once there is anything to lose."""
    path = folder / TRAINING_FILE
    if not ((folder / CHECKPOINT_FILE).is_file() or (folder / MODEL_FILE).is_file()):
        files.replace(path, files.json_bytes(record | {"colours": colours()}))
    stored = read_record(path)
    difference = first_difference(stored["settings"], record["settings"])
    if difference or stored["systems"] != record["systems"]:
        raise UserError(
            f'the model "{folder.name}" was trained with {difference or "other FR weights"}; '
            "use the same settings, or another --name"
        )
    return stored
