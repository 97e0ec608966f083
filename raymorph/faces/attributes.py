"""The user's table of subjects and what is known of each, such as gender or age."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from raymorph.errors import UserError, suggest
from raymorph.faces.names import name_key, normal_name
from raymorph.sheets.cells import as_number, has_decimal_commas, is_no_value, is_number, may_be_thousands
from raymorph.sheets.header import Headings
from raymorph.sheets.rows import Row
from raymorph.sheets.sheet import Sheet
from raymorph.storage.paths import StoragePath

MOST_VALUES = 30
MOST_NUMBERS = 8  # With more, a column of numbers is cut into quartiles.
_NOT_GIVEN = ("na", "nan", "null")
_HEADINGS = Headings(
    {"subject": r"(subject|identity|person|face|participant)(id|name|no)?|id|name"}, required=("subject",)
)


class Attributes:
    """The attributes of a workspace's subjects.

    A subject goes by its name with or without its collection. Names and values ignore letter case and Unicode form.
    """

    def __init__(self, path: StoragePath, subjects: Iterable[str], note: Callable[[str], None]) -> None:
        self.path = path
        self._subjects: dict[str, set[str]] = defaultdict(set)
        """The stored subjects that each name's key stands for."""
        for subject in subjects:
            self._subjects[name_key(subject)].add(subject)
            if short_name := name_key(subject.partition("/")[2]):
                self._subjects[short_name].add(subject)

        self._sheet = Sheet(path, _HEADINGS, self._is_data)
        if not self._sheet.is_named:
            raise UserError(f"{path} needs a header, such as subject,gender")
        rows = list(self._sheet)
        subject_column = max(
            self._sheet.headed("subject"),
            key=lambda column: sum(name_key(row.cell(column)) in self._subjects for row in rows),
        )
        self.names = self._attribute_columns(subject_column)
        """The column of each attribute, by its heading."""
        self._rows = self._rows_by_subject(rows, subject_column, note)

    def column(self, wanted: str) -> str:
        """The heading that the user means: `gender` finds `face_gender`."""
        key = name_key(wanted)
        exact = [name for name in self.names if name_key(name) == key]
        fits = exact or [name for name in self.names if key in re.split(r"[\W_]", name_key(name))]
        if len(fits) != 1:
            raise UserError(f'{self.path} has no one column "{wanted}"; there are: {", ".join(self.names)}')
        return fits[0]

    def values(self, wanted: str) -> dict[str, str]:
        """An attribute's value for each subject who has one."""
        name = self.column(wanted)
        column = self.names[name]
        values = {}
        for subject, row in self._rows.items():
            value = normal_name(row.cell(column)).lower()
            if not is_no_value(value) and value not in _NOT_GIVEN:
                values[subject] = value
        if all(map(_is_quantity, values.values())):
            self._check_commas(column, values)
            groups = _groups([as_number(value) for value in values.values()])
            values = dict(zip(values, groups, strict=True))
        if len(set(values.values())) > MOST_VALUES:
            raise UserError(
                f'{self.path}: "{name}" has over {MOST_VALUES} values; group them, or choose another column'
            )
        return values

    def having(self, condition: str) -> set[str]:
        """The subjects that meet `ATTRIBUTE=VALUE`."""
        name, equals, wanted = (part.strip() for part in condition.partition("="))
        if not equals:
            raise UserError(f'"{condition}" needs the form ATTRIBUTE=VALUE, as in gender=female')
        values = self.values(name)
        spellings = {name_key(wanted)}
        if _is_quantity(wanted):
            spellings.add(_spelled(as_number(wanted)))
        subjects = {subject for subject, value in values.items() if name_key(value) in spellings}
        if not subjects:
            choices = sorted(set(values.values()))
            hint = suggest(wanted, choices) or f"; there are: {', '.join(choices)}"
            raise UserError(f'nobody has {name} "{wanted}"{hint}')
        return subjects

    def _is_data(self, row: Row) -> bool:
        return not _HEADINGS.recognise(row) and any(name_key(cell) in self._subjects for cell in row.cells)

    def _attribute_columns(self, subject_column: int) -> dict[str, int]:
        columns: dict[str, int] = {}
        for column in self._sheet.columns:
            heading = normal_name(self._sheet.heading(column))
            if heading and columns.setdefault(heading, column) != column:
                raise self._sheet.header_error(
                    f'columns {columns[heading] + 1} and {column + 1} have one heading, "{heading}"; rename one'
                )
        return {heading: column for heading, column in columns.items() if column != subject_column}

    def _rows_by_subject(self, rows: list[Row], column: int, note: Callable[[str], None]) -> dict[str, Row]:
        padded_names = {name.lstrip("0"): name for name in self._subjects}
        by_subject: dict[str, Row] = {}
        unknown = []
        for row in rows:
            where = self._sheet.where(row)
            name = row.cell(column)
            self._sheet.check_width(row)
            # An older workspace may hold one name in two Unicode forms. The row is about both.
            subjects = sorted(self._subjects.get(name_key(name), ()))
            if others := [subject for subject in subjects if _collection(subject) != _collection(subjects[0])]:
                raise UserError(f'{where}: "{name}" fits {subjects[0]} and {others[0]}; write one of those')
            if not subjects:
                whole_number = name.removesuffix(".0")
                if whole_number.isdecimal() and (padded := padded_names.get(whole_number.lstrip("0"))):
                    raise UserError(f'{where}: no subject "{name}", but there is "{padded}"; save the ids as text')
                unknown.append(f'{where}: no subject "{name}"')
            for subject in subjects:
                if (first := by_subject.setdefault(subject, row)) is not row:
                    raise UserError(f'{where}: "{name}" is on line {first.line} too; keep one line')
        if not by_subject:
            problem = unknown[0] if unknown else f"{self.path} lists nobody"
            raise UserError(f"{problem}; name the subjects as in faces/")
        if unknown:
            note(f"{unknown[0]}; passed over, like {len(unknown) - 1} more")
        return by_subject

    def _check_commas(self, column: int, numbers: dict[str, str]) -> None:
        """Refuses 1,200 beside 900, where the meaning of the comma decides which is the larger."""
        if has_decimal_commas(numbers.values()) or all(map(may_be_thousands, numbers.values())):
            return
        for subject, number in numbers.items():
            if may_be_thousands(number):
                raise UserError(
                    f'{self._sheet.where(self._rows[subject])}: "{number}" can be read two ways; '
                    f"write {self._sheet.describe(column)} with a point, or no comma"
                )


def _collection(subject: str) -> str:
    return normal_name(subject.partition("/")[0])


def _is_quantity(value: str) -> bool:
    """Whether a value is a number that a float holds. A longer run of digits is a code, and stays text."""
    return is_number(value) and abs(as_number(value)) < 2**53


def _spelled(number: float) -> str:
    """A number with every digit that tells it from another."""
    return repr(float(number) + 0.0).removesuffix(".0")  # Adding zero turns −0 into 0.


def _groups(numbers: list[float]) -> list[str]:
    """The name of each number's group: the number itself, or among many the range of its quartile."""
    if len(set(numbers)) <= MOST_NUMBERS:
        return [_spelled(number) for number in numbers]
    values = np.array(numbers)
    quartiles = np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75], method="lower"), values)
    names = {}
    for quartile in set(quartiles):
        members = values[quartiles == quartile]
        names[quartile] = f"{_spelled(members.min())}-{_spelled(members.max())}"
    return [names[quartile] for quartile in quartiles]
