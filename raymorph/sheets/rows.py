"""The rows of a table, as people, programs and spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from raymorph.errors import UserError
from raymorph.sheets.text import read_lines
from raymorph.storage.paths import StoragePath

SEPARATORS = "\t;,|"
MAX_CELLS = 2000
"""The limit for one row. Empty cells at its end do not count."""
SAMPLED_ROWS = 2000
"""The number of rows, from the top, that show how a table is laid out."""

_COMMENT_MARK = re.compile(r"\s*#(?: +|$|(?=[\t;,|]))")
# A line that is drawn under a header, or Excel's note of the separator.
_DECORATION = re.compile(r"[|+: ]*[-=]{3}[-=|+:;,\s]*|\"?sep=.*")


class Row(NamedTuple):
    """One line of a table."""

    line: int
    """The line's number in its file, from 1."""
    cells: list[str]
    """The cells up to the last that is filled, without the spaces around them."""
    width: int
    """The number of cells, counting empty ones at the end."""
    is_comment: bool
    """Whether the line begins with a `#` that stands alone. That mark is not among the cells."""

    def cell(self, column: int | None) -> str:
        """The text in a column. It is empty if the row is shorter, or if there is no such column."""
        if column is None or column >= len(self.cells):
            return ""
        return self.cells[column]


def read_rows(path: StoragePath) -> Iterator[Row]:
    """The rows of a table that hold anything, one by one as the file is read."""
    separator = _find_separator(path)
    for line_number, line in enumerate(read_lines(path), 1):
        text = line.removesuffix("\n")
        if _DECORATION.fullmatch(text):
            continue
        row = _parse_row(text, line_number, separator)
        if not row.is_comment:
            _check_row(path, row)
        if row.cells:
            yield row


def _find_separator(path: StoragePath) -> str:
    """The separator that most of the file's first lines have."""
    content_lines = (line for line in read_lines(path) if line.strip() and not _COMMENT_MARK.match(line))
    lines = list(itertools.islice(content_lines, SAMPLED_ROWS))

    def count_lines_holding(separator: str) -> int:
        return sum(separator in line.strip() for line in lines)

    separator = max(SEPARATORS, key=count_lines_holding)
    separated_count = sum(separator in line for line in lines)
    spaced_count = sum(len(line.split(maxsplit=1)) > 1 for line in lines)
    # Names may hold spaces, so spaces separate cells only where nothing else does.
    if spaced_count > separated_count and separated_count <= len(lines) / 2:
        return " "
    return separator


def _parse_row(text: str, line_number: int, separator: str) -> Row:
    comment_mark = _COMMENT_MARK.match(text)
    if comment_mark:
        text = text[comment_mark.end() :]
    if separator == " ":
        text = text.replace("\t", " ").strip()
    # The line break ends up inside a cell whose quote is not closed, which is how `_check_row` notices.
    raw_cells = next(csv.reader([text + "\n"], delimiter=separator, skipinitialspace=True))
    cells = [cell if cell.endswith("\n") else cell.strip() for cell in raw_cells]
    while cells and not cells[-1]:
        cells.pop()
    is_quoted_comment = bool(cells) and cells[0].startswith("# ")
    return Row(line_number, cells, width=len(raw_cells), is_comment=bool(comment_mark) or is_quoted_comment)


def _check_row(path: StoragePath, row: Row) -> None:
    """Refuses a row that has too many cells, or a quote that is not closed."""
    if len(row.cells) > MAX_CELLS:
        raise UserError(f"{path} line {row.line} has over {MAX_CELLS:,} cells; put each row on its own line")
    if row.cells and row.cells[-1].endswith("\n"):
        raise UserError(
            f"{path} line {row.line}: the quote in column {len(row.cells)} is not closed on this line; "
            "close it, or take the line break out of the cell"
        )
