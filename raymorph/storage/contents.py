"""Files that travel to workers with their work, so that no node needs to see where they came from."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from raymorph.errors import UserError
from raymorph.storage.paths import StoragePath


@dataclass(frozen=True)
class FileContents:
    origin: StoragePath
    data: bytes = field(repr=False)
    beside: dict[str, bytes] = field(default_factory=dict, repr=False)
    """Files that it refers to, by their paths from its folder."""

    @classmethod
    def read(cls, origin: StoragePath) -> "FileContents":
        return cls(origin, origin.read_bytes())

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """A temporary copy, for libraries that want a path. Complaints about it name the original."""
        with tempfile.TemporaryDirectory(prefix="raymorph-") as folder:
            for name, data in (self.beside | {self.origin.name: self.data}).items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(data)
            try:
                yield Path(folder, self.origin.name)
            except UserError as error:
                raise type(error)(str(error).replace(folder, str(self.origin.parent))) from None
