"""The folder of an export: whose it is, and which of its files are known to be whole.

Each batch of files leaves a receipt, which has their checksums and their lines of the manifest. A receipt is named
after the export's key, so that of another export is never read, and it counts only while its files match it.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raymorph.errors import UserError
from raymorph.faces.labels import SPLITS
from raymorph.mad.exported import Entry
from raymorph.storage import files
from raymorph.storage.locks import lock_at
from raymorph.storage.paths import StoragePath, is_empty, list_files, map_in_threads

FORMAT = 2  # Raise it when the same settings give other files, so that an export is never finished by two releases.
RECORD = "export.json"
RECEIPTS = ".progress"


@dataclass(frozen=True)
class ExportFolder:
    root: StoragePath
    key: str
    """A hash of all that shapes the export's files."""

    @contextmanager
    def claimed(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Holds the folder for this export. It must be empty, or hold what an earlier try of this export wrote."""
        self._check_is_available()  # A folder that is refused gets no lock file.
        lock = lock_at(self.root / RECEIPTS / ".lock")

        def busy() -> None:
            raise UserError(f"another command is already exporting to {self.root}; wait for it to end")

        lock.acquire(busy)
        try:
            self._check_is_available()
            self._remove_leftovers()
            record = {"format": FORMAT, "settings": settings, "content": self.key}
            files.replace(self.root / RECORD, files.json_bytes(record))
            yield
        finally:
            lock.release()

    def check_is_visible(self) -> None:
        """Keeps a worker from writing to its own node's disk."""
        if not (self.root / RECORD).is_file():
            raise UserError(f"a node of the cluster cannot see {self.root}; export to S3 or a shared disk")

    def write_batch(self, number: int, contents: Mapping[str, bytes], entries: Sequence[Entry]) -> None:
        """Writes a batch's files, given by their paths in the folder, and then its receipt."""
        checksums = {path: _checksum(data) for path, data in contents.items()}
        receipt = {"checksums": checksums, "entries": [vars(entry) for entry in entries]}
        with files.explaining_disk_errors(self.root):
            self._write_files(contents)
        files.replace(self._receipt(number), json.dumps(receipt).encode())

    def has_batch(self, number: int) -> bool:
        """Whether every file of the batch is there, just as it was written."""
        try:
            checksums = _read_record(self._receipt(number))["checksums"]
            stored = map_in_threads(lambda path: _checksum((self.root / path).read_bytes()), checksums)
            return list(stored) == list(checksums.values())
        except (FileNotFoundError, KeyError):
            return False

    def entries(self, numbers: Sequence[int]) -> Iterator[Entry]:
        """The images of these finished batches, in order."""
        for receipt in map_in_threads(lambda number: files.read_json(self._receipt(number)), numbers):
            for values in receipt["entries"]:
                yield Entry(**values)

    def _receipt(self, number: int) -> StoragePath:
        return self.root / RECEIPTS / f"{self.key}-{number}.json"

    def _write_files(self, contents: Mapping[str, bytes]) -> None:
        if not isinstance(self.root, Path):
            list(map_in_threads(lambda path: files.replace(self.root / path, contents[path]), contents))
            return
        # A file that a crash cuts short fails its checksum, so on a disk none needs to be flushed on its own.
        for folder in {path.rpartition("/")[0] for path in contents}:
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        for path, data in contents.items():
            (self.root / path).write_bytes(data)

    def _remove_leftovers(self) -> None:
        """Deletes the receipts of an export that was here before, and the lists that a kill left half written."""
        for name in list_files(self.root / RECEIPTS):
            if not name.startswith(self.key):
                (self.root / RECEIPTS / name).unlink()
        if isinstance(self.root, Path):
            for folder in (self.root, *(self.root / split for split in SPLITS)):
                files.remove_half_written(folder)

    def _check_is_available(self) -> None:
        if is_empty(self.root):
            return
        record = _read_record(self.root / RECORD)
        if record.get("content") == self.key:
            return
        if "content" in record and record.get("format") != FORMAT:
            raise UserError(
                f"{self.root} holds an export by another release of raymorph; empty it or name a new folder"
            )
        if "content" in record:
            raise UserError(f"{self.root} holds an export of other morphs or settings; empty it or name a new folder")
        # Without a readable record, only the receipts say whose the images are.
        has_receipts = bool(list_files(self.root / RECEIPTS, self.key))
        has_images = any(not is_empty(self.root / split) for split in SPLITS)
        if not (has_receipts and has_images):
            raise UserError(f"{self.root} is in use and is no export of these settings; name a new or empty folder")


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def _read_record(path: StoragePath) -> dict[str, Any]:
    """A JSON file's values. One that is missing or damaged has none."""
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}
