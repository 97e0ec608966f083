"""Scores as programs and spreadsheets write them."""

import math
from collections.abc import Callable

from raymorph.errors import UserError
from raymorph.sheets.cells import (
    as_number,
    has_decimal_commas,
    is_no_value,
    is_no_value_word,
    is_number,
    may_be_thousands,
)
from raymorph.sheets.header import Headings
from raymorph.sheets.rows import Row
from raymorph.sheets.sheet import Sheet
from raymorph.storage.paths import StoragePath

NOT_ACQUIRED = {"", "nan", "na", "n/a", "fta"}
"""The ways to write a failure to acquire, in lower case."""


def is_score(cell: str) -> bool:
    """Whether a cell is a number, or a word for a failure to acquire."""
    return is_number(cell) or (bool(cell) and cell.lower() in NOT_ACQUIRED)


def stands_for_score(cell: str) -> bool:
    """Whether a cell is a score, or what a program writes in place of one. Its row is then data, not a title."""
    if is_score(cell) or is_no_value_word(cell):
        return True
    is_spreadsheet_error = cell.startswith("#") and cell != "#" and is_no_value(cell)
    is_infinity = cell.lower().lstrip("+-") in ("inf", "infinity")
    return is_spreadsheet_error or is_infinity


class ScoreSheet(Sheet):
    """A table that has at least one line of scores."""

    def __init__(self, path: StoragePath, headings: Headings, is_data: Callable[[Row], bool]) -> None:
        super().__init__(path, headings, is_data)
        if not any(map(is_data, self.sample)):
            rows = self.sample or self.skipped
            raise UserError(f"{self.where(rows[-1])}: neither this nor any line above is a line of scores")
        self._has_decimal_commas = has_decimal_commas(cell for row in self.sample for cell in row.cells)

    def score(self, row: Row, column: int) -> float:
        """The finite number in a cell. Anything else is refused, and so is a comma that can be read in two ways."""
        cell = row.cell(column)
        if not self._has_decimal_commas and may_be_thousands(cell):
            raise UserError(
                f'{self.where(row)}: "{cell}" can be read two ways; '
                f"write {self.describe(column)} with a point, or no comma"
            )
        value = as_number(cell) if is_number(cell) else math.nan
        if not math.isfinite(value):
            raise UserError(f'{self.where(row)}: "{cell}" is no score; write a plain number in {self.describe(column)}')
        return value
