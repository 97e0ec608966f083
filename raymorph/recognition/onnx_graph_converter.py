"""Converting an ONNX model to PyTorch with onnx2torch, after rewriting what that library does not know."""

from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnx2torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from torch import nn

from raymorph.recognition.onnx_input import remove_spare_inputs

STANDARD_DOMAIN = ""
CONVERTER_OPSET = 17
"""The newest opset that onnx2torch knows."""
NEWER_OPERATORS = ("Gelu", "Mish", "Swish")
"""Activations from later opsets, which ONNX can spell out in older operators."""


def convert_to_torch(path: Path, output: str) -> nn.Module:
    """The model as a network that takes only the image and returns only `output`. Its results are not yet checked."""
    model = onnx.load(path)
    remove_spare_inputs(model.graph)
    embedding = next(value for value in model.graph.output if value.name == output)
    del model.graph.output[:]
    model.graph.output.append(embedding)
    return onnx2torch.convert(_simplified(model)).eval()


def _simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same function in the operators and the opset that onnx2torch knows."""
    operators = [(STANDARD_DOMAIN, name) for name in NEWER_OPERATORS]
    model = onnx.inliner.inline_selected_functions(model, operators, inline_schema_functions=True)
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    nodes, constants = _fold_constants(model.graph, opsets)
    for node in nodes:
        _move_axes_to_attribute(node, constants)

    used_names = {name for node in nodes for name in node.input}
    used_constants = sorted(used_names & set(constants))
    weights = [numpy_helper.from_array(np.asarray(constants[name]), name) for name in used_constants]
    graph = helper.make_graph(nodes, "network", model.graph.input, model.graph.output, weights)
    opset = helper.make_opsetid(STANDARD_DOMAIN, min(opsets[STANDARD_DOMAIN], CONVERTER_OPSET))
    model = helper.make_model(graph, opset_imports=[opset])
    # The inference that onnx2torch runs stops at computed shapes.
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def _fold_constants(
    graph: onnx.GraphProto, opsets: dict[str, int]
) -> tuple[list[onnx.NodeProto], dict[str, np.ndarray]]:
    """Computes every node that does not depend on the image, such as one that unpacks quantised weights.

    It returns the nodes that remain, and the constants by name.
    """
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    remaining_nodes = []
    for node in graph.node:
        while node.input and not node.input[-1]:  # optional inputs that were left out
            node.input.pop()
        inputs = [name for name in node.input if name]
        if node.op_type == "CastLike" and inputs[0] in constants:  # written by the inliner
            constants[node.output[0]] = constants[inputs[0]].astype(np.float32)
        elif all(name in constants for name in inputs):
            values = ReferenceEvaluator(node, opsets=opsets).run(None, {name: constants[name] for name in inputs})
            constants |= dict(zip(node.output, values, strict=True))
        else:
            remaining_nodes.append(node)
    return remaining_nodes, constants


def _move_axes_to_attribute(node: onnx.NodeProto, constants: dict[str, np.ndarray]) -> None:
    """Gives a reduction its axes as an attribute. Up to opset 17, only ReduceSum takes them as a second input."""
    if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum" and len(node.input) == 2:
        axes = constants[node.input.pop()]
        node.attribute.append(helper.make_attribute("axes", axes.tolist()))
