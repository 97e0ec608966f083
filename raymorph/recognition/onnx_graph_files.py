"""Reading an ONNX model's file, together with the files beside it in which exporters keep large weights."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx

from raymorph.errors import UserError, first_line
from raymorph.storage.contents import FileContents
from raymorph.storage.paths import StoragePath


def read_with_weights(path: StoragePath) -> FileContents:
    """The model's file and its weight files, which must lie in or under its folder."""
    data = path.read_bytes()
    try:
        model = onnx.load_from_string(data)
    except Exception as error:
        raise UserError(f"{path} cannot be used as an FR model: {first_line(error)}") from None
    names = _weight_file_names(model)
    for name in names:
        leaves_folder = Path(name).is_absolute() or ".." in Path(name).parts
        if leaves_folder or not (path.parent / name).is_file():
            raise UserError(f'{path} keeps its weights in "{name}", which is not in its folder; put it there')
    return FileContents(path, data, {name: (path.parent / name).read_bytes() for name in names})


def _weight_file_names(model: onnx.ModelProto) -> list[str]:
    """The other files in which the model keeps tensors, sorted. ONNX has no public function that lists them."""
    tensors = list(_tensors_in_graph(model.graph))
    for function in model.functions:
        tensors.extend(_tensors_in_nodes(function.node))
    return sorted({entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"})


def _tensors_in_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from _tensors_in_nodes(graph.node)


def _tensors_in_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    """The tensors in the nodes' attributes, and in the graphs of their branches and loops."""
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            yield from attribute.tensors
            if attribute.HasField("g"):
                yield from _tensors_in_graph(attribute.g)
            for graph in attribute.graphs:
                yield from _tensors_in_graph(graph)
