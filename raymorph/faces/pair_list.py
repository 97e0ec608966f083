"""The user's list of pairs: two photo names a line, and perhaps a name for the morph."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from raymorph.errors import UserError, suggest
from raymorph.faces.labels import Face
from raymorph.faces.names import normal_name
from raymorph.faces.photo_index import PhotoIndex
from raymorph.faces.photos import is_photo_name
from raymorph.sheets.cells import is_number
from raymorph.sheets.header import Headings
from raymorph.sheets.rows import Row
from raymorph.sheets.sheet import Sheet
from raymorph.storage.paths import StoragePath

_PHOTO = r"(face|image|img|photo|picture|file|source|subject|name|path)*"
_HEADINGS = Headings(
    {
        # A bare number is no heading, as photos may be called 1 and 2.
        "a": rf"(?!\d+$){_PHOTO}(a|1|first|left){_PHOTO}",
        "b": rf"(?!\d+$){_PHOTO}(b|2|second|right){_PHOTO}",
        "name": r"name|(morph|out|output)(name|file|filename|path|image)?",
    },
    required=("a", "b"),
)
_HEADING_WORD = re.compile(r"face|im(age|g)|photo|picture|file|source|subject|name|path|pair", re.IGNORECASE)


class Pair(NamedTuple):
    """The two source photos of a morph, and the name that the user gave it."""

    a: Face
    b: Face
    name: str | None = None


class _Columns(NamedTuple):
    a: int
    b: int
    name: int | None


class _FaceFinder:
    """Finds the stored face that a name in the list stands for."""

    def __init__(self, faces: Sequence[Face], rejects: Mapping[str, str]) -> None:
        self.faces = faces
        self.by_id = {face.face_id: face for face in faces}
        self.by_source = PhotoIndex([face.source for face in faces])
        self.by_collection = PhotoIndex([f"{face.collection}/{face.source}" for face in faces])
        self.rejected = PhotoIndex(list(rejects))
        self.reasons = list(rejects.values())
        self.candidates = lru_cache(maxsize=len(faces))(self._candidates)

    def _candidates(self, name: str) -> list[Face]:
        if name in self.by_id:
            return [self.by_id[name]]
        return [self.faces[index] for index in self.by_collection.find(name) or self.by_source.find(name)]

    def is_photo(self, cell: str) -> bool:
        """Whether a cell names a stored photo, or at least looks like a photo's name."""
        return is_photo_name(cell) or bool(self.candidates(cell))

    def face(self, name: str, where: str) -> Face:
        """The one source photo of this name."""
        fits = self.candidates(name)
        if len(fits) > 1:
            both = " and ".join(f"{face.collection}/{face.source}" for face in fits[:2])
            raise UserError(f'{where}: "{name}" fits {both}; give its folder too')
        if not fits:
            if rejected := self.rejected.find(name):
                raise UserError(f'{where}: "{name}" was rejected ({self.reasons[rejected[0]]}); remove the line')
            known = (face.source if "/" in name else PurePosixPath(face.source).name for face in self.faces)
            raise UserError(f'{where}: no face "{name}"{suggest(name, known) or "; prepare it or remove the line"}')
        if not fits[0].is_source:
            role = "a probe" if fits[0].role == "probe" else "for training only"
            raise UserError(f'{where}: "{name}" is {role} and cannot go into a morph; remove the line')
        return fits[0]


class _MorphFiles:
    """The files of another tool's morphs, each of which a list may name once."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.index = PhotoIndex(paths)
        self.line_of_file: dict[str, int] = {}
        self.line_of_pair: dict[tuple[Face, Face], int] = {}

    def with_file(self, pair: Pair, line: int, where: str) -> Pair:
        """The pair with the path of its morph's file as its name."""
        if not pair.name:
            raise UserError(f"{where}: a line needs the morph's file besides its two source photos")
        fits = [self.index.paths[index] for index in self.index.find(pair.name)]
        if not fits:
            hint = suggest(pair.name, self.index.paths) or " in that folder"
            raise UserError(f'{where}: no morph "{pair.name}"{hint}')
        if len(fits) > 1:
            raise UserError(f'{where}: "{pair.name}" fits {fits[0]} and {fits[1]}; give its folder too')
        if (first := self.line_of_file.setdefault(fits[0], line)) != line:
            raise UserError(f'{where}: "{pair.name}" is on line {first} too; keep one line')
        if (first := self.line_of_pair.setdefault((pair.a, pair.b), line)) != line:
            raise UserError(
                f"{where}: line {first} has these sources too; import further morphs of a pair on their own"
            )
        return pair._replace(name=fits[0])


