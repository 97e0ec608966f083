"""Writing files so that each is either whole or absent, whenever the process is killed."""

import errno
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from raymorph.errors import Damaged, DiskError, cause_and_remedy
from raymorph.storage.paths import StoragePath, list_files
from raymorph.storage.s3 import S3Path

# How file systems without hard links, such as exFAT and many network mounts, refuse one.
_NO_HARD_LINKS = {errno.EPERM, errno.EACCES, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL}
_STAGED_NAMES = f".{'[0-9a-f]' * 32}.tmp"  # a glob for the names that `_staged` gives


@contextmanager
def explaining_disk_errors(path: StoragePath) -> Iterator[None]:
    """Turns an `OSError` of a block that writes to `path` into a `DiskError` with the cause and the next step."""
    try:
        yield
    except OSError as error:
        raise DiskError(f"{path} cannot be written: {cause_and_remedy(error)}") from error


@contextmanager
def _staged(path: Path, data: bytes) -> Iterator[Path]:
    """A temporary file that holds the data, beside `path` and under a hidden name that Parquet readers ignore."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    with explaining_disk_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            yield temporary
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """A temporary folder, for files on their way to S3."""
    with (
        explaining_disk_errors(Path(tempfile.gettempdir())),
        tempfile.TemporaryDirectory(prefix="raymorph-") as folder,
    ):
        yield Path(folder)


def remove_half_written(folder: Path) -> None:
    """Deletes the hidden files that killed writes left in a folder. Nobody else may be writing to it."""
    for temporary in folder.glob(_STAGED_NAMES):
        temporary.unlink()


def put_once(path: StoragePath, data: bytes) -> bool:
    """Writes the file unless it exists, so that the first writer wins.

    True means that this call wrote it. False means that another did, or on S3 that this call's reply was lost.
    """
    if isinstance(path, S3Path):
        return path.put(data, IfNoneMatch="*")
    with _staged(path, data) as temporary:
        try:
            path.hardlink_to(temporary)  # Unlike a rename, a link never replaces a file.
        except FileExistsError:
            return False
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            raise DiskError(
                f"{path} cannot be written: its disk has no hard links; "
                "use a folder on another file system, such as ext4 or APFS, or on S3"
            ) from error
    return True


def replace(path: StoragePath, data: bytes) -> None:
    """Writes the file in one step, whether or not it exists."""
    if isinstance(path, S3Path):
        path.put(data)
        return
    with _staged(path, data) as temporary:
        temporary.replace(path)


@contextmanager
def writing(path: StoragePath) -> Iterator[TextIO]:
    """Opens a text file of any length for writing. It replaces the file at `path` only if the block ends well."""
    with _local_draft(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        yield file


@contextmanager
def _local_draft(path: StoragePath) -> Iterator[Path]:
    """A file on a local disk, which becomes the file at `path` if the block ends well."""
    if isinstance(path, Path):
        with _staged(path, b"") as draft:
            yield draft
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.replace(path)
    else:
        with _scratch_folder() as scratch:
            draft = scratch / "text"
            yield draft
            path.upload(draft)


@contextmanager
def local_folder(folder: StoragePath) -> Iterator[Path]:
    """A local folder for a library that can only write to a disk. For S3, its files are uploaded afterwards."""
    if isinstance(folder, Path):
        with explaining_disk_errors(folder):
            yield folder
        return
    with _scratch_folder() as scratch:
        yield scratch
        for name in list_files(scratch, deep=True):
            replace(folder / name, (scratch / name).read_bytes())


def json_bytes(record: object) -> bytes:
    """The record as a JSON file that people can read."""
    return json.dumps(record, indent=1, ensure_ascii=False).encode()


def read_json(path: StoragePath, remedy: str = "restore it from a copy") -> dict[str, Any]:
    """The content of a JSON file that raymorph wrote. If it is damaged, the error advises the `remedy`."""
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise Damaged(f"{path} is damaged; {remedy}") from None
