"""Reading the user's list of pairs: two photo names a line, and perhaps a name for the morph."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from raymorph.errors import UserError, suggest
from raymorph.faces.face_finder import FaceFinder
from raymorph.faces.labels import Face
from raymorph.faces.names import normal_name
from raymorph.faces.pair_columns import PAIR_HEADINGS, PairColumns, find_pair_columns
from raymorph.faces.photo_index import PhotoIndex
from raymorph.faces.photos import is_photo_name
from raymorph.sheets.rows import Row
from raymorph.sheets.sheet import Sheet
from raymorph.storage.paths import StoragePath

MAX_HEADING_NOTES = 10
_HEADING_WORD = re.compile(r"face|im(age|g)|photo|picture|file|source|subject|name|path|pair", re.IGNORECASE)


class Pair(NamedTuple):
    """The two source photos of a morph, and the name that the user gave it."""

    a: Face
    b: Face
    name: str | None = None


def read_pair_list(
    path: StoragePath,
    faces: Sequence[Face],
    rejects: Mapping[str, str],
    note: Callable[[str], None],
    morphs: Sequence[str] | None = None,
) -> Iterator[Pair]:
    """Yields the pairs as they are read, repeats included. `note` is told which lines are passed over.

    With `morphs`, each line must name one of those files, whose path becomes the pair's name, and none may repeat.
    """
    finder = FaceFinder(faces, rejects)
    morph_files = _MorphFiles(morphs) if morphs else None
    sheet = Sheet(path, PAIR_HEADINGS, finder.has_photo)
    if not sheet.sample:
        return
    columns = find_pair_columns(sheet, finder, morph_files.index if morph_files else None)
    _refuse_mistyped_first_pairs(sheet, columns, finder)
    for row in sheet.skipped[:MAX_HEADING_NOTES]:
        note(f"{path}: line {row.line} is taken as a heading")

    # Under a heading that says so, the morph may have the name of a photo.
    headed_name_column = columns.name if columns.name in sheet.headed("name") else None
    collection = None
    for row in sheet:
        where = sheet.where(row)
        if not (row.cell(columns.a) and row.cell(columns.b)):
            raise UserError(f"{where}: a pair needs two photo names")
        _refuse_third_photo(row, columns, finder, headed_name_column, where)
        pair = Pair(
            a=finder.source_face(row.cell(columns.a), where),
            b=finder.source_face(row.cell(columns.b), where),
            name=row.cell(columns.name) or None,
        )
        collection = collection or pair.a.collection
        _check_pair(pair, collection, where)
        yield morph_files.match(pair, row.line, where) if morph_files else pair


def _refuse_mistyped_first_pairs(sheet: Sheet, columns: PairColumns, finder: FaceFinder) -> None:
    """Refuses a line of two unknown words above the first pair. In a list without suffixes, it may be a pair too."""
    if sheet.has_required_headings or is_photo_name(sheet.sample[0].cell(columns.a)):
        return
    for row in sheet.skipped:
        looks_like_a_pair = row.cell(columns.b) and not _HEADING_WORD.search(row.cell(columns.a))
        if looks_like_a_pair:
            finder.source_face(row.cell(columns.a), sheet.where(row))  # This raises the error for an unknown name.


def _refuse_third_photo(
    row: Row, columns: PairColumns, finder: FaceFinder, exempt_column: int | None, where: str
) -> None:
    """Refuses a row that names a stored photo to the right of the pair's two."""
    for column in range(max(columns.a, columns.b) + 1, len(row.cells)):
        cell = row.cell(column)
        if column != exempt_column and is_photo_name(cell) and finder.candidates(cell):
            raise UserError(f'{where}: "{cell}" is a third photo; a morph has two')


def _check_pair(pair: Pair, collection: str, where: str) -> None:
    """Checks that a pair has two people, from the list's collection and from one split."""
    if normal_name(pair.a.subject) == normal_name(pair.b.subject):
        raise UserError(f"{where}: both photos show {pair.a.subject}; a morph needs two people")
    for face in (pair.a, pair.b):
        if face.collection != collection:
            raise UserError(
                f"{where}: a pair set stays in one collection, but this has {collection} and {face.collection}"
            )
    if pair.a.split != pair.b.split:
        raise UserError(
            f"{where}: {pair.a.subject} is in the {pair.a.split} split and {pair.b.subject} in {pair.b.split}, "
            "and no pair may cross splits; remove the line, or prepare a new workspace with --split 0 0 1"
        )


class _MorphFiles:
    """The files of another tool's morphs, each of which a list may name once."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.index = PhotoIndex(paths)
        self._line_of_file: dict[str, int] = {}
        self._line_of_sources: dict[tuple[Face, Face], int] = {}

    def match(self, pair: Pair, line: int, where: str) -> Pair:
        """The pair with the path of its morph's file as its name. A file or a pair that came before is refused."""
        path = self._find_file(pair.name, where)
        first_line = self._line_of_file.setdefault(path, line)
        if first_line != line:
            raise UserError(f'{where}: "{pair.name}" is on line {first_line} too; keep one line')
        first_line = self._line_of_sources.setdefault((pair.a, pair.b), line)
        if first_line != line:
            raise UserError(
                f"{where}: line {first_line} has these sources too; "
                "put further morphs of a pair in another list, and import that separately"
            )
        return pair._replace(name=path)

    def _find_file(self, name: str | None, where: str) -> str:
        if not name:
            raise UserError(f"{where}: a line needs the morph's file besides its two source photos")
        paths = self.index.find_paths(name)
        if not paths:
            hint = suggest(name, self.index.paths) or " in that folder"
            raise UserError(f'{where}: no morph "{name}"{hint}')
        if len(paths) > 1:
            raise UserError(f'{where}: "{name}" fits {paths[0]} and {paths[1]}; give its folder too')
        return paths[0]
