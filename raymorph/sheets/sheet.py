"""A user's table, opened for reading: its header, its columns and its rows of data."""

import itertools
import re
from collections.abc import Callable, Iterator

from raymorph.errors import UserError
from raymorph.sheets.header import Headings, bare_heading, find_header
from raymorph.sheets.rows import SAMPLED_ROWS, Row, read_rows
from raymorph.storage.paths import StoragePath

_INDEX_HEADING = re.compile(r"|unnamed\d+|index|idx|level\d|row|no|nr")


class Sheet:
    """A table whose rows of data can be gone through once. Columns count from 0, and in messages from 1.

    Its reader says which `headings` it knows, and with `is_data` what a row of data looks like. The layout is worked
    out from the first rows, and the rest are read as they are asked for.
    """

    def __init__(self, path: StoragePath, headings: Headings, is_data: Callable[[Row], bool]) -> None:
        self.path = path
        self._headings = headings
        self._unread_rows = read_rows(path)
        first_rows = self._read_first_rows()
        preamble = find_header(first_rows, headings, is_data)
        self.header = preamble.header
        self.skipped = preamble.skipped
        """The titles and the header."""
        self.has_required_headings = self.header is not None and headings.is_header(self.header)
        """Whether the header has the headings that the reader requires."""

        self._skipped_cells = {tuple(row.cells) for row in self.skipped}
        self._sorted_headings = sorted(self.header.cells) if self.header and self.has_required_headings else None
        self.sample = [row for row in first_rows if self._is_content(row)]
        """The first rows of data."""

        rows = [*self.sample, self.header] if self.header else self.sample
        self._width = max(len(row.cells) for row in rows)
        filled_columns = [column for column in range(self._width) if any(row.cell(column) for row in rows)]
        self._index_columns = list(itertools.takewhile(self._is_index, filled_columns[:-1]))
        self.columns = filled_columns[len(self._index_columns) :]
        """The columns that hold anything, but for those that only number the rows, as a pandas index does."""
        self._column_set = set(self.columns)

    def __iter__(self) -> Iterator[Row]:
        yield from self.sample
        yield from filter(self._is_content, self._unread_rows)

    def where(self, row: Row) -> str:
        """The file and the line, to begin a message with."""
        return f"{self.path} line {row.line}"

    def heading(self, column: int) -> str:
        """A column's heading as it is written. It is empty if there is none."""
        return self.header.cell(column) if self.header else ""

    def describe(self, column: int) -> str:
        """A column as messages name it: `column 5 ("mean")`."""
        heading = self.heading(column)
        return f'column {column + 1} ("{heading}")' if heading else f"column {column + 1}"

    def header_error(self, problem: str) -> UserError:
        """An error about the columns. It names the header's line, or else the first line of data."""
        return UserError(f"{self.where(self.header or self.sample[0])}: {problem}")

    def values(self, column: int) -> list[str]:
        """The filled cells of a column, within the sample."""
        return [row.cell(column) for row in self.sample if row.cell(column)]

    def nth_column(self, number: int) -> int:
        """The column that is the table's first (0), second (1) and so on, whatever empty ones stand between."""
        if number < len(self.columns):
            return self.columns[number]
        return self._width + number - len(self.columns)

    def headed(self, kind: str) -> list[int]:
        """The columns with a heading of this kind."""
        return self._headings.columns(self.header, kind) if self.header else []

    def column(self, kind: str) -> int | None:
        """The column with a heading of this kind. Several are refused, unless they group the rows alike."""
        columns = self.headed(kind)
        if not columns:
            return None
        first, *others = columns
        for other in others:
            if not self._group_rows_alike(first, other):
                raise self.header_error(
                    f"{self.describe(first)} and {self.describe(other)} may each be the {kind}; rename one"
                )
        return first

    def columns_of(self, row: Row) -> list[int]:
        """The table's columns up to the row's last cell, and any others in which the row has a value."""
        return [
            column
            for column, cell in enumerate(row.cells)
            if column in self._column_set or (cell and column not in self._index_columns)
        ]

    def check_width(self, row: Row) -> None:
        """Refuses a row that is wider than the header, as when a separator has split a value."""
        if self.header and len(row.cells) > self.header.width:
            raise UserError(
                f"{self.where(row)}: more cells than headings; "
                f"give column {self.header.width + 1} a heading, or quote a value that holds the separator"
            )

    def _read_first_rows(self) -> list[Row]:
        """The rows from which the layout is worked out. If they are all comments, it reads on to others."""
        rows = list(itertools.islice(self._unread_rows, SAMPLED_ROWS))
        if all(row.is_comment for row in rows):
            uncommented = (row for row in self._unread_rows if not row.is_comment)
            rows = list(itertools.islice(uncommented, SAMPLED_ROWS))
        if not rows:
            raise UserError(f"{self.path} is empty")
        return rows

    def _is_content(self, row: Row) -> bool:
        """Whether a row is data. Files that were joined end to end repeat their titles and header."""
        if row.is_comment or tuple(row.cells) in self._skipped_cells:
            return False
        if self._sorted_headings and sorted(row.cells) == self._sorted_headings:
            raise UserError(f"{self.where(row)}: the header is repeated in another order; keep to one order")
        return True

    def _group_rows_alike(self, column: int, other: int) -> bool:
        """Whether each value in one column always goes with the same value in the other, as an id with a name."""
        value_pairs = {(row.cell(column), row.cell(other)) for row in self.sample}
        values = {value for value, _ in value_pairs}
        other_values = {other_value for _, other_value in value_pairs}
        return len(values) == len(other_values) == len(value_pairs)

    def _is_index(self, column: int) -> bool:
        """Whether a column only numbers the rows."""
        if not self.header or not _INDEX_HEADING.fullmatch(bare_heading(self.heading(column))):
            return False
        values = self.values(column)
        if not all(value.isdecimal() for value in values):
            return False
        # Under unknown headings, numbers that repeat may be the ids which the reader is after.
        return self.has_required_headings or len(set(values)) == len(values)
