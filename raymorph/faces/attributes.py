"""The user's table of subjects and what is known of each, such as gender or age."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from raymorph.errors import UserError, suggest
from raymorph.faces.names import name_key, normal_name
from raymorph.sheets.cells import as_number, has_decimal_commas, is_no_value, is_number, may_be_thousands
from raymorph.sheets.header import Headings
from raymorph.sheets.rows import Row
from raymorph.sheets.sheet import Sheet
from raymorph.storage.paths import StoragePath

MAX_VALUES = 30  # An attribute may have so many different values.
MAX_UNGROUPED_NUMBERS = 8  # A column with more different numbers is cut into quartiles.
_MISSING_VALUE_WORDS = ("na", "nan", "null")
_HEADINGS = Headings(
    {"subject": r"(subject|identity|person|face|participant)(id|name|no)?|id|name"}, required=("subject",)
)


class Attributes:
    """The attributes of a workspace's subjects.

    A subject goes by its name with or without its collection. Names and values ignore letter case and Unicode form.
    """

    def __init__(self, path: StoragePath, subjects: Iterable[str], note: Callable[[str], None]) -> None:
        """Reads the table. `note` is told of rows that name none of the `subjects`."""
        self.path = path
        self._subjects_by_key = _subjects_by_key(subjects)
        self._sheet = Sheet(path, _HEADINGS, self._is_data)
        if not self._sheet.has_required_headings:
            raise UserError(f"{path} needs a header, such as subject,gender")
        rows = list(self._sheet)
        subject_column = self._find_subject_column(rows)
        self.names = self._find_attribute_columns(subject_column)
        """The column of each attribute, by its heading."""
        self._row_of_subject = self._match_rows(rows, subject_column, note)

    def find_heading(self, attribute: str) -> str:
        """The heading that the user means by an attribute: `gender` finds `face_gender`."""
        key = name_key(attribute)
        matches = [heading for heading in self.names if name_key(heading) == key]
        if not matches:
            matches = [heading for heading in self.names if key in re.split(r"[\W_]", name_key(heading))]
        if len(matches) != 1:
            problem = "several columns that fit" if matches else "no column"
            raise UserError(f'{self.path} has {problem} "{attribute}"; there are: {", ".join(self.names)}')
        return matches[0]

    def values(self, attribute: str) -> dict[str, str]:
        """An attribute's value for each subject who has one. Many different numbers are grouped into quartiles."""
        heading = self.find_heading(attribute)
        column = self.names[heading]
        values = {}
        for subject, row in self._row_of_subject.items():
            value = normal_name(row.cell(column)).lower()
            if not is_no_value(value) and value not in _MISSING_VALUE_WORDS:
                values[subject] = value
        if all(_is_quantity(value) for value in values.values()):
            self._check_commas(column, values)
            groups = _group_numbers([as_number(value) for value in values.values()])
            values = dict(zip(values, groups, strict=True))
        if len(set(values.values())) > MAX_VALUES:
            raise UserError(
                f'{self.path}: "{heading}" has over {MAX_VALUES} values; group them, or choose another column'
            )
        return values

    def subjects_with(self, condition: str) -> set[str]:
        """The subjects that meet a condition of the form `ATTRIBUTE=VALUE`."""
        if "=" not in condition:
            raise UserError(f'"{condition}" needs the form ATTRIBUTE=VALUE, as in gender=female')
        attribute, required_value = (part.strip() for part in condition.split("=", 1))
        values = self.values(attribute)
        spellings = {name_key(required_value)}
        if _is_quantity(required_value):
            spellings.add(_format_number(as_number(required_value)))
        subjects = {subject for subject, value in values.items() if name_key(value) in spellings}
        if not subjects:
            choices = sorted(set(values.values()))
            hint = suggest(required_value, choices) or f"; there are: {', '.join(choices)}"
            raise UserError(f'nobody has {attribute} "{required_value}"{hint}')
        return subjects

    def _is_subject(self, cell: str) -> bool:
        return name_key(cell) in self._subjects_by_key

    def _is_data(self, row: Row) -> bool:
        return not _HEADINGS.is_header(row) and any(self._is_subject(cell) for cell in row.cells)

    def _find_subject_column(self, rows: list[Row]) -> int:
        """The suitably headed column that names the most subjects."""

        def count_subjects(column: int) -> int:
            return sum(self._is_subject(row.cell(column)) for row in rows)

        return max(self._sheet.headed("subject"), key=count_subjects)

    def _find_attribute_columns(self, subject_column: int) -> dict[str, int]:
        """The other columns that have a heading, by that heading."""
        columns: dict[str, int] = {}
        for column in self._sheet.columns:
            heading = normal_name(self._sheet.heading(column))
            if heading in columns:
                raise self._sheet.header_error(
                    f'columns {columns[heading] + 1} and {column + 1} have one heading, "{heading}"; rename one'
                )
            if heading:
                columns[heading] = column
        return {heading: column for heading, column in columns.items() if column != subject_column}

    def _match_rows(self, rows: list[Row], subject_column: int, note: Callable[[str], None]) -> dict[str, Row]:
        """The row of each stored subject that has one."""
        row_of_subject: dict[str, Row] = {}
        unknown_names = []
        for row in rows:
            self._sheet.check_width(row)
            where = self._sheet.where(row)
            name = row.cell(subject_column)
            subjects = self._find_subjects(name, where)
            if not subjects:
                self._refuse_lost_zeros(name, where)
                unknown_names.append(f'{where}: no subject "{name}"')
            for subject in subjects:
                if subject in row_of_subject:
                    raise UserError(f'{where}: "{name}" is on line {row_of_subject[subject].line} too; keep one line')
                row_of_subject[subject] = row

        if not row_of_subject:
            problem = unknown_names[0] if unknown_names else f"{self.path} lists nobody"
            raise UserError(f"{problem}; name the subjects as the workspace's table faces/ does")
        if unknown_names:
            other_lines = f", as are {len(unknown_names) - 1} more like it" if len(unknown_names) > 1 else ""
            note(f"{unknown_names[0]}; the line is passed over{other_lines}")
        return row_of_subject

    def _find_subjects(self, name: str, where: str) -> list[str]:
        """The stored subjects that a name stands for. An older workspace may hold one name in two Unicode forms."""
        subjects = sorted(self._subjects_by_key.get(name_key(name), ()))
        for subject in subjects[1:]:
            if _collection_of(subject) != _collection_of(subjects[0]):
                raise UserError(f'{where}: "{name}" fits {subjects[0]} and {subject}; write one of those')
        return subjects

    def _refuse_lost_zeros(self, unknown_name: str, where: str) -> None:
        """Refuses the name "7" or "7.0" where a subject is called 007: a spreadsheet has taken it for a number."""
        digits = unknown_name.removesuffix(".0")
        stored_name = self._keys_by_unpadded_key.get(digits.lstrip("0"))
        if digits.isdecimal() and stored_name:
            raise UserError(f'{where}: no subject "{unknown_name}", but there is "{stored_name}"; save the ids as text')

    @cached_property
    def _keys_by_unpadded_key(self) -> dict[str, str]:
        """The key of each subject's name, by what is left of it without leading zeros."""
        return {key.lstrip("0"): key for key in self._subjects_by_key}

    def _check_commas(self, column: int, numbers: dict[str, str]) -> None:
        """Refuses 1,200 beside 900, where the meaning of the comma decides which is the larger."""
        if has_decimal_commas(numbers.values()) or all(may_be_thousands(number) for number in numbers.values()):
            return
        for subject, number in numbers.items():
            if may_be_thousands(number):
                raise UserError(
                    f'{self._sheet.where(self._row_of_subject[subject])}: "{number}" can be read two ways; '
                    f"write {self._sheet.describe(column)} with a point, or no comma"
                )


