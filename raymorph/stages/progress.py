"""What a stage shows while it works, and what it says at the end."""

import sys
from dataclasses import dataclass

from tqdm import tqdm


@dataclass(frozen=True)
class Outcome:
    summary: str
    """What was written."""
    next_step: str

    def __str__(self) -> str:
        return f"{self.summary} Next: {self.next_step}"


def progress_bar(label: str, total: int, unit: str, done: int = 0) -> tqdm:
    """On a terminal it moves at once. In a log it shows only for long work, and rarely."""
    pause = 0.1 if sys.stderr.isatty() else 30
    return tqdm(desc=label, total=total, unit=unit, initial=done, mininterval=pause, delay=pause, smoothing=0.05)


def note(text: str) -> None:
    tqdm.write(text, file=sys.stderr)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
