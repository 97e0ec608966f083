"""Keeping two commands from the same work: a file lock on a disk, and a lease on S3."""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from filelock import FileLock, Timeout

from raymorph.storage.files import explaining_disk_errors
from raymorph.storage.paths import StoragePath
from raymorph.storage.s3 import LONG_TIMEOUT, SHORT_TIMEOUT, S3Path, StorageError

RENEW_SECONDS = 3.0
POLL_SECONDS = 1.0
SILENT_POLLS = 20
"""A lease that is unchanged for this many polls has lost its holder. Polls are counted, not timed, so that neither
an outage nor another machine's clock can end it."""


class Lock(Protocol):
    """A lock that all commands share, on whichever machine they run."""

    def acquire(self, busy: Callable[[], None]) -> None:
        """Waits for the lock. If a living command holds it, `busy` is called once, and may raise."""

    def is_held(self) -> bool:
        """Whether this command, having acquired the lock, still has it."""

    def release(self) -> None: ...


def lock_at(path: StoragePath) -> Lock:
    """The lock that is kept in this file."""
    return _Lease(path) if isinstance(path, S3Path) else _LocalLock(path)


class _LocalLock:
    """A file lock, which ends with its process."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = FileLock(path)

    def acquire(self, busy: Callable[[], None]) -> None:
        with explaining_disk_errors(self.path.parent):
            try:
                self.lock.acquire(blocking=False)
            except Timeout:
                busy()
                self.lock.acquire()

    def is_held(self) -> bool:
        return True

    def release(self) -> None:
        self.lock.release()


class _LeaseState(NamedTuple):
    is_ours: bool
    etag: str | None
    """The version of the lease's object, or None if there is no such object."""


class _Lease:
    """An S3 object that its holder keeps rewriting, always on condition that nobody else has."""

    def __init__(self, path: S3Path) -> None:
        self.path = path
        self.holder_id = uuid.uuid4().hex.encode()
        self.is_released = threading.Event()
        self.renewal_thread = threading.Thread(target=self._keep_renewing, daemon=True)

    def acquire(self, busy: Callable[[], None]) -> None:
        last_etag = None
        silent_polls = 0
        has_called_busy = False
        while True:
            is_ours, etag = self._read()
            if is_ours:
                self.renewal_thread.start()
                return
            is_abandoned = etag == last_etag and silent_polls >= SILENT_POLLS
            if etag is None or is_abandoned:
                self._write_over(etag)  # The next read tells whether this write won.
                continue
            was_renewed = last_etag is not None and etag != last_etag
            if was_renewed and not has_called_busy:
                busy()
                has_called_busy = True
            silent_polls = silent_polls + 1 if etag == last_etag else 0
            last_etag = etag
            time.sleep(POLL_SECONDS)

    def is_held(self) -> bool:
        return self._read().is_ours

    def release(self) -> None:
        self.is_released.set()
        self.renewal_thread.join(SHORT_TIMEOUT)
        with suppress(StorageError):  # A lease that is left behind runs out by itself.
            if not self.renewal_thread.is_alive() and self._read(SHORT_TIMEOUT).is_ours:
                self.path.unlink(timeout=SHORT_TIMEOUT)

    def _keep_renewing(self) -> None:
        while not self.is_released.wait(RENEW_SECONDS):
            with suppress(StorageError):
                is_ours, etag = self._read()
                if not is_ours:
                    return
                self._write_over(etag)

    def _read(self, timeout: float = LONG_TIMEOUT) -> _LeaseState:
        try:
            content, etag = self.path.read_version(timeout)
        except FileNotFoundError:
            return _LeaseState(is_ours=False, etag=None)
        return _LeaseState(content.startswith(self.holder_id), etag)

    def _write_over(self, etag: str | None) -> None:
        """Writes the lease if it still has this version. A random ending gives each write a version of its own."""
        content = self.holder_id + uuid.uuid4().hex.encode()
        if etag:
            self.path.put(content, IfMatch=etag)
        else:
            self.path.put(content, IfNoneMatch="*")
