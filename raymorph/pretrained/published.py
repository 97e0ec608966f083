"""A network that its makers have published: its files, and how to read them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from raymorph.pretrained.checkpoints import CheckpointLayout
from raymorph.pretrained.weights import Weights
from raymorph.storage.contents import FileContents


class Published(NamedTuple):
    """The weights of a published network, and the function that makes the network from their file."""

    weights: Weights
    load: Callable[[Path], Any]

    def load_from(self, file: FileContents) -> Any:
        """The network, made from a file that has been read already."""
        with file.on_disk() as path:
            return self.load(path)


class SameKeys(CheckpointLayout):
    """The layout of a network whose tensors already have their published names."""

    def key_map(self) -> dict[str, str]:
        return {key: key for key in self.network.state_dict() if not key.endswith("num_batches_tracked")}
