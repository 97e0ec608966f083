"""What a stage shows while it works, and what it says at the end."""

import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from raymorph.storage.paths import Location, StoragePath

TERMINAL_REFRESH_SECONDS = 0.1
LOG_REFRESH_SECONDS = 30
SECONDS_PER_UNIT = {"days": 86400, "h": 3600, "min": 60}
STDERR_DESCRIPTOR = 2

# tqdm's own lock is shared between processes. That starts a tracker process, which warns of a leak after Ctrl-C.
tqdm.set_lock(threading.RLock())


@dataclass(frozen=True)
class Outcome:
    """What a stage returns, and the command prints as its last line."""

    summary: str
    """What the stage wrote, and where."""
    next_step: str
    """What the user may want to do now, usually a command."""

    def __str__(self) -> str:
        return f"{self.summary} Next: {self.next_step}"


def how_to_open_report(location: Location, root: StoragePath) -> str:
    """The next step after a report is written. `location` is the workspace's `root` as the user typed it."""
    action = "open" if isinstance(root, Path) else "download and open"
    return f"{action} {location}/report.html"


class _LineWriter:
    """A file that gives each state of a progress bar a line of its own, as a job's log shows only finished lines."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


def progress_bar(label: str, total: int, unit: str, done: int = 0, smoothing: float = 0) -> tqdm:
    """A progress bar with the rate and the time left. In a log it appears only for long work, and is updated rarely.

    The rate is the mean since the start. With `smoothing` above 0, it follows the recent rate.
    """
    is_terminal = sys.stderr.isatty()
    refresh_seconds = TERMINAL_REFRESH_SECONDS if is_terminal else LOG_REFRESH_SECONDS
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        initial=done,
        file=sys.stderr if is_terminal else _LineWriter(),
        delay=refresh_seconds,
        mininterval=refresh_seconds,
        maxinterval=math.inf,
        miniters=0,
        smoothing=smoothing,
    )


def format_duration(seconds: float) -> str:
    """A length of time in the largest unit of which it has at least two, such as "90.0 s" or "2.5 h"."""
    for unit, unit_seconds in SECONDS_PER_UNIT.items():
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.1f} {unit}"
    return f"{seconds:,.1f} s"


def note(text: str) -> None:
    """Prints a line to stderr without breaking a progress bar."""
    tqdm.write(text, file=sys.stderr)


@contextmanager
def stderr_muted() -> Iterator[None]:
    """Discards whatever is written to stderr, by compiled code too."""
    original_stderr = os.dup(STDERR_DESCRIPTOR)
    try:
        with Path(os.devnull).open("wb") as null_device:
            os.dup2(null_device.fileno(), STDERR_DESCRIPTOR)
        yield
    finally:
        os.dup2(original_stderr, STDERR_DESCRIPTOR)
        os.close(original_stderr)


def counted(number: int, noun: str) -> str:
    """The number with its noun, such as "1 pair" or "1,200 pairs"."""
    plural_ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural_ending}"
