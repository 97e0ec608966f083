"""Finding a method's generator: in the workspace, in a file, among the published ones, or from a user's factory."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from raymorph.errors import UserError, suggest
from raymorph.families import train_command
from raymorph.families.family import Family
from raymorph.families.snapshot import load_snapshot
from raymorph.generators.generator import Generator
from raymorph.pretrained.plugins import build_plugin, fingerprint, is_plugin
from raymorph.storage.contents import FileContents
from raymorph.storage.hashing import digest
from raymorph.storage.paths import StoragePath, to_path
from raymorph.workspace import inventory
from raymorph.workspace.models import MODEL_FILE, finished_models
from raymorph.workspace.workspace import Workspace

UNTRAINED: dict[str, Any] = {"systems": [], "subjects": [], "faces": []}
"""The training of a model that raymorph did not train, as far as raymorph knows it."""


@dataclass(frozen=True)
class Model:
    """A generator that was found and checked. It takes its weights along to a worker."""

    name: str
    sha256: str
    load: Callable[[], Generator]
    training: dict[str, Any]
    """The FR `systems`, `subjects` and `faces` that it learned from."""
    layout: str | None = None
    """How its latent is laid out, if raymorph trained it and its family has several layouts."""


def find_model(workspace: Workspace, name: str | None, family: Family) -> Model:
    """The model that a value of `--model` names, or with None the family's default model."""
    finished = finished_models(workspace)
    name = name or _default_name(workspace, finished, family)
    if name in finished:
        return _trained_model(finished[name], family)
    if name in family.published:
        return _published_model(family, name, family.published[name].weights.read_verified())
    if is_plugin(name):
        sha256 = _fingerprint(name, build_plugin(name, Generator))
        return Model(name, sha256, partial(_load_plugin, name, sha256), UNTRAINED)
    for path in (to_path(name), to_path(name) / MODEL_FILE):
        if path.is_file():
            return _model_in_file(path, family)
    hint = suggest(name, [*finished, *family.published])
    advice = hint or f"; name a finished {family.title}, its file, or module:factory"
    raise UserError(f'no model "{name}"{advice}')


def _default_name(workspace: Workspace, finished: dict[str, StoragePath], family: Family) -> str:
    """The workspace's own model of the family, or else a published one that is installed."""
    trained_name = _default_trained_name(workspace, finished, family) if family.training else None
    if trained_name:
        return trained_name
    remedies = [train_command(family, workspace.root)] if family.training else []
    for name, published in family.published.items():
        if published.weights.find():
            return name
        remedies.append(f"raymorph weights {name} {published.weights.install_flag}")
    raise UserError(f"{workspace.root} has no finished {family.title}; first run: {', or: '.join(remedies)}")


def _default_trained_name(workspace: Workspace, finished: dict[str, StoragePath], family: Family) -> str | None:
    """The finished model that has the family's name, or else the only one of the family."""
    if family.name in finished:
        return family.name
    inventory.require(workspace, "models/", ending=MODEL_FILE)  # Another model must not stand in for a lost one.
    names = [name for name, path in finished.items() if load_snapshot(FileContents.read(path)).family is family]
    if len(names) > 1:
        raise UserError(f"there are several {family.title} models ({', '.join(names)}); choose one with --model")
    return names[0] if names else None


def _model_in_file(path: StoragePath, family: Family) -> Model:
    is_snapshot = path.suffix == ".safetensors" and family.training is not None
    if family.published and not is_snapshot:
        return _published_model(family, next(iter(family.published)), FileContents.read(path))
    return _trained_model(path, family)


def _trained_model(path: StoragePath, family: Family) -> Model:
    file = FileContents.read(path)
    snapshot = load_snapshot(file)
    if snapshot.family is not family:
        raise UserError(
            f"{path} is a {snapshot.family.title}, and this method needs a {family.title}; name another model"
        )
    name = snapshot.training["settings"]["name"]
    return Model(name, snapshot.sha256, lambda: load_snapshot(file).generator, snapshot.training, snapshot.layout)


def _published_model(family: Family, name: str, file: FileContents) -> Model:
    sha256 = hashlib.sha256(file.data).hexdigest()
    return Model(name, sha256, partial(family.published[name].load_from, file), UNTRAINED)


def _fingerprint(name: str, generator: Generator) -> str:
    """What stands in for the hash of a plug-in's file."""
    networks = generator.networks()
    other_fields = {key: value for key, value in vars(generator).items() if key not in networks}
    return digest(fingerprint(name, networks.values()), other_fields)


def _load_plugin(name: str, sha256: str) -> Generator:
    generator = build_plugin(name, Generator)
    if _fingerprint(name, generator) != sha256:
        raise UserError(f'"{name}" gives a worker other code or weights than it gave here; make them the same')
    return generator
