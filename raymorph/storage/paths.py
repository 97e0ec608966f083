"""What users name as a file or folder: a local path or an `s3://` URL."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from raymorph.errors import UserError
from raymorph.storage.s3 import S3Path

StoragePath = Path | S3Path
Location = str | StoragePath

A = TypeVar("A")
B = TypeVar("B")
THREADS = 8


def to_path(location: Location) -> StoragePath:
    """Absolute, so that it means the same in every process."""
    if isinstance(location, S3Path):
        return location
    # pathlib turns s3://bucket into s3:/bucket, which must not become a local folder.
    if not (url := re.match(r"(s3(?=:/)|\w+(?=://)):/+([^/]*)/?(.*)", str(location), re.IGNORECASE | re.DOTALL)):
        return Path(location).expanduser().resolve()
    scheme, bucket, key = url.groups()
    # These messages do not repeat the URL, as it may hold a secret.
    if scheme.lower() != "s3":
        raise UserError(f"a {scheme}:// URL cannot be used; give a local path or s3://BUCKET/PREFIX")
    if not re.fullmatch(r"[\w.-]+", bucket) or re.search(r"\?.*=", key):
        raise UserError("an S3 URL is s3://BUCKET/PREFIX and no more; credentials and endpoint go in the AWS settings")
    path = S3Path(bucket, "/".join(filter(None, key.split("/"))))
    path.reach()
    return path


def list_files(folder: StoragePath, prefix: str = "", deep: bool = False) -> list[str]:
    """The sorted paths, within a folder, of the files that begin with `prefix`. Hidden files are left out."""
    return sorted(_names(folder, prefix, deep))


def is_empty(folder: StoragePath) -> bool:
    """Whether it is free to write in: no file, and none below it."""
    return not (folder.is_file() or any(_names(folder, "", deep=True)))


def _names(folder: StoragePath, prefix: str, deep: bool) -> Iterator[str]:
    if isinstance(folder, S3Path):
        found: Iterable[str] = folder.names(prefix, deep)
    elif deep:
        found = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    else:
        found = (entry.name for entry in os.scandir(folder) if not entry.is_dir()) if folder.is_dir() else ()
    return (name for name in found if name.startswith(prefix) and "/." not in f"/{name}")


def map_in_threads(read: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """`map` with a few reads under way at once, as each waits on storage. Only those few results are held."""
    pool, waiting = ThreadPoolExecutor(THREADS), deque[Future[B]]()
    try:
        for item in items:
            waiting.append(pool.submit(read, item))
            if len(waiting) == THREADS:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
