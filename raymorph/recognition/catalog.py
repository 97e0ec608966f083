"""Which FR systems there are, and which of them are installed."""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from raymorph.errors import UserError, suggest
from raymorph.pretrained.plugins import fingerprint, is_plugin
from raymorph.pretrained.weights import Weights, weights_folder
from raymorph.recognition import (
    dlib_resnet,
    facenet,
    margin_models,
    mobilefacenet,
    onnx_models,
    plugged_in,
    pocketnet,
    vggface,
)
from raymorph.recognition.examination import check_embeddings, is_changed_by_blind_rewrite, is_differentiable
from raymorph.recognition.system import Description, System, example_inputs
from raymorph.storage.contents import FileContents
from raymorph.storage.hashing import digest
from raymorph.storage.paths import StoragePath, list_files

Loader = Callable[[Path, Description], System]

BUILT_IN: dict[str, tuple[Weights, Description, Loader]] = {
    "dlib": (dlib_resnet.WEIGHTS, dlib_resnet.DESCRIPTION, dlib_resnet.load),
    "mobilefacenet": (mobilefacenet.WEIGHTS, mobilefacenet.DESCRIPTION, mobilefacenet.load),
    "sface": (onnx_models.SFACE_WEIGHTS, onnx_models.SFACE, onnx_models.load),
    "arcface": (margin_models.ARCFACE_WEIGHTS, margin_models.RGB, margin_models.arcface),
    "elasticface": (margin_models.ELASTICFACE_WEIGHTS, margin_models.RGB, margin_models.elasticface),
    "curricularface": (margin_models.CURRICULARFACE_WEIGHTS, margin_models.RGB, margin_models.curricularface),
    "magface": (margin_models.MAGFACE_WEIGHTS, margin_models.UNIT_BGR, margin_models.magface),
    "adaface": (margin_models.ADAFACE_WEIGHTS, margin_models.BGR, margin_models.adaface),
    "facenet": (facenet.WEIGHTS, facenet.DESCRIPTION, facenet.load),
    "pocketnet": (pocketnet.WEIGHTS, pocketnet.DESCRIPTION, pocketnet.load),
    "vggface": (vggface.WEIGHTS, vggface.DESCRIPTION, vggface.load),
}


@dataclass(frozen=True)
class InstalledSystem:
    """A system whose weights were found and checked. It takes them along to a worker."""

    name: str
    file: FileContents
    """For a plug-in, only where its module is: each worker imports its own."""
    sha256: str
    description: Description
    loader: Loader
    variant: tuple[str, ...] = ()
    """What else shapes its embeddings: an ONNX output other than the first, or a rewrite that had to be left out.
    It keeps them apart from embeddings that were stored for the same file without it."""
    why_no_gradient: str | None = None
    """The cause and the next step, if it can only score."""
    optimising_loader: Loader | None = None
    """Loads the form that is optimised against, if that is not the form that scores."""

    @property
    def key(self) -> str:
        """Changes with anything that changes an embedding."""
        return digest(self.sha256, self.description.key_fields(), *self.variant)

    def load(self, *, for_optimising: bool = False) -> System:
        loader = self.optimising_loader if for_optimising and self.optimising_loader else self.loader
        # Weights that were made in inference mode could never pass a gradient back.
        with self.file.on_disk() as path, torch.inference_mode(False):
            return loader(path, self.description)

    def record(self, weight: float = 1.0) -> dict[str, object]:
        return {"name": self.name, "sha256": self.sha256, "key": self.key, "weight": weight}

    def is_among(self, records: Iterable[dict[str, object]]) -> bool:
        """Whether it is one of the recorded systems, under any name or in another form of its weights."""
        return any(record["name"] == self.name or record["sha256"] == self.sha256 for record in records)


def _users_own() -> dict[str, StoragePath]:
    """Each NAME.onnx in the weights folder that has a NAME.yaml beside it, by the description's path."""
    folder = weights_folder()
    files = list_files(folder)
    described = [folder / name for name in files if name.lower().endswith((".yaml", ".yml"))]
    own = {path.stem.lower(): path for path in described if f"{path.stem}.onnx" in files}
    for name in own.keys() & BUILT_IN.keys():
        raise UserError(f"{own[name]} has the name of a built-in FR system; rename it and its .onnx file")
    return own


def installed_names() -> list[str]:
    files = set(list_files(weights_folder()))
    present = [name for name, (weights, _, _) in BUILT_IN.items() if weights.embedded or files & weights.sha256.keys()]
    return present + list(_users_own())


def _canonical(name: str) -> str:
    """Case matters only in `module:factory`."""
    return name if is_plugin(name) else name.lower()


def find_systems(entries: Iterable[str]) -> list[InstalledSystem]:
    """Each of the named systems once; if none is named, every installed one."""
    return [find_system(name) for name in dict.fromkeys(map(_canonical, entries)) or installed_names()]


