"""Listing the pretrained models, and putting one into the weights folder when the user asks."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from raymorph.errors import UserError, first_line, suggest
from raymorph.faces.detection import FACE_DETECTORS
from raymorph.mad.detectors import DETECTORS as MORPH_DETECTORS
from raymorph.morphing.methods import published_networks
from raymorph.pretrained.weights import Weights, weights_folder
from raymorph.recognition.catalog import BUILT_IN, BuiltInSystem, installed_names
from raymorph.stages.progress import progress_bar
from raymorph.storage.contents import FileContents
from raymorph.storage.files import put_once
from raymorph.storage.hashing import file_sha256
from raymorph.storage.paths import Location, StoragePath, to_path

TIMEOUT = 60.0  # seconds of silence from a server
MEBIBYTE = 2**20


@dataclass(frozen=True)
class PretrainedModel:
    """A model whose weights `raymorph weights` can list and install."""

    name: str
    purpose: str
    weights: Weights
    load: Callable[[Path], object]
    """Reads a file of its weights, and refuses one that is not of this model."""


def weights(name: str | None = None, download: bool = False, adopt: Location | None = None) -> str:
    """Describes every model, or the named one; or installs that, by downloading it or by adopting a copy of a file.

    It returns the text for the user.
    """
    is_installing = download or adopt is not None
    if name is None:
        if is_installing:
            raise UserError("name the model first, as in: raymorph weights arcface --download")
        return _describe_all()
    models = _models_named(name)
    if not is_installing:
        return "\n\n".join(_describe(model) for model in models)
    model = models[0]
    if model.weights.embedded:
        raise UserError(f"{model.name} is installed with raymorph; to mend it, run: {model.weights.source}")
    outcome = _download(model) if adopt is None else _adopt(model, adopt)
    return f"{outcome} Terms: {model.weights.terms}."


def pretrained_models() -> list[PretrainedModel]:
    """Every model that raymorph knows the weights of."""
    models = []
    for name, system in BUILT_IN.items():
        models.append(PretrainedModel(name, "face recognition", system.weights, partial(_load_system, system)))
    for name, face_detector in FACE_DETECTORS.items():
        models.append(PretrainedModel(name, "face detection", face_detector.weights, face_detector.load))
    for name, network in published_networks().items():
        models.append(PretrainedModel(name, "morphing", network.weights, network.load))
    for name, detector in MORPH_DETECTORS.items():
        if detector.weights:
            models.append(PretrainedModel(name, "morph detection", detector.weights, detector.load_weights))
    return models


def _load_system(system: BuiltInSystem, path: Path) -> object:
    return system.loader(path, system.description)


def _models_named(name: str) -> list[PretrainedModel]:
    """The models of this name. An FR system and a face detector may share one."""
    all_models = pretrained_models()
    models = [model for model in all_models if model.name == name.lower()]
    if not models:
        hint = suggest(name.lower(), [model.name for model in all_models]) or "; see the list: raymorph weights"
        raise UserError(f'no model "{name}"{hint}')
    return models


def _describe_all() -> str:
    """The weights folder, and a paragraph for each model, the user's own included."""
    folder = weights_folder(may_be_new=True)
    installed = installed_names() if folder.is_dir() else []
    paragraphs = [f"The weights folder is {folder}."]
    paragraphs += [_describe(model) for model in pretrained_models()]
    paragraphs += [f"{name} (face recognition): your own ONNX model" for name in installed if name not in BUILT_IN]
    return "\n\n".join(paragraphs)


def _describe(model: PretrainedModel) -> str:
    """A paragraph that gives a model's source and terms, and its file or how to get it."""
    installed_file = model.weights.find(may_be_new=True)
    details = {"source": model.weights.source, "terms": model.weights.terms}
    if installed_file:
        details["file"] = installed_file.name
    else:
        details["get"] = f"raymorph weights {model.name} {model.weights.install_flag}"
        if model.weights.download:
            details["from"] = model.weights.download
    state = "installed" if installed_file else "not installed"
    lines = [f"{model.name} ({model.purpose}): {state}"]
    lines += [f"  {label:8}{text}" for label, text in details.items()]
    return "\n".join(lines)


