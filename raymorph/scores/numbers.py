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


def is_score(cell: str) -> bool:
    """Whether a cell is a number, or a word for a failure to acquire."""
    return is_number(cell) or (bool(cell) and cell.lower() in NOT_ACQUIRED)


def stands_for_score(cell: str) -> bool:
    """Whether a cell is a score, or what a program writes in the place of one. Its row is then no title."""
    is_error = cell.startswith("#") and cell != "#" and is_no_value(cell)
    return is_score(cell) or is_error or is_no_value_word(cell) or cell.lower().lstrip("+-") in ("inf", "infinity")


class ScoreSheet(Sheet):
    """A table that has at least one line of scores."""

    def __init__(self, path: StoragePath, headings: Headings, is_data: Callable[[Row], bool]) -> None:
        super().__init__(path, headings, is_data)
        if not any(map(is_data, self.sample)):
            last = (self.sample or self.skipped)[-1]
            raise UserError(f"{self.where(last)}: neither this nor any line above is a line of scores")
        self._has_decimal_commas = has_decimal_commas(cell for row in self.sample for cell in row.cells)

    def score(self, row: Row, column: int) -> float:
        """The number in a cell."""
        cell = row.cell(column)
        if not self._has_decimal_commas and may_be_thousands(cell):
            raise UserError(
                f'{self.where(row)}: "{cell}" can be read two ways; '
                f"write {self.describe(column)} with a point, or no comma"
            )
        if not is_number(cell) or math.isinf(value := as_number(cell)):
            raise UserError(f'{self.where(row)}: "{cell}" is no score; write a plain number in {self.describe(column)}')
        return value
