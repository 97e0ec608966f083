"""The thresholds of users' FR systems, and the scores that can be compared with them."""

import json
import math
from typing import Any, NamedTuple

from raymorph.errors import UserError
from raymorph.faces.names import name_key
from raymorph.scores.numbers import NOT_ACQUIRED, ScoreSheet
from raymorph.sheets.documents import load_json
from raymorph.sheets.rows import Row
from raymorph.storage.paths import StoragePath

_EXAMPLE = '{"SYSTEM": [0.5, true]}, with false for a distance'
_ROUNDING_ERROR = 1e-4  # One minus a cosine can fall this far below zero.
_FAILURE_CODES = (99, 999, 9999, 99999)
_MAX_QUOTED_CHARACTERS = 100


class Threshold(NamedTuple):
    """The score at which a system decides, in its own unit."""

    value: float
    is_similarity: bool

    @property
    def sign(self) -> int:
        """The factor that makes a higher score mean a closer match."""
        return 1 if self.is_similarity else -1

    @property
    def as_similarity(self) -> float:
        """The threshold for scores that have been multiplied by `sign`."""
        return self.sign * self.value

    def read_score(self, sheet: ScoreSheet, row: Row, column: int) -> float:
        """The system's score in a cell, or NaN for a failure to acquire.

        Programs write codes such as −1 where they find no face. One that would count as a match is refused.
        """
        if row.cell(column).lower() in NOT_ACQUIRED:
            return math.nan
        score = sheet.score(row, column)
        if self._is_failure_code(score):
            expected = "similarity on this threshold's scale" if self.is_similarity else "distance"
            raise UserError(
                f'{sheet.where(row)}: "{row.cell(column)}" in {sheet.describe(column)} is no {expected}, and would '
                "count as a match; write nan for a failure to acquire, or correct the thresholds"
            )
        return score

    def _is_failure_code(self, score: float) -> bool:
        """Whether a score lies on the side of a match, but off the scale that the threshold suggests."""
        if self.is_similarity:
            return abs(self.value) <= 1 and score in _FAILURE_CODES
        return self.value > 0 and score < -_ROUNDING_ERROR


def read_thresholds(path: StoragePath) -> dict[str, Threshold]:
    """Each system's threshold, from a JSON file as the MAP tool reads it."""
    entries = load_json(path, "system", _EXAMPLE)
    if not (isinstance(entries, dict) and entries):
        raise UserError(f"{path} names no system; write {_EXAMPLE}")
    spellings: dict[str, str] = {}
    for name, entry in entries.items():
        first_spelling = spellings.setdefault(name_key(name), name)
        if first_spelling != name:
            raise UserError(f'{path} names a system twice, as "{first_spelling}" and "{name}"; keep one entry')
        if not _is_threshold(entry):
            raise UserError(f'{path}: "{name}" has {json.dumps(entry)[:_MAX_QUOTED_CHARACTERS]}; write {_EXAMPLE}')
    return {name: Threshold(*entry) for name, entry in entries.items()}


def _is_threshold(entry: Any) -> bool:
    """Whether a JSON value is a list of a finite number and a boolean."""
    match entry:
        case [float(value), bool()]:
            return math.isfinite(value)
    return False
