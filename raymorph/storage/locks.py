"""Keeping two commands from the same work: a file lock on a disk, and a lease on S3."""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from filelock import FileLock, Timeout

from raymorph.storage.files import explaining_disk_errors
from raymorph.storage.paths import StoragePath
from raymorph.storage.s3 import FIRST_PATIENCE, S3Path, StorageError

BEAT = 3.0  # seconds between a holder's renewals
POLL = 1.0
SILENT_POLLS = 20
"""A lease that is unchanged for this many looks has lost its holder. Looks are counted, not timed, so that neither
an outage nor another machine's clock can end it."""


class Lock(Protocol):
    def acquire(self, busy: Callable[[], None]) -> None:
        """Waits for the lock. If a living command holds it, `busy` is called once, and may raise."""

    def is_held(self) -> bool: ...

    def release(self) -> None: ...


def lock_at(path: StoragePath) -> Lock:
    return _Lease(path) if isinstance(path, S3Path) else _Local(path)


class _Local:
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


class _Lease:
    """An object that its holder keeps rewriting, always on condition that nobody else has."""

    def __init__(self, path: S3Path) -> None:
        self.path, self.holder, self.ended = path, uuid.uuid4().hex.encode(), threading.Event()
        self.renewing = threading.Thread(target=self._renew, daemon=True)

    def acquire(self, busy: Callable[[], None]) -> None:
        last, silent, told = None, 0, False
        while True:
            mine, version = self._look()
            if mine:
                return self.renewing.start()
            if version is None or (version == last and silent >= SILENT_POLLS):
                self._write(version)
                continue
            if last not in (None, version) and not told:
                busy()
                told = True
            last, silent = version, silent + 1 if version == last else 0
            time.sleep(POLL)

    def is_held(self) -> bool:
        return self._look()[0]

    def release(self) -> None:
        self.ended.set()
        self.renewing.join(FIRST_PATIENCE)
        with suppress(StorageError):  # Left behind, it runs out by itself.
            if not self.renewing.is_alive() and self._look(FIRST_PATIENCE)[0]:
                self.path.unlink(patience=FIRST_PATIENCE)

    def _renew(self) -> None:
        while not self.ended.wait(BEAT):
            with suppress(StorageError):
                mine, version = self._look()
                if not mine:
                    return
                self._write(version)

    def _look(self, *patience: float) -> tuple[bool, str | None]:
        try:
            content, version = self.path.read_version(*patience)
        except FileNotFoundError:
            return False, None
        return content.startswith(self.holder), version

    def _write(self, over: str | None) -> None:
        content = self.holder + uuid.uuid4().hex.encode()
        self.path.put(content, **({"IfMatch": over} if over else {"IfNoneMatch": "*"}))
