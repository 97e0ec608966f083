"""FR systems that come as ONNX files. The ONNX libraries are imported only when one is used."""

import hashlib
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from raymorph.recognition.examination import is_changed_by_blind_rewrite, is_differentiable
from raymorph.recognition.installed import InstalledSystem
from raymorph.recognition.onnx_description import read_description
from raymorph.recognition.system import Description, System, example_inputs
from raymorph.storage.paths import StoragePath

if TYPE_CHECKING:
    from raymorph.recognition.onnx_graph import LoadedGraph

EXAMPLE_COUNT = 3


def load(path: Path, description: Description, output: str | None = None, convert: bool = True) -> System:
    """The model as a system. Unless `convert` is set and the conversion is faithful, ONNX Runtime runs it."""
    from raymorph.recognition.onnx_graph import load_graph

    graph = load_graph(path, example_inputs(description, EXAMPLE_COUNT), output, convert)
    return System(graph.network, description)


@torch.inference_mode(False)
def examine(name: str, description_file: StoragePath) -> InstalledSystem:
    """Loads the user's model that lies beside a YAML file, and finds out how workers must run it."""
    from raymorph.recognition.onnx_graph import load_graph
    from raymorph.recognition.onnx_graph_files import read_with_weights

    file = read_with_weights(description_file.parent / f"{description_file.stem}.onnx")
    description, output = read_description(description_file)
    with file.on_disk() as path:
        graph = load_graph(path, example_inputs(description, EXAMPLE_COUNT), output, convert=True)
    system = System(graph.network, description)
    return InstalledSystem(
        name,
        file,
        sha256=hashlib.sha256(b"".join([file.data, *file.companions.values()])).hexdigest(),
        description=description,
        loader=partial(load, output=output, convert=not graph.is_scored_by_runtime),
        variant=_variant(graph, system),
        why_no_gradient=_why_no_gradient(graph, system),
        optimising_loader=partial(load, output=output, convert=True),
    )


def _variant(graph: "LoadedGraph", system: System) -> tuple[str, ...]:
    """What shapes the embeddings, apart from the file and its description: see `InstalledSystem.variant`."""
    variant = []
    if graph.later_output is not None:
        variant += ["output", graph.later_output]
    if graph.is_scored_by_runtime:
        variant.append("onnxruntime")
    elif is_changed_by_blind_rewrite(system):
        variant.append("plain")
    return tuple(variant)


def _why_no_gradient(graph: "LoadedGraph", system: System) -> str | None:
    if graph.conversion_failure:
        return (
            f"it cannot be converted to PyTorch ({graph.conversion_failure}); "
            "export it in float32 at opset 17, or name another FR system"
        )
    if not is_differentiable(system):
        return "its output has no gradient; use its unquantised form, or name another FR system"
    return None
