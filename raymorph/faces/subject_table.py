"""Labelling photos from the user's table: `source,subject` with a header, or two bare columns as CelebA has."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from raymorph.errors import UserError
from raymorph.faces.labels import ROLES, SPLITS, Label, Labels
from raymorph.faces.names import name_key, normal_name
from raymorph.faces.photo_index import PhotoIndex
from raymorph.faces.photos import is_photo_name, photo_stem
from raymorph.faces.subject_cells import SubjectCells
from raymorph.sheets.cells import is_no_value, is_no_value_word
from raymorph.sheets.header import Headings
from raymorph.sheets.rows import Row
from raymorph.sheets.sheet import Sheet
from raymorph.storage.paths import StoragePath

_HEADINGS = Headings(
    {
        "source": r"source|(source|file|image|img|photo)?(name|path)|(image|img|photo)?file(name)?|image(id)?|photo",
        "subject": r"(subject|identity|person)(id)?|identities|people",
        "role": r"role",
        "sitting": r"(sitting|session)(id|no|nr|num|number|name)?",
        "split": r"split(name)?",
    },
    required=("source", "subject"),
)
MIN_WORD_SIMILARITY = 0.88  # This lets "sesion" pass for "session".


class _ColumnSigns(NamedTuple):
    """What shows that a column under an unknown heading was meant as a certain one."""

    heading_words: Collection[str]
    values: Collection[str] = ()


_SIGNS_OF_OPTIONAL_COLUMNS = {
    "role": _ColumnSigns(heading_words=["role"], values=["source", "probe"]),
    "sitting": _ColumnSigns(heading_words=["sitting", "session", "visit"]),
    "split": _ColumnSigns(heading_words=["split", "partition"], values=[*SPLITS, "training", "val", "testing"]),
}


class _LabelColumns(NamedTuple):
    source: int
    subject: int
    role: int | None = None
    sitting: int | None = None
    split: int | None = None


def label_from_table(path: StoragePath, sources: Sequence[str]) -> Labels:
    """The label of each photo. Rows for other photos are ignored, so one table serves any part of a collection."""
    photos = PhotoIndex(sources)

    def is_data(row: Row) -> bool:
        return not _HEADINGS.is_header(row) and any(is_photo_name(cell) or photos.find(cell) for cell in row.cells)

    sheet = Sheet(path, _HEADINGS, is_data)
    columns = _find_columns(sheet, photos)
    reader = _LabelReader(sheet, columns)
    labels: dict[str, Label] = {}
    rows_of_unknown_numbers: dict[str, Row] = {}
    for row in sheet:
        name = row.cell(columns.source)
        matches = photos.find_paths(name)
        if len(matches) > 1:
            raise UserError(f'{sheet.where(row)}: "{name}" fits {matches[0]} and {matches[1]}; give its folder too')
        if matches:
            (source,) = matches
            label = reader.read(row, source)
            first_label = labels.setdefault(source, label)
            if first_label != label:
                raise UserError(f'{sheet.where(row)}: "{name}" is listed earlier with other values; keep one line')
        elif name.isdecimal():
            rows_of_unknown_numbers.setdefault(name, row)

    unlisted_sources = (source for source in sources if source not in labels)
    _refuse_lost_zeros(sheet, columns.source, unlisted_sources, rows_of_unknown_numbers)
    return {source: labels.get(source, f"not listed in {path.name}") for source in sources}


def _refuse_lost_zeros(
    sheet: Sheet, source_column: int, unlisted_sources: Iterable[str], rows_of_unknown_numbers: Mapping[str, Row]
) -> None:
    """Refuses a row for the photo "7" where 007.jpg has none: a spreadsheet has dropped the zeros."""
    for source in unlisted_sources:
        number = photo_stem(source).lstrip("0") or "0"
        if number in rows_of_unknown_numbers:
            raise UserError(
                f'{sheet.where(rows_of_unknown_numbers[number])}: no photo "{number}", but there is {source}; '
                f"save {sheet.describe(source_column)} as text, which keeps leading zeros"
            )


def _find_columns(sheet: Sheet, photos: PhotoIndex) -> _LabelColumns:
    """The columns as the header names them, or the first two of a table without a header."""
    if not sheet.has_required_headings:
        if sheet.header and _HEADINGS.count(sheet.header):
            raise sheet.header_error("the header needs the columns source and subject")
        return _LabelColumns(source=sheet.nth_column(0), subject=sheet.nth_column(1))

    subject_column = sheet.column("subject")
    assert subject_column is not None  # The sheet has the required headings.
    optional_columns = {kind: sheet.column(kind) for kind in _SIGNS_OF_OPTIONAL_COLUMNS}
    for kind, column in optional_columns.items():
        if column is None:
            _refuse_lookalike_column(sheet, kind)
    return _LabelColumns(_find_source_column(sheet, photos), subject_column, **optional_columns)


def _find_source_column(sheet: Sheet, photos: PhotoIndex) -> int:
    """The suitably headed column that names the most photos. One headed "name" may be the person's, and loses a tie."""

    def fitness(column: int) -> tuple[int, bool]:
        photos_named = sum(len(photos.find(name)) == 1 for name in set(sheet.values(column)))
        has_clear_heading = sheet.heading(column).lower() != "name"
        return photos_named, has_clear_heading

    return max(sheet.headed("source"), key=fitness)


