"""The names of subjects in the cells of a user's table."""

import re

from raymorph.errors import UserError
from raymorph.faces.names import name_key, normal_name
from raymorph.sheets.cells import is_no_value, is_no_value_word
from raymorph.sheets.rows import Row
from raymorph.sheets.sheet import Sheet

_ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)


class SubjectCells:
    """A reader of subjects' names that refuses what would merge two people, or split one."""

    def __init__(self) -> None:
        self._first_spellings: dict[str, tuple[str, str]] = {}
        """For each name's key, its first spelling and where that stands."""
        self._checked: dict[str, str] = {}
        """The name in each cell that has passed, as a long file repeats a few names."""

    def read(self, sheet: Sheet, row: Row, column: int, photo: str = "") -> str:
        """The subject's name in its normal form. A name such as "nan" counts only if the `photo` is called so too."""
        cell = row.cell(column)
        if cell in self._checked:
            return self._checked[cell]
        name = normal_name(cell)
        where = sheet.where(row)
        if is_no_value(name) or name.lower() == "unknown":
            content = f'holds "{name}"' if name else "is empty"
            raise UserError(f"{where}: no subject, as {sheet.describe(column)} {content}; name one, or remove the line")
        if is_no_value_word(name) and name.lower() not in re.split(r"[\W\d_]", photo.lower()):
            raise UserError(
                f'{where}: no subject, as "{name}" in {sheet.describe(column)} marks a missing value; '
                "name one, or remove the line (a person may be written Nan or Na)"
            )
        if _ROUNDED_ID.fullmatch(name):
            raise UserError(
                f'{where}: "{name}" in {sheet.describe(column)} is an id that a spreadsheet has rounded; '
                "save the ids as text"
            )
        spelling, first_place = self._first_spellings.setdefault(name_key(name), (name, where))
        if spelling != name:
            first_place = first_place.removeprefix(f"{sheet.path} ")
            raise UserError(
                f'{where}: the subjects "{name}" and "{spelling}" ({first_place}) differ only in case; '
                "spell one person one way, or give two people different names"
            )
        if not is_no_value_word(name):
            self._checked[cell] = name
        return name
