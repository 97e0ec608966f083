"""What users name as a file or folder: a local path or an `s3://` URL."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from raymorph.errors import UserError
from raymorph.storage.s3 import S3Path

StoragePath = Path | S3Path
Location = str | StoragePath
"""A file or folder as a user names it."""

READ_THREADS = 8

# For s3 one slash will do: pathlib turns s3://bucket into s3:/bucket, which must not become a local folder.
_URL = re.compile(r"(?P<scheme>s3(?=:/)|\w+(?=://)):/+(?P<bucket>[^/]*)/?(?P<key>.*)", re.IGNORECASE | re.DOTALL)


def to_path(location: Location) -> StoragePath:
    """The location as an absolute path, which means the same in every process. A bucket is checked for access."""
    if isinstance(location, S3Path):
        return location
    url = _URL.match(str(location))
    if not url:
        return Path(location).expanduser().resolve()
    # These messages do not repeat the URL, as it may hold a secret.
    if url["scheme"].lower() != "s3":
        raise UserError(f"a {url['scheme']}:// URL cannot be used; give a local path or s3://BUCKET/PREFIX")
    is_bucket_name = re.fullmatch(r"[\w.-]+", url["bucket"])
    has_query = re.search(r"\?.*=", url["key"])
    if not is_bucket_name or has_query:
        raise UserError("an S3 URL is s3://BUCKET/PREFIX and no more; credentials and endpoint go in the AWS settings")
    key = "/".join(name for name in url["key"].split("/") if name)
    path = S3Path(url["bucket"], key)
    path.check_access()
    return path


def list_files(folder: StoragePath, prefix: str = "", deep: bool = False) -> list[str]:
    """The sorted paths, within a folder, of the files that begin with `prefix`. Hidden files are left out.

    With `deep`, the files of its subfolders are included.
    """
    return sorted(_visible_files(folder, prefix, deep))


def is_empty(folder: StoragePath) -> bool:
    """Whether a folder is free to write in: it is no file itself, and has no visible file below it."""
    return not (folder.is_file() or any(_visible_files(folder, "", deep=True)))


def _visible_files(folder: StoragePath, prefix: str, deep: bool) -> Iterator[str]:
    names = folder.file_names(prefix, deep) if isinstance(folder, S3Path) else _local_files(folder, deep)
    for name in names:
        is_hidden = name.startswith(".") or "/." in name
        if name.startswith(prefix) and not is_hidden:
            yield name


def _local_files(folder: Path, deep: bool) -> Iterator[str]:
    if deep:
        yield from (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    elif folder.is_dir():
        yield from (entry.name for entry in os.scandir(folder) if not entry.is_dir())


def map_in_threads[Item, Result](read: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, with a few reads under way at once, as each waits on storage. Only those few results are held."""
    threads = ThreadPoolExecutor(READ_THREADS)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(threads.submit(read, item))
            if len(pending) == READ_THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
