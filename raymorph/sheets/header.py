"""The header finder, which tells a table's titles, header and data apart for every reader."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from raymorph.sheets.rows import Row

_MAX_TITLES = 20


def bare_heading(cell: str) -> str:
    """A heading in lower case with only its letters and digits: `Session ID` is `sessionid`."""
    return re.sub(r"[\W_]", "", cell).lower()


@dataclass(frozen=True)
class Headings:
    """The columns that a reader knows by name."""

    patterns: Mapping[str, str]
    """For each kind of column, a regular expression for its bare heading. The plural fits too."""
    required: tuple[str, ...]
    """The kinds that a row must name to be recognised as the header."""

    def columns(self, row: Row, kind: str) -> list[int]:
        """The columns in which the row has a heading of this kind."""
        pattern = re.compile(f"(?:{self.patterns[kind]})s?")
        return [column for column, cell in enumerate(row.cells) if pattern.fullmatch(bare_heading(cell))]

    def count(self, row: Row) -> int:
        """The number of kinds that the row names."""
        return sum(bool(self.columns(row, kind)) for kind in self.patterns)

    def is_header(self, row: Row) -> bool:
        """Whether the row names every required kind. A word that stands alone is a title."""
        return _count_filled(row) > 1 and all(self.columns(row, kind) for kind in self.required)


class Preamble(NamedTuple):
    """What stands above a table's data."""

    header: Row | None
    skipped: list[Row]
    """The rows that are not data: the titles and the header, but no comments."""


def find_header(rows: Sequence[Row], headings: Headings, is_data: Callable[[Row], bool]) -> Preamble:
    """The header and the titles among a table's first rows.

    The header stands above the first row that `is_data`. It is, in order of preference:
    1. a row with the required headings. All below it is data, so a mistyped row is not taken for a title;
    2. a row in the author's own words, which is the last above the data and is as wide as the data;
    3. a comment with the required headings that is as wide as the data, as NumPy writes one.
    """
    data_start = _start_of_data(rows, headings, is_data)
    above = [row for row in rows[:data_start] if not row.is_comment]
    data = [row for row in rows[data_start:] if not row.is_comment]

    recognised = [row for row in above if headings.is_header(row)]
    if recognised:
        header = max(recognised, key=lambda row: (headings.count(row), _count_filled(row), row.line))
        return Preamble(header, [row for row in above if row.line <= header.line])
    if not data:
        return Preamble(None, [])

    data_widths = {len(data[0].cells), max(len(row.cells) for row in data)}
    last_width = len(above[-1].cells) if above else 0
    if last_width > 1 and last_width in data_widths:
        return Preamble(above[-1], above)
    for row in reversed(rows[:data_start]):
        if len(row.cells) in data_widths and headings.is_header(row):
            return Preamble(row, above)
    return Preamble(None, above)


def _start_of_data(rows: Sequence[Row], headings: Headings, is_data: Callable[[Row], bool]) -> int:
    """The index of the first row of data, or the number of rows if there is none."""
    for index in range(_end_of_evident_header(rows, headings, is_data), len(rows)):
        if not rows[index].is_comment and is_data(rows[index]):
            return index
    return len(rows)


def _end_of_evident_header(rows: Sequence[Row], headings: Headings, is_data: Callable[[Row], bool]) -> int:
    """The index after a row that has the required headings and is wider than all above it, or 0 if there is none.

    Nothing above such a row is data, not even a title that looks like data, such as `Version,2`.
    """
    uncommented = [(index, row) for index, row in enumerate(rows) if not row.is_comment]
    greatest_width = 0
    for index, row in uncommented[:_MAX_TITLES]:
        width = _count_filled(row)
        if headings.is_header(row) and width > greatest_width and not is_data(row):
            return index + 1
        greatest_width = max(greatest_width, width)
    return 0


def _count_filled(row: Row) -> int:
    return sum(bool(cell) for cell in row.cells)
