"""The names of subjects in the cells of a user's table."""

import re
from typing import NamedTuple

from raymorph.errors import UserError
from raymorph.faces.names import name_key, normal_name
from raymorph.sheets.cells import is_no_value, is_no_value_word
from raymorph.sheets.rows import Row
from raymorph.sheets.sheet import Sheet

_ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)  # such as 1.2E+11


class _Spelling(NamedTuple):
    name: str
    where: str


class SubjectCells:
    """A reader of subjects' names that refuses what would merge two people, or split one."""

    def __init__(self) -> None:
        self._first_spellings: dict[str, _Spelling] = {}
        """The first spelling of each name, by its key."""
        self._accepted_cells: dict[str, str] = {}
        """The name in each cell that has passed the checks, as a long file repeats a few names."""

    def read(self, sheet: Sheet, row: Row, column: int, photo: str = "") -> str:
        """The subject's name in its normal form. A name such as "nan" counts only if the `photo` is called so too."""
        cell = row.cell(column)
        if cell in self._accepted_cells:
            return self._accepted_cells[cell]
        name = normal_name(cell)
        _check_is_a_name(name, photo, sheet.where(row), sheet.describe(column))
        self._check_letter_case(name, sheet, row)
        depends_on_photo = is_no_value_word(name)
        if not depends_on_photo:
            self._accepted_cells[cell] = name
        return name

    def _check_letter_case(self, name: str, sheet: Sheet, row: Row) -> None:
        """Refuses a name that differs only in case from an earlier one."""
        where = sheet.where(row)
        first = self._first_spellings.setdefault(name_key(name), _Spelling(name, where))
        if first.name != name:
            first_where = first.where.removeprefix(f"{sheet.path} ")  # The path is repeated only if it is another.
            raise UserError(
                f'{where}: the subjects "{name}" and "{first.name}" ({first_where}) differ only in case; '
                "spell one person one way, or give two people different names"
            )


def _check_is_a_name(name: str, photo: str, where: str, column: str) -> None:
    """Refuses a mark for a missing value, and an id that has lost digits. Either would make several people one."""
    if is_no_value(name) or name.lower() == "unknown":
        content = f'holds "{name}"' if name else "is empty"
        raise UserError(f"{where}: no subject, as {column} {content}; name one, or remove the line")
    if is_no_value_word(name):
        words_of_photo = re.split(r"[\W\d_]", photo.lower())
        if name.lower() not in words_of_photo:
            raise UserError(
                f'{where}: no subject, as "{name}" in {column} marks a missing value; '
                "name one, or remove the line (a person may be written Nan or Na)"
            )
    if _ROUNDED_ID.fullmatch(name):
        raise UserError(f'{where}: "{name}" in {column} is an id that a spreadsheet has rounded; save the ids as text')
