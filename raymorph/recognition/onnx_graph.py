"""An ONNX model as a network: converted to PyTorch if that gives ONNX Runtime's results, otherwise run by it."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
import onnx.inliner
import onnx2torch
import torch
from onnx import helper, numpy_helper
from onnx.external_data_helper import _get_all_tensors
from onnx.reference import ReferenceEvaluator
from torch import Tensor, nn

from raymorph.errors import UserError, first_line
from raymorph.recognition.onnx_graph_runtime import RuntimeNetwork
from raymorph.recognition.onnx_input import InputLayout, remove_spare_inputs
from raymorph.storage.contents import FileContents
from raymorph.storage.paths import StoragePath

CONVERTER_OPSET = 17  # the newest that onnx2torch knows
TOLERANCE = 1e-3  # as a share of an embedding's largest number

Feed = Literal["whole batch", "batches of one", "no batch axis"]
"""How images are given to a converted graph."""


@dataclass(frozen=True)
class LoadedGraph:
    """An ONNX model that is ready to score."""

    network: nn.Module
    """Images (N, C, H, W) to embeddings (N, D)."""
    later_output: str | None
    """The name of the embedding, unless it is the model's first output."""
    conversion_failure: str | None
    """Why the network is run by ONNX Runtime, if it is."""

    @property
    def is_scored_by_runtime(self) -> bool:
        """Whether scores come from ONNX Runtime. A conversion that takes no batch axis serves only for optimising."""
        return not isinstance(self.network, ConvertedNetwork) or self.network.feed == "no batch axis"


class ConvertedNetwork(nn.Module):
    """Images (N, C, H, W) to embeddings (N, D), by a graph that was converted to PyTorch."""

    def __init__(self, graph: nn.Module, layout: InputLayout, feed: Feed) -> None:
        super().__init__()
        self.graph = graph
        self.layout = layout
        self.feed = feed

    def forward(self, images: Tensor) -> Tensor:
        images = self.layout.arrange(images)
        if self.feed == "no batch axis":
            return torch.stack([self.graph(image).flatten() for image in images])
        if self.feed == "batches of one":
            return torch.stack([self.graph(image).flatten() for image in images.split(1)])
        return self.graph(images).reshape(len(images), -1)


def load_graph(path: Path, examples: Tensor, output: str | None, convert: bool) -> LoadedGraph:
    """Loads the model, and converts it if asked to. `examples` are a few typical inputs."""
    try:
        runtime = RuntimeNetwork(path, examples, output)
        expected = runtime(examples)
    except Exception as error:  # The libraries share no exception type.
        raise UserError(f"{path} cannot be used as an FR model: {first_line(error)}") from None
    later_output = None if runtime.output == runtime.output_names[0] else runtime.output
    if not convert:
        return LoadedGraph(runtime, later_output, "it was not converted")
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            return LoadedGraph(_converted(path, runtime, examples, expected), later_output, None)
    except Exception as error:
        return LoadedGraph(runtime, later_output, first_line(error))


def read_with_weights(path: StoragePath) -> FileContents:
    """The model's file, and the files beside it in which exporters keep large weights."""
    data = path.read_bytes()
    try:
        tensors = list(_get_all_tensors(onnx.load_from_string(data)))
    except Exception as error:
        raise UserError(f"{path} cannot be used as an FR model: {first_line(error)}") from None
    beside = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    for name in beside:
        if Path(name).is_absolute() or ".." in Path(name).parts or not (path.parent / name).is_file():
            raise UserError(f'{path} keeps its weights in "{name}", which is not in its folder; put it there')
    return FileContents(path, data, {name: (path.parent / name).read_bytes() for name in sorted(beside)})


def _converted(path: Path, runtime: RuntimeNetwork, examples: Tensor, expected: Tensor) -> ConvertedNetwork:
    """The model in PyTorch. It raises an error unless that gives the `expected` embeddings."""
    if runtime.input_dtype != np.float32:
        raise ValueError(f"its input is {runtime.input_dtype}")
    model = onnx.load(path)
    remove_spare_inputs(model.graph)
    embedding = next(value for value in model.graph.output if value.name == runtime.output)
    del model.graph.output[:]
    model.graph.output.append(embedding)
    graph = onnx2torch.convert(_for_converter(model)).eval()

    # Exporters often write a batch size into the graph's reshapes, so two sizes are tried.
    batched = ConvertedNetwork(graph, runtime.layout, "whole batch")
    with suppress(Exception):
        if _agrees(batched, examples, expected) and _agrees(batched, examples[:1], expected[:1]):
            return batched
    single = ConvertedNetwork(graph, runtime.layout, "batches of one")
    if not runtime.layout.has_batch_axis:
        with suppress(Exception):  # A graph that starts by reshaping its input takes a batch of one all the same.
            if _agrees(single, examples, expected):
                return single
        single = ConvertedNetwork(graph, runtime.layout, "no batch axis")
    if _agrees(single, examples, expected):
        return single
    raise ValueError("it gives other results there than in ONNX Runtime")


def _agrees(network: nn.Module, examples: Tensor, expected: Tensor) -> bool:
    embeddings = network(examples.clone())
    if embeddings.shape != expected.shape:
        return False
    allowed = TOLERANCE * expected.abs().amax(dim=1, keepdim=True)
    return bool(((embeddings - expected).abs() <= allowed).all())


def _for_converter(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same function in the operators and the opset that onnx2torch knows."""
    newer = [("", name) for name in ("Gelu", "Mish", "Swish")]
    model = onnx.inliner.inline_selected_functions(model, newer, inline_schema_functions=True)
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    nodes = []
    for node in model.graph.node:
        while node.input and not node.input[-1]:  # optional inputs that were left out
            node.input.pop()
        inputs = [name for name in node.input if name]
        if node.op_type == "CastLike" and inputs[0] in constants:  # written by the inliner
            constants[node.output[0]] = constants[inputs[0]].astype(np.float32)
        elif all(name in constants for name in inputs):  # such as weights that are stored quantised
            values = ReferenceEvaluator(node, opsets=opsets).run(None, {name: constants[name] for name in inputs})
            constants |= dict(zip(node.output, values, strict=True))
        else:
            if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum" and len(inputs) == 2:
                node.attribute.append(helper.make_attribute("axes", constants[node.input.pop()].tolist()))
            nodes.append(node)
    needed = sorted({name for node in nodes for name in node.input} & set(constants))
    weights = [numpy_helper.from_array(np.asarray(constants[name]), name) for name in needed]
    graph = helper.make_graph(nodes, "network", model.graph.input, model.graph.output, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", min(opsets[""], CONVERTER_OPSET))])
    return onnx.shape_inference.infer_shapes(model, data_prop=True)  # Its own inference stops at computed shapes.
