"""Which FR systems there are, and finding the ones that a user names.

A system is built in, or is a user's ONNX model in the weights folder, or is a plug-in named as `module:factory`.
"""

import hashlib
import math
from collections.abc import Iterable
from typing import NamedTuple

import torch

from raymorph.errors import UserError, suggest
from raymorph.pretrained.plugins import is_plugin, module_name
from raymorph.pretrained.weights import Weights, weights_folder
from raymorph.recognition import (
    dlib_resnet,
    facenet,
    mobilefacenet,
    onnx_models,
    plugged_in,
    pocketnet,
    sface,
    vggface,
)
from raymorph.recognition import margin_models as margin
from raymorph.recognition.installed import InstalledSystem, Loader
from raymorph.recognition.system import Description, System
from raymorph.storage.paths import StoragePath, list_files


class BuiltInSystem(NamedTuple):
    """An FR system that raymorph can load once its weights are installed."""

    weights: Weights
    description: Description
    loader: Loader


BUILT_IN = {
    "dlib": BuiltInSystem(dlib_resnet.WEIGHTS, dlib_resnet.DESCRIPTION, dlib_resnet.load),
    "mobilefacenet": BuiltInSystem(mobilefacenet.WEIGHTS, mobilefacenet.DESCRIPTION, mobilefacenet.load),
    "sface": BuiltInSystem(sface.WEIGHTS, sface.DESCRIPTION, onnx_models.load),
    "arcface": BuiltInSystem(margin.ARCFACE_WEIGHTS, margin.RGB, margin.load_arcface),
    "elasticface": BuiltInSystem(margin.ELASTICFACE_WEIGHTS, margin.RGB, margin.load_elasticface),
    "curricularface": BuiltInSystem(margin.CURRICULARFACE_WEIGHTS, margin.RGB, margin.load_curricularface),
    "magface": BuiltInSystem(margin.MAGFACE_WEIGHTS, margin.UNIT_BGR, margin.load_magface),
    "adaface": BuiltInSystem(margin.ADAFACE_WEIGHTS, margin.BGR, margin.load_adaface),
    "facenet": BuiltInSystem(facenet.WEIGHTS, facenet.DESCRIPTION, facenet.load),
    "pocketnet": BuiltInSystem(pocketnet.WEIGHTS, pocketnet.DESCRIPTION, pocketnet.load),
    "vggface": BuiltInSystem(vggface.WEIGHTS, vggface.DESCRIPTION, vggface.load),
}


def installed_names() -> list[str]:
    """The built-in systems whose weights are installed, then the user's ONNX models."""
    files = set(list_files(weights_folder()))
    names = []
    for name, system in BUILT_IN.items():
        if system.weights.embedded or not files.isdisjoint(system.weights.sha256):
            names.append(name)
    return names + list(_onnx_description_files())


def find_systems(entries: Iterable[str]) -> list[InstalledSystem]:
    """Each of the named systems once; if none is named, every installed one."""
    names = list(dict.fromkeys(_canonical_name(entry) for entry in entries))
    return [find_system(name) for name in names or installed_names()]


def find_system(name: str) -> InstalledSystem:
    """The system of that name, with its weights read and checked."""
    name = _canonical_name(name)
    if is_plugin(name):
        return _find_plugin(name)
    if name in BUILT_IN:
        return _find_built_in(name)
    description_files = _onnx_description_files()
    if name in description_files:
        return onnx_models.examine(name, description_files[name])
    hint = suggest(name, [*BUILT_IN, *description_files])
    if not hint:
        hint = f"; a model of your own needs {name}.onnx and {name}.yaml in {weights_folder()}"
    raise UserError(f'no FR system "{name}"{hint}')


def _canonical_name(name: str) -> str:
    """The name in lower case, unless it is `module:factory`, where case matters."""
    return name if is_plugin(name) else name.lower()


def _find_built_in(name: str) -> InstalledSystem:
    weights, description, loader = BUILT_IN[name]
    file = weights.read_verified()
    published_sha256 = weights.sha256[file.origin.name]
    sha256 = published_sha256 or hashlib.sha256(file.data).hexdigest()
    system = InstalledSystem(name, file, sha256, description, loader)
    if not published_sha256:
        system.load()  # With no known hash, only loading shows that a file is sound.
    return system


@torch.inference_mode(False)
def _find_plugin(name: str) -> InstalledSystem:
    try:
        system = plugged_in.build(name)
    except UserError as error:
        module = module_name(name).lower()
        if module in BUILT_IN:  # such as "dlib:two", where a weight was meant
            raise UserError(f"{error}; if you meant {module}, it needs a number after the name, or nothing") from None
        raise
    return plugged_in.examine(name, system)


def _onnx_description_files() -> dict[str, StoragePath]:
    """The path of each NAME.yaml in the weights folder that has a NAME.onnx beside it, by the system's name."""
    folder = weights_folder()
    files = list_files(folder)
    yaml_files = [folder / file for file in files if file.lower().endswith((".yaml", ".yml"))]
    description_files = {path.stem.lower(): path for path in yaml_files if f"{path.stem}.onnx" in files}
    for name, path in description_files.items():
        if name in BUILT_IN:
            raise UserError(f"{path} has the name of a built-in FR system; rename it and its .onnx file")
    return description_files


def parse_named_numbers(entries: Iterable[str], default: float | None = None) -> dict[str, float]:
    """Reads entries of the form NAME:NUMBER or module:factory:NUMBER, and returns each system's number.

    The number may be left out if there is a default.
    """
    numbers = {}
    for entry in entries:
        name, number = _split_entry(entry, default)
        if number is None or not math.isfinite(number):
            raise UserError(f'"{entry}" needs a number after the name, as in dlib:0.5 or module:factory:0.5')
        name = _canonical_name(name)
        if name in numbers:
            raise UserError(f'the FR system "{name}" is named twice; name it once')
        numbers[name] = number
    return numbers


def _split_entry(entry: str, default: float | None) -> tuple[str, float | None]:
    """The name and the number in an entry. The number is None if it cannot be read."""
    if ":" not in entry or is_plugin(entry):
        return entry, default
    name, _, number = entry.rpartition(":")
    try:
        return name, float(number)
    except ValueError:
        return name, None


def find_weighted(entries: Iterable[str]) -> list[tuple[InstalledSystem, float]]:
    """The systems to optimise or train against, each with its weight in the loss."""
    weights = parse_named_numbers(entries, default=1.0)
    for name, weight in weights.items():
        if weight <= 0:
            raise UserError(f'the weight of the FR system "{name}" is {weight:g}; it must be above 0')
    systems = [(find_system(name), weight) for name, weight in sorted(weights.items())]
    for system, _ in systems:
        if system.why_no_gradient:
            raise UserError(f'"{system.name}" can score but cannot be optimised against: {system.why_no_gradient}')
    return systems


def load_weighted(systems: Iterable[tuple[InstalledSystem, float]]) -> list[tuple[System, float]]:
    """Loads the systems of `find_weighted`, in the form that is optimised against."""
    return [(system.load(for_optimising=True), weight) for system, weight in systems]
