"""The thresholds of users' FR systems, and the scores that can be compared with them."""

import json
import math
from typing import NamedTuple

from raymorph.errors import UserError
from raymorph.faces.names import name_key
from raymorph.scores.numbers import NOT_ACQUIRED, ScoreSheet
from raymorph.sheets.documents import load_json
from raymorph.sheets.rows import Row
from raymorph.storage.paths import StoragePath

_FORM = '{"SYSTEM": [0.5, true]}, with false for a distance'
_ROUNDING = 1e-4  # One minus a cosine can fall this far below zero.
_FAILURE_CODES = (99, 999, 9999, 99999)


class Threshold(NamedTuple):
    """The score at which a system decides, in its own unit."""

    value: float
    is_similarity: bool

    @property
    def sign(self) -> int:
        """The factor that makes a higher score mean a closer match."""
        return 1 if self.is_similarity else -1

    def read_score(self, sheet: ScoreSheet, row: Row, column: int) -> float:
        """The system's score in a cell, or NaN for a failure to acquire.

        Programs write codes such as −1 where they find no face. One that would count as a match is refused.
        """
        if row.cell(column).lower() in NOT_ACQUIRED:
            return math.nan
        score = sheet.score(row, column)
        if self.is_similarity:
            is_code = abs(self.value) <= 1 and score in _FAILURE_CODES
        else:
            is_code = self.value > 0 and score < -_ROUNDING
        if is_code:
            kind = "similarity on this threshold's scale" if self.is_similarity else "distance"
            raise UserError(
                f'{sheet.where(row)}: "{row.cell(column)}" in {sheet.describe(column)} is no {kind}, and would count '
                "as a match; write nan for a failure to acquire, or correct the thresholds"
            )
        return score


def read_thresholds(path: StoragePath) -> dict[str, Threshold]:
    """Each system's threshold, from a JSON file as the MAP tool reads it."""
    entries = load_json(path, "system", _FORM)
    if not (isinstance(entries, dict) and entries):
        raise UserError(f"{path} names no system; write {_FORM}")
    spellings: dict[str, str] = {}
    for name, entry in entries.items():
        if (other := spellings.setdefault(name_key(name), name)) != name:
            raise UserError(f'{path} names a system twice, as "{other}" and "{name}"; keep one entry')
        if not isinstance(entry, list) or list(map(type, entry)) != [float, bool] or not math.isfinite(entry[0]):
            raise UserError(f'{path}: "{name}" has {json.dumps(entry)[:100]}; write {_FORM}')
    return {name: Threshold(*entry) for name, entry in entries.items()}
