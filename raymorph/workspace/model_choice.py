"""Finding a method's generator: in the workspace, in a file, among the published ones, or from a user's factory."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from raymorph.errors import UserError, suggest
from raymorph.generators.generator import Generator
from raymorph.generators.published import PUBLISHED
from raymorph.generators.snapshot import Latent, load_snapshot
from raymorph.pretrained.plugins import build_plugin, fingerprint, is_plugin
from raymorph.storage.contents import FileContents
from raymorph.storage.hashing import digest
from raymorph.storage.paths import StoragePath, to_path
from raymorph.workspace import inventory
from raymorph.workspace.models import MODEL_FILE, finished_models
from raymorph.workspace.workspace import Workspace

PUBLISHED_AS = {"VQGAN": "vq-f4", "StyleGAN2": "stylegan2"}
TRAINED_BY = {"WALI": "", "VQGAN": " --generator vqgan"}
UNTRAINED: dict[str, Any] = {"systems": [], "subjects": [], "faces": []}
"""The training of a model that raymorph did not train, as far as raymorph knows it."""


@dataclass(frozen=True)
class Model:
    """A generator that was found and checked. It takes its weights along to a worker."""

    name: str
    sha256: str
    load: Callable[[], Generator]
    training: dict[str, Any]
    latent: Latent = "other"


def find_model(workspace: Workspace, wanted: str | None, family: str) -> Model:
    """With no wish: the workspace's model of the default name, its only one of the family, or the published one."""
    finished, published = finished_models(workspace), PUBLISHED_AS.get(family)
    wanted = wanted or _default(workspace, finished, family)
    if wanted in finished:
        return _trained(finished[wanted], family)
    if wanted == published:
        return _published(published, PUBLISHED[published][0].read_verified())
    if is_plugin(wanted):
        sha256 = _fingerprint(wanted, build_plugin(wanted, Generator))
        return Model(wanted, sha256, partial(_plugged, wanted, sha256), UNTRAINED)
    for path in (to_path(wanted), to_path(wanted) / MODEL_FILE):
        if path.is_file():
            is_ours = path.suffix == ".safetensors" and family in TRAINED_BY
            return (
                _published(published, FileContents.read(path)) if published and not is_ours else _trained(path, family)
            )
    hint = suggest(wanted, [*finished, *filter(None, [published])])
    raise UserError(f'no model "{wanted}"{hint or f"; name a finished {family}, its file, or module:factory"}')


def _default(workspace: Workspace, finished: dict[str, StoragePath], family: str) -> str:
    if family in TRAINED_BY and family.lower() in finished:
        return family.lower()
    if family in TRAINED_BY:  # Another model must not stand in for a lost one.
        inventory.require(workspace, "models/", ending=MODEL_FILE)
    candidates = finished.items() if family in TRAINED_BY else ()
    own = [name for name, path in candidates if load_snapshot(FileContents.read(path)).family == family]
    if len(own) > 1:
        raise UserError(f"there are several {family} models ({', '.join(own)}); choose one with --model")
    if own:
        return own[0]
    ways = [f"raymorph train {workspace.root}{TRAINED_BY[family]}"] if family in TRAINED_BY else []
    if published := PUBLISHED_AS.get(family):
        if PUBLISHED[published][0].find():
            return published
        ways.append(f"raymorph weights {published} {PUBLISHED[published][0].how_to_get}")
    raise UserError(f"{workspace.root} has no finished {family}; first run: {', or: '.join(ways)}")


def _trained(path: StoragePath, family: str) -> Model:
    snapshot = load_snapshot(file := FileContents.read(path))
    if snapshot.family != family:
        raise UserError(f"{path} is a {snapshot.family}, and this method needs a {family}; name another model")
    name = snapshot.training["settings"]["name"]
    return Model(name, snapshot.sha256, lambda: load_snapshot(file).generator, snapshot.training, snapshot.latent)


def _published(name: str, file: FileContents) -> Model:
    return Model(name, hashlib.sha256(file.data).hexdigest(), partial(load_published, name, file), UNTRAINED)


def load_published(name: str, file: FileContents) -> Any:
    with file.on_disk() as path:
        return PUBLISHED[name][1](path)


def _fingerprint(name: str, generator: Generator) -> str:
    plain = {key: value for key, value in vars(generator).items() if key not in generator.networks()}
    return digest(fingerprint(name, generator.networks().values()), plain)


def _plugged(name: str, sha256: str) -> Generator:
    generator = build_plugin(name, Generator)
    if _fingerprint(name, generator) != sha256:
        raise UserError(f'"{name}" gives a worker other code or weights than it gave here; make them the same')
    return generator