def _download(model: PretrainedModel) -> str:
    """Installs the model from its maker's address, unless it is installed. Returns a sentence that says which."""
    installed_file = model.weights.find(may_be_new=True)
    if installed_file:
        _check_installed_file(model, installed_file)
        return f"{model.name} is already in {installed_file}."

    address = model.weights.download
    by_hand = f"get it from {model.weights.source} and run: raymorph weights {model.name} --adopt FILE"
    if address is None:
        raise UserError(f"{model.name} has no address that a program can download from; {by_hand}")
    try:
        data = _fetch(address, model.name)
    except (OSError, HTTPException) as error:
        raise UserError(f"{address} could not be downloaded ({first_line(error)}); {by_hand}") from None
    first_file_name = next(iter(model.weights.sha256))
    return _install(model, first_file_name, data, source=address)


def _fetch(address: str, model_name: str) -> bytes:
    """All that a server has at an address, read under a progress bar."""
    pieces = []
    with urlopen(address, timeout=TIMEOUT) as reply:
        promised_size = reply.length or 0
        with progress_bar(f"Downloading {model_name}", math.ceil(promised_size / MEBIBYTE), "MiB") as bar:
            while piece := reply.read(MEBIBYTE):
                pieces.append(piece)
                bar.update()
    data = b"".join(pieces)
    if len(data) < promised_size:
        raise ConnectionError(f"it broke off after {len(data):,} of {promised_size:,} bytes")
    return data


def _adopt(model: PretrainedModel, location: Location) -> str:
    """Installs a copy of a file that the user has fetched. Returns a sentence that says where it is."""
    source = to_path(location)
    if not source.is_file():
        raise UserError(f"{source} is not a file; name the one that you got from {model.weights.source}")
    data = source.read_bytes()
    file_name = _matching_file_name(model.weights, source, hashlib.sha256(data).hexdigest())
    return _install(model, file_name, data, source=str(source))


def _matching_file_name(model_weights: Weights, source: StoragePath, sha256: str) -> str:
    """Which of a model's published files this is."""

    def evidence(file_name: str) -> tuple[bool, ...]:
        """The signs that it is this one, the strongest first."""
        pinned_sha256 = model_weights.sha256[file_name]
        has_its_hash = pinned_sha256 == sha256
        has_its_name = file_name == source.name
        any_hash_will_do = pinned_sha256 is None
        has_its_suffix = Path(file_name).suffix == source.suffix
        return has_its_hash, has_its_name, any_hash_will_do, has_its_suffix

    return max(model_weights.sha256, key=evidence)


def _install(model: PretrainedModel, file_name: str, data: bytes, source: str) -> str:
    """Checks a file and puts it into the weights folder, but never over or beside other weights of the model."""
    destination = model.weights.folder(may_be_new=True) / file_name
    _check_file(model, FileContents(destination, data), source)
    installed_file = model.weights.find(may_be_new=True)
    if installed_file is None:
        if put_once(destination, data):
            return f"Put {model.name} in {destination}."
        installed_file = destination  # Another command was quicker.
    if file_sha256(installed_file) != hashlib.sha256(data).hexdigest():
        raise UserError(
            f"{installed_file} holds other weights for {model.name}; to use these instead, move it away first"
        )
    return f"{model.name} is already in {installed_file}."


def _check_installed_file(model: PretrainedModel, path: StoragePath) -> None:
    try:
        _check_file(model, FileContents.read(path), source=str(path))
    except UserError:
        raise UserError(f"{path} is damaged or is not {model.name}; move it away, then download") from None


def _check_file(model: PretrainedModel, file: FileContents, source: str) -> None:
    """Refuses a file that is not the model's: by its hash if one is pinned, and otherwise by loading it.

    The messages name the `source` that it came from.
    """
    sha256 = hashlib.sha256(file.data).hexdigest()
    pinned_sha256 = model.weights.sha256[file.origin.name]
    if sha256 == pinned_sha256:
        return
    remedy = f"get it from {model.weights.source}"
    for other in pretrained_models():
        if other.name != model.name and sha256 in other.weights.sha256.values():
            raise UserError(f"{source} is {other.name}, not {model.name}; {remedy}")
    if pinned_sha256:
        raise UserError(f"{source} is damaged or is not {model.name} (its SHA-256 differs); {remedy}")
    with file.on_disk() as path:
        try:
            model.load(path)
        except UserError as error:
            raise UserError(str(error).replace(str(path), source)) from None