def _refuse_lookalike_column(sheet: Sheet, kind: str) -> None:
    """Refuses an unknown column that may be of this kind. To ignore it would change splits or probes unnoticed."""
    known_columns = {column for known_kind in _HEADINGS.patterns for column in sheet.headed(known_kind)}
    for column in sheet.columns:
        if column not in known_columns and _shows_signs(sheet, column, _SIGNS_OF_OPTIONAL_COLUMNS[kind]):
            raise sheet.header_error(
                f'{sheet.describe(column)} is unknown, but may be the {kind}; rename it to "{kind}", or remove it'
            )


def _shows_signs(sheet: Sheet, column: int, signs: _ColumnSigns) -> bool:
    """Whether a column has one of the words in its heading, perhaps mistyped, or holds only the values."""
    heading_words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", sheet.heading(column))  # This splits CamelCase too.
    for word in heading_words:
        if difflib.get_close_matches(word.lower(), signs.heading_words, cutoff=MIN_WORD_SIMILARITY):
            return True
    values = {value.lower() for value in sheet.values(column)}
    return bool(values) and values.issubset(signs.values)


class _LabelReader:
    """A reader that turns the rows of one table into labels."""

    def __init__(self, sheet: Sheet, columns: _LabelColumns) -> None:
        self.sheet = sheet
        self.columns = columns
        self.subjects = SubjectCells()
        self.sitting_spellings: dict[tuple[str, str], str] = {}
        """The first spelling of each sitting, by its subject and its name's key."""

    def read(self, row: Row, source: str) -> Label:
        """The label that a row gives the photo `source`."""
        self._check_shape(row)
        subject = self.subjects.read(self.sheet, row, self.columns.subject, photo=source)
        role = self._read_choice(row, self.columns.role, "role", ROLES)
        split = self._read_choice(row, self.columns.split, "split", SPLITS)
        return Label(subject, role or "either", self._read_sitting(row, subject), split)

    def _check_shape(self, row: Row) -> None:
        """Refuses a row with more cells than have a meaning, or with a second photo in place of the subject."""
        where = self.sheet.where(row)
        if self.sheet.has_required_headings:
            self.sheet.check_width(row)
        elif len(self.sheet.columns_of(row)) > 2:
            raise UserError(f"{where}: more than two columns need a header, such as source,subject,role")
        if is_photo_name(row.cell(self.columns.subject)):
            raise UserError(f"{where}: no subject; each line needs a photo and who is in it")

    def _read_choice(self, row: Row, column: int | None, kind: str, allowed: Sequence[str]) -> str | None:
        """The value in a cell that must be empty or hold one of the `allowed` words."""
        value = name_key(row.cell(column))
        if value and value not in allowed:
            raise UserError(f'{self.sheet.where(row)}: no {kind} "{row.cell(column)}"; use one of {", ".join(allowed)}')
        return value or None

    def _read_sitting(self, row: Row, subject: str) -> str | None:
        """The sitting as it was first spelled for this subject, since May and may are one sitting."""
        sitting = normal_name(row.cell(self.columns.sitting))
        if is_no_value(sitting) or is_no_value_word(sitting):
            return None
        return self.sitting_spellings.setdefault((subject, name_key(sitting)), sitting)