def find_system(name: str) -> InstalledSystem:
    name = _canonical(name)
    if is_plugin(name):
        return _plugged_in(name)
    if name in BUILT_IN:
        weights, description, loader = BUILT_IN[name]
        file = weights.read_verified()
        pinned = weights.sha256[file.origin.name]
        system = InstalledSystem(name, file, pinned or hashlib.sha256(file.data).hexdigest(), description, loader)
        return system if pinned else _loadable(system)
    own = _users_own()
    if name not in own:
        hint = suggest(name, [*BUILT_IN, *own]) or f"; your own needs {name}.onnx and {name}.yaml in {weights_folder()}"
        raise UserError(f'no FR system "{name}"{hint}')
    return _users_onnx_model(name, own[name])


@torch.inference_mode(False)
def _users_onnx_model(name: str, description_file: StoragePath) -> InstalledSystem:
    from raymorph.recognition.onnx_graph import load_graph, read_with_weights

    file = read_with_weights(description_file.parent / f"{description_file.stem}.onnx")
    sha256 = hashlib.sha256(b"".join([file.data, *file.beside.values()])).hexdigest()
    description, output = onnx_models.read_description(description_file)
    with file.on_disk() as path:
        graph = load_graph(path, example_inputs(description, onnx_models.EXAMPLE_COUNT), output, convert=True)
    system = System(graph.network, description)

    variant: tuple[str, ...] = () if graph.later_output is None else ("output", graph.later_output)
    if graph.is_scored_by_runtime:
        variant += ("onnxruntime",)
    elif is_changed_by_blind_rewrite(system):
        variant += ("plain",)

    why_no_gradient = None
    if graph.conversion_failure:
        why_no_gradient = (
            f"it cannot be converted to PyTorch ({graph.conversion_failure}); "
            "export it in float32 at opset 17, or name another FR system"
        )
    elif not is_differentiable(system):
        why_no_gradient = "its output has no gradient; use its unquantised form, or name another FR system"
    loader = partial(onnx_models.load, output=output, convert=not graph.is_scored_by_runtime)
    optimising_loader = partial(onnx_models.load, output=output, convert=True)
    return InstalledSystem(name, file, sha256, description, loader, variant, why_no_gradient, optimising_loader)


def _loadable(system: InstalledSystem) -> InstalledSystem:
    """With no known hash, only loading shows that a file is sound."""
    system.load()
    return system


@torch.inference_mode(False)
def _plugged_in(name: str) -> InstalledSystem:
    try:
        system = plugged_in.build(name)
    except UserError as error:
        if (first := name.partition(":")[0].lower()) in BUILT_IN:
            raise UserError(f"{error}; if you meant {first}, it needs a number after the name, or nothing") from None
        raise
    sha256 = fingerprint(name, [system])
    check_embeddings(name, system)
    no_gradient = "its embeddings have no gradient; make its network differentiable, or name another FR system"
    return InstalledSystem(
        name,
        FileContents(plugged_in.source_file(name), b""),
        sha256,
        system.description,
        loader=partial(plugged_in.load, name, sha256),
        variant=("plain",) if is_changed_by_blind_rewrite(system) else (),
        why_no_gradient=None if is_differentiable(system) else no_gradient,
    )


def named_numbers(entries: Iterable[str], default: float | None = None) -> dict[str, float]:
    """Entries of the form NAME:NUMBER or module:factory:NUMBER; the number may be left out if there is a default."""
    numbers = {}
    for entry in entries:
        name, colon, text = entry.rpartition(":")
        if not colon or is_plugin(entry):
            name, colon = entry, ""
        name = _canonical(name)
        try:
            number = float(text) if colon else math.nan if default is None else default
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise UserError(f'"{entry}" needs a number after the name, as in dlib:0.5 or module:factory:0.5')
        if name in numbers:
            raise UserError(f'the FR system "{name}" is named twice; name it once')
        numbers[name] = number
    return numbers


def find_weighted(entries: Iterable[str]) -> list[tuple[InstalledSystem, float]]:
    """The systems to optimise or train against, each with its weight in the loss."""
    weights = named_numbers(entries, default=1.0)
    for name, weight in weights.items():
        if weight <= 0:
            raise UserError(f'the weight of the FR system "{name}" is {weight:g}; it must be above 0')
    systems = [(find_system(name), weight) for name, weight in sorted(weights.items())]
    for system, _ in systems:
        if system.why_no_gradient:
            raise UserError(f'"{system.name}" can score but cannot be optimised against: {system.why_no_gradient}')
    return systems


def load_weighted(systems: Iterable[tuple[InstalledSystem, float]]) -> list[tuple[System, float]]:
    return [(system.load(for_optimising=True), weight) for system, weight in systems]
