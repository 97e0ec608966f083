"""Listing the pretrained models, and putting one into the weights folder when the user asks."""

import hashlib
import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from raymorph.errors import UserError, first_line, suggest
from raymorph.faces.detection import DETECTORS
from raymorph.generators.published import PUBLISHED
from raymorph.mad.detectors import DETECTORS as MORPH_DETECTORS
from raymorph.pretrained.weights import Weights, weights_folder
from raymorph.recognition.catalog import BUILT_IN, installed_names
from raymorph.stages.progress import progress_bar
from raymorph.storage.contents import FileContents
from raymorph.storage.files import put_once
from raymorph.storage.hashing import file_sha256
from raymorph.storage.paths import Location, to_path

PATIENCE = 60.0  # seconds of silence from a server


@dataclass(frozen=True)
class Model:
    name: str
    use: str
    weights: Weights
    load: Callable[[Path], object]


def models() -> list[Model]:
    def loader(name: str) -> Callable[[Path], object]:
        _, description, load = BUILT_IN[name]
        return lambda path: load(path, description)

    return [
        *(Model(name, "face recognition", entry[0], loader(name)) for name, entry in BUILT_IN.items()),
        *(Model(name, "face detection", *entry) for name, entry in DETECTORS.items()),
        *(Model(name, "morphing", *entry) for name, entry in PUBLISHED.items()),
        *(
            Model(name, "morph detection", detector.weights, detector.load_weights)
            for name, detector in MORPH_DETECTORS.items()
            if detector.weights
        ),
    ]


def weights(name: str | None = None, download: bool = False, adopt: Location | None = None) -> str:
    """Describes every model or the named one, unless it is to be downloaded or adopted from a file."""
    installs, known = download or adopt is not None, models()
    if name is None:
        if installs:
            raise UserError("name the model first, as in: raymorph weights arcface --download")
        return _listing(known)
    named = [model for model in known if model.name == name.lower()]
    if not named:
        hint = suggest(name.lower(), [model.name for model in known]) or "; see the list: raymorph weights"
        raise UserError(f'no model "{name}"{hint}')
    if not installs:
        return "\n\n".join(map(_described, named))
    model = named[0]
    if model.weights.embedded:
        raise UserError(f"{model.name} is installed with raymorph; to mend it, run: {model.weights.source}")
    return f"{_download(model) if adopt is None else _adopt(model, adopt)} Terms: {model.weights.terms}."


def _listing(known: list[Model]) -> str:
    folder = weights_folder(may_be_new=True)
    installed = installed_names() if folder.is_dir() else []
    users_models = [f"{name} (face recognition): your own ONNX model" for name in installed if name not in BUILT_IN]
    return "\n\n".join([f"The weights folder is {folder}.", *map(_described, known), *users_models])


def _described(model: Model) -> str:
    own, found = model.weights, model.weights.find(may_be_new=True)
    lines = {"source": own.source, "terms": own.terms}
    if found:
        lines["file"] = found.name
    else:
        lines["get"] = f"raymorph weights {model.name} {own.how_to_get}"
        lines |= {"from": own.download} if own.download else {}
    details = "\n".join(f"{label:8}{text}" for label, text in lines.items())
    return f"{model.name} ({model.use}): {'installed' if found else 'not installed'}\n{textwrap.indent(details, '  ')}"


def _download(model: Model) -> str:
    own = model.weights
    if present := own.find(may_be_new=True):
        try:
            _check(model, FileContents.read(present), str(present))
        except UserError:
            raise UserError(f"{present} is damaged or is not {model.name}; move it away, then download") from None
        return f"{model.name} is already in {present}."
    by_hand = f"get it from {own.source} and run: raymorph weights {model.name} --adopt FILE"
    if own.download is None:
        raise UserError(f"{model.name} has no address that a program can download from; {by_hand}")
    try:
        data = _fetch(own.download, model.name)
    except (OSError, HTTPException) as error:
        raise UserError(f"{own.download} could not be downloaded ({first_line(error)}); {by_hand}") from None
    return _store(model, FileContents(own.folder(may_be_new=True) / next(iter(own.sha256)), data), own.download)


def _fetch(address: str, label: str) -> bytes:
    with urlopen(address, timeout=PATIENCE) as reply:
        size, pieces = reply.length or 0, []
        with progress_bar(f"Downloading {label}", math.ceil(size / 2**20), "MiB") as bar:
            while piece := reply.read(2**20):
                pieces.append(piece)
                bar.update()
    data = b"".join(pieces)
    if len(data) < size:
        raise ConnectionError(f"it broke off after {len(data):,} of {size:,} bytes")
    return data


def _adopt(model: Model, location: Location) -> str:
    source, own = to_path(location), model.weights
    if not source.is_file():
        raise UserError(f"{source} is not a file; name the one that you got from {own.source}")
    data = source.read_bytes()
    sha256 = hashlib.sha256(data).hexdigest()

    def fit(name: str) -> tuple[bool, ...]:
        """Which of the model's files it is: by its hash, else by its name, else one for which any hash will do."""
        pinned = own.sha256[name]
        return pinned == sha256, name == source.name, pinned is None, Path(name).suffix == source.suffix

    return _store(model, FileContents(own.folder(may_be_new=True) / max(own.sha256, key=fit), data), str(source))


def _store(model: Model, file: FileContents, origin: str) -> str:
    _check(model, file, origin)
    present = model.weights.find(may_be_new=True)
    if present is None and put_once(file.origin, file.data):
        return f"Put {model.name} in {file.origin}."
    present = present or file.origin
    if file_sha256(present) != hashlib.sha256(file.data).hexdigest():
        raise UserError(f"{present} holds other weights for {model.name}; to use these instead, move it away first")
    return f"{model.name} is already in {present}."


def _check(model: Model, file: FileContents, origin: str) -> None:
    """By its hash if one is pinned, else by loading it. Complaints name where it came from."""
    sha256, pinned = hashlib.sha256(file.data).hexdigest(), model.weights.sha256[file.origin.name]
    if sha256 == pinned:
        return
    remedy = f"get it from {model.weights.source}"
    for other in models():
        if other.name != model.name and sha256 in other.weights.sha256.values():
            raise UserError(f"{origin} is {other.name}, not {model.name}; {remedy}")
    if pinned:
        raise UserError(f"{origin} is damaged or is not {model.name} (its SHA-256 differs); {remedy}")
    with file.on_disk() as path:
        try:
            model.load(path)
        except UserError as error:
            raise UserError(str(error).replace(str(path), origin)) from None
