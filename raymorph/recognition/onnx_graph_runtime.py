"""An ONNX model as ONNX Runtime runs it. This is the reference for any other form of the model."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from raymorph.errors import UserError

SHORTEST_EMBEDDING = 5
"""Beside a longer output, a shorter one is taken for a norm, a quality, a pose or a box."""
CLASSIFIER_NAME = re.compile(r"logit|softmax|prob|score|class", re.IGNORECASE)
EMBEDDING_NAME = re.compile(r"emb", re.IGNORECASE)


class RuntimeNetwork(nn.Module):
    """Images (N, 3, side, side) to embeddings (N, D), on the CPU and with no gradient."""

    def __init__(self, path: Path, examples: Tensor, output: str | None) -> None:
        """`output` names the embedding. If it is None, the outputs for `examples` show which one that is."""
        super().__init__()
        self.session = _session(path)
        (self.input,) = self.session.get_inputs()
        shape = self.input.shape
        self.channels_last = shape[-1:] == [3]
        self.has_batch_axis = len(shape) != 3
        is_fixed = len(shape) == 4 and isinstance(shape[0], int) and shape[0] > 0
        # A free batch takes one image, as a model with dynamic quantisation mixes the images of a batch.
        self.batch_size = shape[0] if is_fixed else 1
        element_type = self.input.type.removeprefix("tensor(").removesuffix(")")
        self.input_dtype = np.dtype("float32" if element_type == "float" else element_type)
        self._check_input_shape(side=examples.shape[-1])

        self.output_names = [value.name for value in self.session.get_outputs()]
        self.output = self._embedding_output(examples, output)

    def forward(self, images: Tensor) -> Tensor:
        if images.requires_grad and torch.is_grad_enabled():
            raise UserError("an FR system that runs in ONNX Runtime has no gradient; optimise against another one")
        embeddings = []
        for batch in images.detach().cpu().split(self.batch_size):
            (values,) = self._run(batch, [self.output])
            embeddings.append(values.reshape(self.batch_size, -1)[: len(batch)].astype(np.float32))
        return torch.from_numpy(np.concatenate(embeddings)).to(images.device)

    def _run(self, batch: Tensor, outputs: list[str]) -> list[np.ndarray]:
        """The outputs for one batch. A short batch is filled up with copies of its last image."""
        filler = batch[-1:].expand(self.batch_size - len(batch), -1, -1, -1)
        pixels = torch.cat([batch, filler]).numpy()
        if self.channels_last:
            pixels = pixels.transpose(0, 2, 3, 1)
        if not self.has_batch_axis:
            pixels = pixels[0]
        if self.input_dtype.kind in "iu":
            limits = np.iinfo(self.input_dtype)
            pixels = pixels.round().clip(limits.min, limits.max)
        return self.session.run(outputs, {self.input.name: np.ascontiguousarray(pixels, self.input_dtype)})

    def _check_input_shape(self, side: int) -> None:
        described = [side, side, 3] if self.channels_last else [3, side, side]
        declared = self.input.shape[-3:]
        for have, want in zip(declared, described, strict=False):
            if isinstance(have, int) and have > 0 and have != want:
                raise ValueError(
                    f"it takes images of the shape {declared}, and its description gives {described}; "
                    "correct size, or export it for square colour images"
                )

    def _embedding_output(self, examples: Tensor, wanted: str | None) -> str:
        """The name of the output that holds the embedding."""
        results = dict(zip(self.output_names, self._run(examples[:1], self.output_names), strict=True))
        shapes = {}
        for name, values in results.items():
            if isinstance(values, np.ndarray) and values.size > self.batch_size and values.size % self.batch_size == 0:
                shapes[name] = values.shape[1:] if len(values) == self.batch_size else values.shape
        if not shapes:
            raise ValueError("none of its outputs has several numbers for each image; export it with its embedding")
        if wanted is None:
            return _likely_embedding(shapes, first_output=self.output_names[0])
        if wanted not in shapes:
            raise ValueError(f'it has no embedding named "{wanted}"; set output to one of: {", ".join(shapes)}')
        return wanted


def _likely_embedding(shapes: dict[str, tuple[int, ...]], first_output: str) -> str:
    """The output that can be an embedding, given each one's shape for one image. Of several, the model's first."""
    lengths = {name: int(np.prod(shape)) for name, shape in shapes.items()}
    names = [name for name in shapes if lengths[name] >= SHORTEST_EMBEDDING] or list(shapes)
    names = [name for name in names if lengths[name] in shapes[name]] or names  # vectors before feature maps
    names = [name for name in names if not CLASSIFIER_NAME.search(name)] or names
    named_as_embedding = [name for name in names if EMBEDDING_NAME.search(name)]
    if len(names) == 1 or first_output in (named_as_embedding or names):
        return names[0]
    if first_output not in names and len(named_as_embedding) == 1:
        return named_as_embedding[0]
    raise ValueError(f'any of its outputs {", ".join(names)} could be the embedding; add "output: NAME" to its YAML')


def _session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # PyTorch needs the same cores.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if len(onnx.load(path, load_external_data=False).graph.input) == 1:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    model = onnx.load(path)
    keep_only_image_input(model.graph)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def keep_only_image_input(graph: onnx.GraphProto) -> None:
    """Removes the weights and unused values that some exporters list as inputs."""
    internal = {tensor.name for tensor in graph.initializer} | {name for node in graph.node for name in node.output}
    inputs = [value for value in graph.input if value.name not in internal]
    if len(inputs) > 1:
        used = {name for node in graph.node for name in node.input}
        inputs = [value for value in inputs if value.name in used]
    if len(inputs) != 1:
        raise ValueError(f"it takes {len(inputs)} inputs; export it with the image as its only input")
    del graph.input[:]
    graph.input.extend(inputs)
