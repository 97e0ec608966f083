"""An FR system that was found and checked, in the form in which it travels to a worker."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import torch

from raymorph.recognition.system import Description, System
from raymorph.storage.contents import FileContents
from raymorph.storage.hashing import digest

Loader = Callable[[Path, Description], System]
"""Builds a system from its weights file and its description."""


@dataclass(frozen=True)
class InstalledSystem:
    """A system whose weights were found and checked. It takes them along to a worker."""

    name: str
    file: FileContents
    """The weights file. For a plug-in it is only the module's path, as each worker imports that for itself."""
    sha256: str
    description: Description
    loader: Loader
    variant: tuple[str, ...] = ()
    """What else shapes its embeddings: an ONNX output other than the first, or a rewrite that had to be left out.
    It keeps them apart from embeddings that were stored for the same file without it."""
    why_no_gradient: str | None = None
    """Why it cannot be optimised against, and what to do about that. It is None if it can be."""
    optimising_loader: Loader | None = None
    """Loads the form that is optimised against, if that is not the form that scores."""

    @property
    def key(self) -> str:
        """The name under which its embeddings are stored. It changes with anything that changes an embedding."""
        return digest(self.sha256, self.description.key_fields(), *self.variant)

    def load(self, *, for_optimising: bool = False) -> System:
        """Builds the system, on the CPU."""
        loader = self.loader
        if for_optimising and self.optimising_loader:
            loader = self.optimising_loader
        # Weights that were made in inference mode could never pass a gradient back.
        with self.file.on_disk() as path, torch.inference_mode(False):
            return loader(path, self.description)

    def record(self, weight: float = 1.0) -> dict[str, object]:
        """What a run or a model stores about a system that has this weight in its loss."""
        return {"name": self.name, "sha256": self.sha256, "key": self.key, "weight": weight}

    def is_among(self, records: Iterable[dict[str, object]]) -> bool:
        """Whether it is one of the recorded systems, under any name or in another form of its weights."""
        return any(record["name"] == self.name or record["sha256"] == self.sha256 for record in records)
