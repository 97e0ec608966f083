"""An ONNX model as ONNX Runtime runs it. This is the reference for any other form of the model."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from raymorph.errors import UserError
from raymorph.recognition.onnx_input import InputLayout, as_input_type, check_input_type, remove_spare_inputs

SHORTEST_EMBEDDING = 5
"""Beside a longer output, a shorter one is taken for a norm, a quality, a pose or a box."""
CLASSIFIER_NAME = re.compile(r"logit|softmax|prob|score|class", re.IGNORECASE)
EMBEDDING_NAME = re.compile(r"emb", re.IGNORECASE)
LOG_ONLY_FATAL_ERRORS = 4


class RuntimeNetwork(nn.Module):
    """Maps images (N, C, H, W) to embeddings (N, D), on the CPU and with no gradient."""

    def __init__(self, path: Path, examples: Tensor, output: str | None) -> None:
        """`output` names the embedding. If it is None, the outputs for `examples` show which one that is."""
        super().__init__()
        self.session = _open_session(path)
        self.input = self.session.get_inputs()[0]
        self.layout = InputLayout.from_shape(self.input.shape)
        # A free batch takes one image, as a model with dynamic quantisation mixes the images of a batch.
        self.batch_size = self.layout.batch_size or 1
        element_type = self.input.type.removeprefix("tensor(").removesuffix(")")
        self.input_dtype = np.dtype("float32" if element_type == "float" else element_type)
        self.layout.check(examples)
        check_input_type(examples, self.input_dtype)

        self.output_names = [value.name for value in self.session.get_outputs()]
        self.output = self._choose_output(examples, output)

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
        pixels = self.layout.arrange(torch.cat([batch, filler])).numpy()
        if not self.layout.has_batch_axis:
            pixels = pixels[0]
        return self.session.run(outputs, {self.input.name: as_input_type(pixels, self.input_dtype)})

    def _choose_output(self, examples: Tensor, requested: str | None) -> str:
        """The name of the output that holds the embedding: the requested one, or else the likely one."""
        shapes = self._candidate_shapes(examples)
        if not shapes:
            raise ValueError("none of its outputs has several numbers for each image; export it with its embedding")
        if requested is None:
            return _likely_embedding(shapes, first_output=self.output_names[0])
        if requested not in shapes:
            raise ValueError(f'it has no embedding named "{requested}"; set output to one of: {", ".join(shapes)}')
        return requested

    def _candidate_shapes(self, examples: Tensor) -> dict[str, tuple[int, ...]]:
        """The shape, for one image, of each output that has several numbers for each image."""
        outputs = self._run(examples[:1], self.output_names)
        shapes = {}
        for name, values in zip(self.output_names, outputs, strict=True):
            if isinstance(values, np.ndarray) and values.size > self.batch_size and values.size % self.batch_size == 0:
                has_batch_axis = len(values) == self.batch_size
                shapes[name] = values.shape[1:] if has_batch_axis else values.shape
        return shapes


def _likely_embedding(shapes: dict[str, tuple[int, ...]], first_output: str) -> str:
    """The output that can be an embedding, given each one's shape for one image. Of several, the model's first."""
    lengths = {name: int(np.prod(shape)) for name, shape in shapes.items()}
    # Each test narrows the candidates, unless it would leave none.
    names = list(shapes)
    names = [name for name in names if lengths[name] >= SHORTEST_EMBEDDING] or names
    names = [name for name in names if lengths[name] in shapes[name]] or names  # vectors before feature maps
    names = [name for name in names if not CLASSIFIER_NAME.search(name)] or names
    if len(names) == 1:
        return names[0]

    named_as_embedding = [name for name in names if EMBEDDING_NAME.search(name)]
    if first_output in (named_as_embedding or names):
        return first_output
    if first_output not in names and len(named_as_embedding) == 1:
        return named_as_embedding[0]
    raise ValueError(f'any of its outputs {", ".join(names)} could be the embedding; add "output: NAME" to its YAML')


def _open_session(path: Path) -> onnxruntime.InferenceSession:
    """A session on the CPU that runs the graph as it is written, and takes the image as its first input."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = LOG_ONLY_FATAL_ERRORS
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # PyTorch needs the same cores.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    inputs = onnx.load(path, load_external_data=False).graph.input
    if len(inputs) == 1:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    model = onnx.load(path)
    remove_spare_inputs(model.graph)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
