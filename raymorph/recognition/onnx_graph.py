"""An ONNX model as a network: converted to PyTorch if that gives ONNX Runtime's results, otherwise run by it."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from raymorph.errors import UserError, first_line
from raymorph.recognition.onnx_graph_converter import convert_to_torch
from raymorph.recognition.onnx_graph_runtime import RuntimeNetwork
from raymorph.recognition.onnx_input import InputLayout

TOLERANCE = 1e-3
"""How far a conversion's embedding may be from ONNX Runtime's, as a share of that one's largest number."""

Feed = Literal["whole batch", "batches of one", "no batch axis"]
"""How images are given to a converted graph."""


@dataclass(frozen=True)
class LoadedGraph:
    """An ONNX model that is ready to score."""

    network: nn.Module
    """Maps images (N, C, H, W) to embeddings (N, D)."""
    later_output: str | None
    """The name of the output that holds the embedding, or None if that is the model's first output."""
    conversion_failure: str | None
    """Why the network is run by ONNX Runtime, if it is."""

    @property
    def is_scored_by_runtime(self) -> bool:
        """Whether scores come from ONNX Runtime. A conversion that takes no batch axis serves only for optimising."""
        return not isinstance(self.network, ConvertedNetwork) or self.network.feed == "no batch axis"


class ConvertedNetwork(nn.Module):
    """Maps images (N, C, H, W) to embeddings (N, D), by a graph that was converted to PyTorch."""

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
        return LoadedGraph(runtime, later_output, conversion_failure="it was not converted")
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            network = _convert_and_check(path, runtime, examples, expected)
    except Exception as error:
        return LoadedGraph(runtime, later_output, conversion_failure=first_line(error))
    return LoadedGraph(network, later_output, conversion_failure=None)


def _convert_and_check(path: Path, runtime: RuntimeNetwork, examples: Tensor, expected: Tensor) -> ConvertedNetwork:
    """The model in PyTorch, fed in the fastest way that gives the `expected` embeddings. It raises if none does."""
    if runtime.input_dtype != np.float32:
        raise ValueError(f"its input is {runtime.input_dtype}")
    graph = convert_to_torch(path, runtime.output)

    # Exporters often write a batch size into the graph's reshapes, so two sizes are tried.
    batched = ConvertedNetwork(graph, runtime.layout, "whole batch")
    with suppress(Exception):
        if _agrees(batched, examples, expected) and _agrees(batched, examples[:1], expected[:1]):
            return batched
    one_by_one = ConvertedNetwork(graph, runtime.layout, "batches of one")
    if not runtime.layout.has_batch_axis:
        with suppress(Exception):  # A graph that starts by reshaping its input takes a batch of one all the same.
            if _agrees(one_by_one, examples, expected):
                return one_by_one
        one_by_one = ConvertedNetwork(graph, runtime.layout, "no batch axis")
    if _agrees(one_by_one, examples, expected):
        return one_by_one
    raise ValueError("it gives other results there than in ONNX Runtime")


def _agrees(network: nn.Module, examples: Tensor, expected: Tensor) -> bool:
    """Whether the network's embeddings of the examples are the expected ones, within `TOLERANCE`."""
    embeddings = network(examples.clone())
    if embeddings.shape != expected.shape:
        return False
    allowed_errors = TOLERANCE * expected.abs().amax(dim=1, keepdim=True)
    return bool(((embeddings - expected).abs() <= allowed_errors).all())
