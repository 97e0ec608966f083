"""Writes that are whole or absent, whenever the process is killed."""

import errno
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

from raymorph.errors import Damaged, DiskError, cause_and_remedy
from raymorph.storage.paths import StoragePath, list_files
from raymorph.storage.s3 import S3Path

# How file systems without hard links, such as exFAT and many network mounts, refuse one.
_NO_HARD_LINKS = {errno.EPERM, errno.EACCES, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL}


@contextmanager
def explaining_disk_errors(path: StoragePath) -> Iterator[None]:
    """Turns an `OSError` of a block that writes to `path` into a `DiskError` with the cause and the next step."""
    try:
        yield
    except OSError as error:
        raise DiskError(f"{path} cannot be written: {cause_and_remedy(error)}") from error


@contextmanager
def _staged(path: Path, data: bytes) -> Iterator[Path]:
    """The data on disk beside `path`, under a name that Parquet readers ignore."""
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
    for temporary in folder.glob(f".{'[0-9a-f]' * 32}.tmp"):
        temporary.unlink()


def put_once(path: StoragePath, data: bytes) -> bool:
    """Writes the file unless it exists: the first writer wins. True means that this one certainly did."""
    if isinstance(path, S3Path):
        return path.put(data, IfNoneMatch="*")
    with _staged(path, data) as temporary:
        try:
            path.hardlink_to(temporary)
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
    if isinstance(path, S3Path):
        path.put(data)
        return
    with _staged(path, data) as temporary:
        temporary.replace(path)


@contextmanager
def writing(path: StoragePath) -> Iterator[TextIO]:
    """For a text of any length. It waits on a disk, and replaces the file when the block ends well."""
    with ExitStack() as stack:
        if isinstance(path, Path):
            temporary = stack.enter_context(_staged(path, b""))
        else:
            temporary = stack.enter_context(_scratch_folder()) / "text"
        with temporary.open("w", encoding="utf-8", newline="") as file:
            yield file
        if isinstance(path, Path):
            temporary.replace(path)
        else:
            path.upload(temporary)


@contextmanager
def local_folder(folder: StoragePath) -> Iterator[Path]:
    """For a library that writes to a disk only. On S3, its files are stored when the block ends."""
    if isinstance(folder, Path):
        with explaining_disk_errors(folder):
            yield folder
        return
    with _scratch_folder() as scratch:
        yield scratch
        for name in list_files(scratch, deep=True):
            replace(folder / name, (scratch / name).read_bytes())


def json_bytes(record: object) -> bytes:
    return json.dumps(record, indent=1, ensure_ascii=False).encode()


def read_json(path: StoragePath) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise Damaged(f"{path} is damaged; restore it from a copy") from None
