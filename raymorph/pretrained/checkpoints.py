"""Reading a published checkpoint without running anything in it, and loading it whole or not at all."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from raymorph.errors import UserError
from raymorph.pretrained.torch_files import read_torch_file

# Keys that show which model a file holds. The first of them that the file has counts.
_MODEL_BY_KEY = {
    "features.running_mean": "arcface or elasticface",
    "body.0.res_layer.5.fc1.weight": "arcface",
    "body.0.res_layer.4.running_mean": "curricularface",
    "features.module.conv1.weight": "magface",
    "module.features.conv1.weight": "magface",
    "model.input_layer.0.weight": "adaface",
    "model.net.input_layer.0.weight": "adaface",
    "conv2d_1a.conv.weight": "facenet",
    "cells.0.preproc0.net.0.weight": "pocketnet",
    "conv1_1.weight": "vggface",
    "dw_conv.depthwise.weight": "mobilefacenet",
    "ssh1.conv3X3.0.weight": "retinaface",
    "encoder.styles.0.linear.weight": "stylegan2",
    "quantize.embedding.weight": "vq-f4",
    "features.28.weight": "vgg16",
}
_BATCH_COUNTER = "num_batches_tracked"  # Older files lack it, and it has no part in an embedding.
_HEADER_START = 8  # A safetensors file has the length of its JSON header in its first eight bytes.


@dataclass(frozen=True)
class CheckpointLayout:
    """Our version of a published network, still without weights, and the names that its layers have in the file."""

    network: nn.Module
    names: Sequence[str]
    """The published name of each of the network's `weighted_layers`, in their order."""

    def key_map(self) -> dict[str, str]:
        """Maps each key of the published file to the key in our network."""
        our_layers = weighted_layers(self.network).items()
        our_keys = {}
        for published_name, (our_name, layer) in zip(self.names, our_layers, strict=True):
            for tensor_name in layer.state_dict():
                if tensor_name != _BATCH_COUNTER:
                    our_keys[f"{published_name}.{tensor_name}"] = f"{our_name}.{tensor_name}"
        return our_keys

    def shapes(self) -> dict[str, torch.Size]:
        """The shape of the tensor that the published file must have under each key."""
        state = self.network.state_dict()
        return {published_key: state[our_key].shape for published_key, our_key in self.key_map().items()}


def weighted_layers(network: nn.Module) -> dict[str, nn.Module]:
    """The innermost layers that hold any tensors, by name."""
    return {name: layer for name, layer in network.named_modules() if not any(layer.children()) and layer.state_dict()}


class Checkpoint:
    """The tensors of a file that is meant to hold the model named `model`."""

    def __init__(self, path: Path, model: str) -> None:
        self.path = path
        self.model = model
        self.remedy = f"for the right file see: raymorph weights {model}"
        try:
            self.tensors = _read_tensors(path)
        except Exception:  # A damaged pickle can raise anything.
            raise UserError(
                f"{path} cannot be read as {model}: it is damaged, is no checkpoint, "
                f"or holds objects that are unsafe to load; {self.remedy}"
            ) from None

    def has(self, prefix: str) -> bool:
        """Whether any key begins with `prefix`."""
        return any(key.startswith(prefix) for key in self.tensors)

    def fill(self, port: CheckpointLayout, unused: tuple[str, ...] = ()) -> nn.Module:
        """Loads the tensors into the network of `port`, and returns that network.

        The file must have exactly the network's tensors, apart from keys that begin with one of `unused`, such as a
        classifier's.
        """
        expected_shapes = port.shapes()
        shapes = {key: tensor.shape for key, tensor in self.tensors.items() if not key.startswith(unused)}
        if shapes != expected_shapes:
            reason = self._describe_mismatch(shapes, expected_shapes)
            raise UserError(f"{self.path} is not {self.model}: {reason}; {self.remedy}")
        counters = {key: torch.tensor(0) for key in port.network.state_dict() if key.endswith(_BATCH_COUNTER)}
        weights = {our_key: self.tensors[published_key].float() for published_key, our_key in port.key_map().items()}
        port.network.load_state_dict(weights | counters, assign=True)
        return port.network

    def _describe_mismatch(self, shapes: dict[str, torch.Size], expected_shapes: dict[str, torch.Size]) -> str:
        """Names the other model that the file seems to hold, or else the first key that differs."""
        likely_model = self._guess_model()
        if likely_model and self.model not in likely_model.split():
            return f"it looks like {likely_model}"
        key = next(key for key in expected_shapes | shapes if shapes.get(key) != expected_shapes.get(key))
        if key not in shapes:
            return f'it lacks "{key}"'
        if key not in expected_shapes:
            return f'it has an unknown "{key}"'
        return f'"{key}" has the shape {tuple(shapes[key])}, not {tuple(expected_shapes[key])}'

    def _guess_model(self) -> str | None:
        for key, model in _MODEL_BY_KEY.items():
            if self.has(key) or self.has(f"module.{key}"):
                return model
        return None


def _read_tensors(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors or PyTorch file, whatever its name ends in."""
    with path.open("rb") as file:
        is_safetensors = file.read(_HEADER_START + 1)[_HEADER_START:] == b"{"
    stored: Any = safetensors.torch.load(path.read_bytes()) if is_safetensors else read_torch_file(path)
    state = stored.get("state_dict", stored)
    tensors = {key: value for key, value in state.items() if isinstance(value, Tensor)}
    return {key: tensor for key, tensor in tensors.items() if not key.endswith(_BATCH_COUNTER)}
