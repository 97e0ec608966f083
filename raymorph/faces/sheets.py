"""Small tables as people and spreadsheets save them."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

from raymorph.errors import UserError
from raymorph.validation import read_text

SEPARATORS = "\t;,|"


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


def read_rows(path: Path) -> list[Row]:
    """The rows that are neither empty nor `#` comments, with their cells stripped."""
    text = read_text(path)
    if "\0" in text:
        raise UserError(f'{path} is not UTF-8 text; save it as UTF-8 (in a spreadsheet: "CSV UTF-8")')
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    separator = max(SEPARATORS, key=lambda candidate: sum(candidate in line.strip() for line in lines))
    separated, spaced = sum(separator in line for line in lines), sum(len(line.split()) > 1 for line in lines)
    if spaced > separated and 2 * separated <= len(lines):  # Names may hold spaces, so those come last.
        separator, text = " ", text.replace("\t", " ")
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UserError(f"{path} line {reader.line_num}: {error}") from None
    for row in rows:
        if any("\n" in cell for cell in row.cells):
            raise UserError(f"{path} line {row.line}: a cell runs over several lines; look for an unclosed quote")
    rows = [row for row in rows if any(row.cells) and not re.match(r"#( |$)|sep=", row.cells[0])]
    if not rows:
        raise UserError(f"{path} is empty")
    return rows
