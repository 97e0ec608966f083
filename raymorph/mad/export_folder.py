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

from raymorph.errors import Damaged, UserError
from raymorph.faces.labels import SPLITS
from raymorph.mad.exported import ImageRecord
from raymorph.storage import files
from raymorph.storage.locks import lock_at
from raymorph.storage.paths import StoragePath, is_empty, list_files, map_in_threads
from raymorph.workspace.records import read_record

FORMAT = 2  # Raise it when the same settings give other files, so that an export is never finished by two releases.
KEY_FILE = "export.json"
RECEIPTS_FOLDER = ".progress"


@dataclass(frozen=True)
class ExportFolder:
    """The folder that one export writes to."""

    root: StoragePath
    key: str
    """A hash of all that shapes the export's files."""

    @contextmanager
    def claimed(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Holds the folder for this export. It must be empty, or hold what an earlier try of this export wrote."""
        self._check_is_available()  # A folder that is refused gets no lock file.
        lock = lock_at(self.root / RECEIPTS_FOLDER / ".lock")

        def refuse() -> None:
            raise UserError(f"another command is already exporting to {self.root}; wait for it to end")

        lock.acquire(refuse)
        try:
            self._check_is_available()  # Another export may have come and gone since the first check.
            self._remove_leftovers()
            record = {"format": FORMAT, "settings": settings, "content": self.key}
            files.replace(self.root / KEY_FILE, files.json_bytes(record))
            yield
        finally:
            lock.release()

    def check_is_visible(self) -> None:
        """Refuses a node that does not share the folder, so that a worker never writes to its own disk."""
        if not (self.root / KEY_FILE).is_file():
            raise UserError(f"a node of the cluster cannot see {self.root}; export to S3 or a shared disk")

    def write_batch(self, number: int, contents: Mapping[str, bytes], records: Sequence[ImageRecord]) -> None:
        """Writes a batch's files, given by their paths in the folder, and then its receipt."""
        checksums = {path: _checksum(data) for path, data in contents.items()}
        receipt = {"checksums": checksums, "entries": [vars(record) for record in records]}
        with files.explaining_disk_errors(self.root):
            self._write_files(contents)
        files.replace(self._receipt_path(number), json.dumps(receipt).encode())

    def has_batch(self, number: int) -> bool:
        """Whether every file of the batch is there, just as it was written."""
        try:
            checksums = read_record(self._receipt_path(number), {"checksums": dict})["checksums"]
            stored_checksums = map_in_threads(lambda path: _checksum((self.root / path).read_bytes()), checksums)
            return list(stored_checksums) == list(checksums.values())
        except Damaged, FileNotFoundError:
            return False

    def image_records(self, batch_numbers: Sequence[int]) -> Iterator[ImageRecord]:
        """The records of the images in these finished batches, in order."""
        for receipt in map_in_threads(lambda number: files.read_json(self._receipt_path(number)), batch_numbers):
            for values in receipt["entries"]:
                yield ImageRecord(**values)

    def _receipt_path(self, number: int) -> StoragePath:
        return self.root / RECEIPTS_FOLDER / f"{self.key}-{number}.json"

    def _write_files(self, contents: Mapping[str, bytes]) -> None:
        if not isinstance(self.root, Path):  # It is on S3.
            list(map_in_threads(lambda path: files.replace(self.root / path, contents[path]), contents))
            return
        # A file that a crash cuts short fails its checksum, so on a disk none needs to be flushed on its own.
        for folder in {path.rpartition("/")[0] for path in contents}:
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        for path, data in contents.items():
            (self.root / path).write_bytes(data)

    def _remove_leftovers(self) -> None:
        """Deletes the receipts of an export that was here before, and the lists that a kill left half written."""
        for name in list_files(self.root / RECEIPTS_FOLDER):
            if not name.startswith(self.key):
                (self.root / RECEIPTS_FOLDER / name).unlink()
        if isinstance(self.root, Path):
            for folder in (self.root, *(self.root / split for split in SPLITS)):
                files.remove_half_written(folder)

    def _check_is_available(self) -> None:
        """Refuses a folder that holds anything but this export."""
        if is_empty(self.root):
            return
        try:
            record = read_record(self.root / KEY_FILE, {"content": str})
        except Damaged, NotADirectoryError:
            self._check_has_receipts()
            return
        if record["content"] == self.key:
            return
        if record.get("format") != FORMAT:
            raise UserError(
                f"{self.root} holds an export by another release of raymorph; empty it or name a new folder"
            )
        raise UserError(f"{self.root} holds an export of other morphs or settings; empty it or name a new folder")

    def _check_has_receipts(self) -> None:
        """Refuses a folder whose key file is lost, unless its receipts say that its images are this export's."""
        has_receipts = bool(list_files(self.root / RECEIPTS_FOLDER, self.key))
        has_images = any(not is_empty(self.root / split) for split in SPLITS)
        if not (has_receipts and has_images):
            raise UserError(f"{self.root} is in use and is no export of these settings; name a new or empty folder")


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]