def read_pair_list(
    path: StoragePath,
    faces: Sequence[Face],
    rejects: Mapping[str, str],
    note: Callable[[str], None],
    morphs: Sequence[str] | None = None,
) -> Iterator[Pair]:
    """The pairs as they are read, repeats included. `note` is told what is passed over.

    With `morphs`, each line must name one of those files, whose path becomes the pair's name, and none may repeat.
    """
    finder = _FaceFinder(faces, rejects)
    morph_files = _MorphFiles(morphs) if morphs else None
    sheet = Sheet(path, _HEADINGS, lambda row: any(map(finder.is_photo, row.cells)))
    if not sheet.sample:
        return
    columns = _find_columns(sheet, finder, morph_files)
    _refuse_mistyped_first_pairs(sheet, columns, finder)
    for row in sheet.skipped[:10]:
        note(f"{path}: line {row.line} is taken as a heading")

    headed_as_name = columns.name in sheet.headed("name")
    collection = None
    for row in sheet:
        where = sheet.where(row)
        if not (row.cell(columns.a) and row.cell(columns.b)):
            raise UserError(f"{where}: a pair needs two photo names")
        for column in range(max(columns.a, columns.b) + 1, len(row.cells)):
            cell = row.cell(column)
            if is_photo_name(cell) and finder.candidates(cell) and not (headed_as_name and column == columns.name):
                raise UserError(f'{where}: "{cell}" is a third photo; a morph has two')
        a = finder.face(row.cell(columns.a), where)
        b = finder.face(row.cell(columns.b), where)
        pair = Pair(a, b, row.cell(columns.name) or None)
        collection = collection or a.collection
        _check_pair(pair, collection, where)
        yield morph_files.with_file(pair, row.line, where) if morph_files else pair


def _find_columns(sheet: Sheet, finder: _FaceFinder, morph_files: _MorphFiles | None) -> _Columns:
    """The columns, as the header names them or else as the first pair shows them."""
    example = next((row for row in sheet.sample if any(map(finder.is_photo, row.cells))), sheet.sample[0])
    a, b = _photo_columns(sheet, example, finder)
    others = [column for column in sheet.columns if column not in (a, b)]
    headed = [column for column in sheet.headed("name") if column in others]
    following = next((column for column in others if column > max(a, b)), max(a, b) + 1)
    if morph_files:
        with_morph = [column for column in headed + others if morph_files.index.find(example.cell(column))]
        return _Columns(a, b, [*with_morph, *headed, *others, following][0])
    if headed:
        return _Columns(a, b, min(headed, key=lambda column: sheet.heading(column).lower() != "name"))
    # A number under another heading, such as a similarity, is not the morph's name.
    is_measure = bool(sheet.heading(following)) and is_number(example.cell(following))
    return _Columns(a, b, None if is_measure else following)


def _photo_columns(sheet: Sheet, example: Row, finder: _FaceFinder) -> tuple[int, int]:
    photos = [column for column in sheet.columns if finder.is_photo(example.cell(column))]
    # A number or a subject's name may also be the stem of a photo, so names with a suffix come first.
    photos.sort(key=lambda column: not is_photo_name(example.cell(column)))
    headed_a = [column for column in photos if column in sheet.headed("a")]
    headed_b = [column for column in photos if column in sheet.headed("b")]
    if headed_a and headed_b:
        return headed_a[0], headed_b[0]

    photos = [column for column in photos if column not in sheet.headed("name")]
    with_suffix = [column for column in photos if is_photo_name(example.cell(column))]
    if len(with_suffix) > 1:
        photos = with_suffix
    stored = [column for column in photos if finder.candidates(example.cell(column))]
    if len(stored) > 2 and not with_suffix:
        raise UserError(
            f"{sheet.where(example)}: columns {', '.join(str(column + 1) for column in stored)} may each be a photo; "
            "head the pair's two face_a and face_b"
        )
    for columns in (stored, photos):
        if len(columns) > 1:
            return min(columns[:2]), max(columns[:2])
    if sheet.is_named:
        return sheet.headed("a")[0], sheet.headed("b")[0]
    return sheet.position(0), sheet.position(1)


def _refuse_mistyped_first_pairs(sheet: Sheet, columns: _Columns, finder: _FaceFinder) -> None:
    """In a list without suffixes, a line of two unknown words above the first pair may be a mistyped pair."""
    if sheet.is_named or is_photo_name(sheet.sample[0].cell(columns.a)):
        return
    for row in sheet.skipped:
        if row.cell(columns.b) and not _HEADING_WORD.search(row.cell(columns.a)):
            finder.face(row.cell(columns.a), sheet.where(row))


def _check_pair(pair: Pair, collection: str, where: str) -> None:
    a, b = pair.a, pair.b
    if normal_name(a.subject) == normal_name(b.subject):
        raise UserError(f"{where}: both photos show {a.subject}; a morph needs two people")
    if others := {a.collection, b.collection} - {collection}:
        raise UserError(f"{where}: a pair set stays in one collection, but this has {collection} and {others.pop()}")
    if a.split != b.split:
        raise UserError(
            f"{where}: {a.subject} is in the {a.split} split and {b.subject} in {b.split}, and no pair may cross; "
            "remove the line, or prepare a new workspace with --split 0 0 1"
        )
