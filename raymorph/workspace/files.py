"""Writes that are whole or absent, whenever the process is killed."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from raymorph.errors import UserError


@contextmanager
def _staged(path: Path, data: bytes) -> Iterator[Path]:
    """The data on disk beside `path`, under a name that Parquet readers ignore."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def put_once(path: Path, data: bytes) -> None:
    """Writes the file unless it exists. The first writer wins."""
    with _staged(path, data) as temporary, suppress(FileExistsError):
        path.hardlink_to(temporary)


def replace(path: Path, data: bytes) -> None:
    with _staged(path, data) as temporary:
        temporary.replace(path)


def json_bytes(record: object) -> bytes:
    return json.dumps(record, indent=1, ensure_ascii=False).encode()


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise UserError(f"{path} is damaged; restore it from a copy") from None