def _subjects_by_key(subjects: Iterable[str]) -> dict[str, set[str]]:
    """The stored subjects by the keys of their names, both with and without the collection."""
    subjects_by_key = defaultdict(set)
    for subject in subjects:
        subjects_by_key[name_key(subject)].add(subject)
        _collection, _slash, short_name = subject.partition("/")
        if short_key := name_key(short_name):
            subjects_by_key[short_key].add(subject)
    return dict(subjects_by_key)


def _collection_of(subject: str) -> str:
    collection, _slash, _short_name = subject.partition("/")
    return normal_name(collection)


def _is_quantity(value: str) -> bool:
    """Whether a value is a number that a float holds exactly. A longer run of digits is a code, and stays text."""
    return is_number(value) and abs(as_number(value)) < 2**53


def _format_number(number: float) -> str:
    """Writes a number with every digit that tells it from another."""
    return repr(float(number) + 0.0).removesuffix(".0")  # Adding zero turns −0 into 0.


def _group_numbers(numbers: list[float]) -> list[str]:
    """The name of each number's group: the number itself, or among many the range of its quartile."""
    if len(set(numbers)) <= MAX_UNGROUPED_NUMBERS:
        return [_format_number(number) for number in numbers]
    values = np.array(numbers)
    boundaries = np.quantile(values, [0.25, 0.5, 0.75], method="lower")
    quartiles = np.searchsorted(boundaries, values)
    group_names = {}
    for quartile in set(quartiles):
        members = values[quartiles == quartile]
        group_names[quartile] = f"{_format_number(members.min())}-{_format_number(members.max())}"
    return [group_names[quartile] for quartile in quartiles]
