"""What a stage shows while it works, and what it says at the end."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from raymorph.storage.paths import Location, StoragePath


@dataclass(frozen=True)
class Outcome:
    summary: str
    """What was written."""
    next_step: str

    def __str__(self) -> str:
        return f"{self.summary} Next: {self.next_step}"


def how_to_open_report(location: Location, root: StoragePath) -> str:
    """`location` is how the user named that root."""
    return f"{'open' if isinstance(root, Path) else 'download and open'} {location}/report.html"


class _Log:
    """Gives each state of a bar a line of its own, as a job's log shows only finished lines."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


def progress_bar(label: str, total: int, unit: str, done: int = 0, smoothing: float = 0) -> tqdm:
    """With the rate and the time left. On a terminal it moves at once; in a log only for long work, and rarely.

    The rate is the mean since the start, or with `smoothing` a recent one.
    """
    pause, file = (0.1, sys.stderr) if sys.stderr.isatty() else (30, _Log())
    timing = {"mininterval": pause, "maxinterval": math.inf, "delay": pause, "miniters": 0, "smoothing": smoothing}
    return tqdm(desc=label, total=total, unit=unit, initial=done, file=file, **timing)  # type: ignore[call-overload]


def duration(seconds: float) -> str:
    unit, size = next(pair for pair in (("days", 86400), ("h", 3600), ("min", 60), ("s", 0)) if seconds >= 2 * pair[1])
    return f"{seconds / max(size, 1):,.1f} {unit}"


def note(text: str) -> None:
    tqdm.write(text, file=sys.stderr)


@contextmanager
def stderr_muted() -> Iterator[None]:
    """For compiled code too."""
    kept = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
