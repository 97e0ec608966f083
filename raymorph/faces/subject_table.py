"""Subjects from the user's table: `source,subject` with a header, or two bare columns as CelebA has."""

import difflib
import re
from collections.abc import Sequence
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

_NUMBERED = r"(id|no|nr|num|number|name)?"
_HEADINGS = Headings(
    {
        "source": r"source|(source|file|image|img|photo)?(name|path)|(image|img|photo)?file(name)?|image(id)?|photo",
        "subject": r"(subject|identity|person)(id)?|identities|people",
        "role": r"role",
        "sitting": rf"(sitting|session){_NUMBERED}",
        "split": r"split(name)?",
    },
    required=("source", "subject"),
)
# What shows that a column under another heading was meant as one of the optional ones.
_TELLING_WORDS = {"role": ["role"], "sitting": ["sitting", "session", "visit"], "split": ["split", "partition"]}
_TELLING_VALUES = {"role": {"source", "probe"}, "sitting": set(), "split": {*SPLITS, "training", "val", "testing"}}


class _Columns(NamedTuple):
    source: int
    subject: int
    role: int | None = None
    sitting: int | None = None
    split: int | None = None


def label_from_table(path: StoragePath, sources: Sequence[str]) -> Labels:
    """The label of each photo. Rows for other photos are ignored, so one table serves any part of a collection."""
    photos = PhotoIndex(sources)

    def is_data(row: Row) -> bool:
        return not _HEADINGS.recognise(row) and any(is_photo_name(cell) or photos.find(cell) for cell in row.cells)

    sheet = Sheet(path, _HEADINGS, is_data)
    columns = _find_columns(sheet, photos)
    reader = _LabelReader(sheet, columns)
    labels: dict[str, Label] = {}
    unknown_numbers: dict[str, Row] = {}
    for row in sheet:
        name = row.cell(columns.source)
        fits = [sources[index] for index in photos.find(name)]
        if len(fits) > 1:
            raise UserError(f'{sheet.where(row)}: "{name}" fits {fits[0]} and {fits[1]}; give its folder too')
        if fits:
            label = reader.read(row, fits[0])
            if labels.setdefault(fits[0], label) != label:
                raise UserError(f'{sheet.where(row)}: "{name}" is listed earlier with other values; keep one line')
        elif name.isdecimal():
            unknown_numbers.setdefault(name, row)

    for source in sources:
        if source not in labels and (lost := unknown_numbers.get(photo_stem(source).lstrip("0") or "0")):
            raise UserError(
                f'{sheet.where(lost)}: no photo "{lost.cell(columns.source)}", but there is {source}; '
                f"save {sheet.describe(columns.source)} as text, which keeps leading zeros"
            )
    return {source: labels.get(source, f"not listed in {path.name}") for source in sources}


def _find_columns(sheet: Sheet, photos: PhotoIndex) -> _Columns:
    if not sheet.is_named:
        if sheet.header and _HEADINGS.count(sheet.header):
            raise sheet.header_error("the header needs the columns source and subject")
        return _Columns(source=sheet.position(0), subject=sheet.position(1))

    def fitness(column: int) -> tuple[int, bool]:
        """How well a column names photos. One headed "name" may be the person's, so it loses a tie."""
        identified = sum(len(photos.find(name)) == 1 for name in set(sheet.values(column)))
        return identified, sheet.heading(column).lower() != "name"

    subject = sheet.column("subject")
    assert subject is not None
    optional = {kind: sheet.column(kind) for kind in _TELLING_WORDS}
    for kind, column in optional.items():
        if column is None:
            _refuse_lookalike(sheet, kind)
    return _Columns(max(sheet.headed("source"), key=fitness), subject, **optional)


def _refuse_lookalike(sheet: Sheet, kind: str) -> None:
    """Refuses a column that may be of this kind. To ignore it would change the splits or the probes unnoticed."""
    known = {column for other_kind in _HEADINGS.patterns for column in sheet.headed(other_kind)}
    for column in sheet.columns:
        if column in known:
            continue
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", sheet.heading(column))
        has_word = any(difflib.get_close_matches(word.lower(), _TELLING_WORDS[kind], cutoff=0.88) for word in words)
        values = {value.lower() for value in sheet.values(column)}
        if has_word or (values and values <= _TELLING_VALUES[kind]):
            raise sheet.header_error(
                f'{sheet.describe(column)} is unknown, but may be the {kind}; head it "{kind}", or remove it'
            )


class _LabelReader:
    """Turns the rows of one table into labels."""

    def __init__(self, sheet: Sheet, columns: _Columns) -> None:
        self.sheet = sheet
        self.columns = columns
        self.subjects = SubjectCells()
        self.sitting_spellings: dict[tuple[str, str], str] = {}

    def read(self, row: Row, source: str) -> Label:
        where = self.sheet.where(row)
        if self.sheet.is_named:
            self.sheet.check_width(row)
        elif len(self.sheet.columns_of(row)) > 2:
            raise UserError(f"{where}: more than two columns need a header, such as source,subject,role")
        if is_photo_name(row.cell(self.columns.subject)):
            raise UserError(f"{where}: no subject; each line needs a photo and who is in it")
        subject = self.subjects.read(self.sheet, row, self.columns.subject, photo=source)
        role = self._choice(row, self.columns.role, "role", ROLES)
        split = self._choice(row, self.columns.split, "split", SPLITS)
        return Label(subject, role or "either", self._sitting(row, subject), split)

    def _choice(self, row: Row, column: int | None, kind: str, allowed: Sequence[str]) -> str | None:
        value = name_key(row.cell(column))
        if value and value not in allowed:
            raise UserError(f'{self.sheet.where(row)}: no {kind} "{row.cell(column)}"; use one of {", ".join(allowed)}')
        return value or None

    def _sitting(self, row: Row, subject: str) -> str | None:
        """The sitting as it was first spelled for this subject, since May and may are one sitting."""
        sitting = normal_name(row.cell(self.columns.sitting))
        if is_no_value(sitting) or is_no_value_word(sitting):
            return None
        return self.sitting_spellings.setdefault((subject, name_key(sitting)), sitting)
