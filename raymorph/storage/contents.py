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
    """A file held in memory, with the path that it was read from."""

    origin: StoragePath
    data: bytes = field(repr=False)
    companions: dict[str, bytes] = field(default_factory=dict, repr=False)
    """The other files that this one refers to, by their paths from its folder."""

    @classmethod
    def read(cls, origin: StoragePath) -> "FileContents":
        return cls(origin, origin.read_bytes())

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """A temporary copy, for libraries that want a path. A `UserError` about the copy names the original."""
        with tempfile.TemporaryDirectory(prefix="raymorph-") as folder:
            data_by_name = self.companions | {self.origin.name: self.data}
            for name, data in data_by_name.items():
                copy = Path(folder, name)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(data)
            try:
                yield Path(folder, self.origin.name)
            except UserError as error:
                message = str(error).replace(folder, str(self.origin.parent))
                raise type(error)(message) from None
