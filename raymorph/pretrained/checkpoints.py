"""Reading a published checkpoint without running anything in it, and loading it whole or not at all."""

import warnings
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from raymorph.errors import UserError

# A key that gives a model away. The first that a file has counts.
_SIGNS = {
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
_COUNTER = "num_batches_tracked"  # Older files lack it, and it has no part in an embedding.


class _Ignored:
    """Is made in place of a trainer's bookkeeping, so that none of that code is imported or run."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


_STAND_INS: list[Any] = [
    (_Ignored, "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint"),
    (OrderedDict, "pytorch_lightning.utilities.parsing.AttributeDict"),
    (_Ignored, "argparse.Namespace"),
    (_Ignored, "numpy.core.multiarray.scalar"),
    (_Ignored, "numpy._core.multiarray.scalar"),
    (_Ignored, "numpy.dtype"),
]


@dataclass(frozen=True)
class CheckpointLayout:
    """A network without weights, and the published names of those of its layers that have any, in its own order."""

    network: nn.Module
    names: Sequence[str]

    def slots(self) -> dict[str, str]:
        """Our key for each published one."""
        layers = zip(self.names, weighted_layers(self.network).items(), strict=True)
        return {
            f"{name}.{key}": f"{ours}.{key}"
            for name, (ours, layer) in layers
            for key in layer.state_dict()
            if key != _COUNTER
        }

    def layout(self) -> dict[str, torch.Size]:
        state = self.network.state_dict()
        return {published: state[ours].shape for published, ours in self.slots().items()}


def weighted_layers(network: nn.Module) -> dict[str, nn.Module]:
    return {name: layer for name, layer in network.named_modules() if not any(layer.children()) and layer.state_dict()}


class Checkpoint:
    """The tensors of a file that is meant to be `model`."""

    def __init__(self, path: Path, model: str) -> None:
        self.path, self.model = path, model
        self.remedy = f"for the right file see: raymorph weights {model}"
        try:
            self.tensors = _read(path)
        except Exception:  # A damaged pickle can raise anything.
            raise UserError(
                f"{path} cannot be read as {model}: it is damaged, is no checkpoint, "
                f"or holds objects that are unsafe to load; {self.remedy}"
            ) from None

    def has(self, prefix: str) -> bool:
        return any(key.startswith(prefix) for key in self.tensors)

    def fill(self, port: CheckpointLayout, unused: tuple[str, ...] = ()) -> nn.Module:
        """The network with its weights. Only keys that begin as in `unused`, a classifier's, may be left over."""
        layout = port.layout()
        found = {key: tensor.shape for key, tensor in self.tensors.items() if not key.startswith(unused)}
        if found != layout:
            raise UserError(f"{self.path} {self._mismatch(found, layout)}; {self.remedy}")
        counters = {key: torch.tensor(0) for key in port.network.state_dict() if key.endswith(_COUNTER)}
        weights = {ours: self.tensors[published].float() for published, ours in port.slots().items()}
        port.network.load_state_dict(weights | counters, assign=True)
        return port.network

    def _mismatch(self, found: dict[str, torch.Size], layout: dict[str, torch.Size]) -> str:
        likeness = next((model for key, model in _SIGNS.items() if self.has(key) or self.has(f"module.{key}")), "")
        if likeness and self.model not in likeness.split():
            return f"is not {self.model}: it looks like {likeness}"
        key = next(key for key in layout | found if found.get(key) != layout.get(key))
        if key in found and key in layout:
            return f'is not {self.model}: "{key}" has the shape {tuple(found[key])}, not {tuple(layout[key])}'
        return f'is not {self.model}: it {"has an unknown" if key in found else "lacks"} "{key}"'


def _read(path: Path) -> dict[str, Tensor]:
    with path.open("rb") as file:
        if file.read(9)[8:] == b"{":  # the header, after its length
            stored: Any = safetensors.torch.load(path.read_bytes())
        else:
            file.seek(0)
            with torch.serialization.safe_globals(_STAND_INS), warnings.catch_warnings(action="ignore"):
                stored = torch.load(file, map_location="cpu", weights_only=True)
    tensors = stored.get("state_dict", stored)
    return {key: value for key, value in tensors.items() if isinstance(value, Tensor) and not key.endswith(_COUNTER)}
