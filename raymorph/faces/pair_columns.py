"""Telling which columns of the user's list of pairs hold the two photos, and which the morph's name."""

from typing import NamedTuple

from raymorph.errors import UserError
from raymorph.faces.face_finder import FaceFinder
from raymorph.faces.photo_index import PhotoIndex
from raymorph.faces.photos import is_photo_name
from raymorph.sheets.cells import is_number
from raymorph.sheets.header import Headings
from raymorph.sheets.rows import Row
from raymorph.sheets.sheet import Sheet

_PHOTO_WORDS = r"(face|image|img|photo|picture|file|source|subject|name|path)*"
_NOT_A_BARE_NUMBER = r"(?!\d+$)"  # That is no heading, as photos may be called 1 and 2.
PAIR_HEADINGS = Headings(
    {
        "a": rf"{_NOT_A_BARE_NUMBER}{_PHOTO_WORDS}(a|1|first|left){_PHOTO_WORDS}",
        "b": rf"{_NOT_A_BARE_NUMBER}{_PHOTO_WORDS}(b|2|second|right){_PHOTO_WORDS}",
        "name": r"name|(morph|out|output)(name|file|filename|path|image)?",
    },
    required=("a", "b"),
)


class PairColumns(NamedTuple):
    """The columns of a pair's two photos, and that of the morph's name if there is one."""

    a: int
    b: int
    name: int | None


def find_pair_columns(sheet: Sheet, finder: FaceFinder, morph_files: PhotoIndex | None) -> PairColumns:
    """The columns, as the header names them or else as the first pair shows them.

    With `morph_files`, the morph's name is expected to be one of those.
    """
    first_pair = next(filter(finder.has_photo, sheet.sample), sheet.sample[0])
    a, b = _find_photo_columns(sheet, first_pair, finder)
    other_columns = [column for column in sheet.columns if column not in (a, b)]
    headed_as_name = [column for column in sheet.headed("name") if column in other_columns]
    after_photos = next((column for column in other_columns if column > max(a, b)), max(a, b) + 1)

    if morph_files is not None:
        candidates = headed_as_name + other_columns
        naming_a_file = [column for column in candidates if morph_files.find(first_pair.cell(column))]
        by_preference = [*naming_a_file, *candidates, after_photos]
        return PairColumns(a, b, name=by_preference[0])
    if headed_as_name:
        headed_exactly = [column for column in headed_as_name if sheet.heading(column).lower() == "name"]
        by_preference = [*headed_exactly, *headed_as_name]
        return PairColumns(a, b, name=by_preference[0])
    # A number under another heading, such as a similarity, is not the morph's name.
    is_measure = bool(sheet.heading(after_photos)) and is_number(first_pair.cell(after_photos))
    return PairColumns(a, b, name=None if is_measure else after_photos)


def _find_photo_columns(sheet: Sheet, first_pair: Row, finder: FaceFinder) -> tuple[int, int]:
    """The columns of the two photos. Those with both a photo and the right heading are best, then those with either."""
    photo_columns = [column for column in sheet.columns if finder.is_photo(first_pair.cell(column))]
    # A number or a subject's name may also be the stem of a photo, so names with a suffix come first.
    photo_columns.sort(key=lambda column: not is_photo_name(first_pair.cell(column)))
    headed_a = [column for column in photo_columns if column in sheet.headed("a")]
    headed_b = [column for column in photo_columns if column in sheet.headed("b")]
    if headed_a and headed_b:
        return headed_a[0], headed_b[0]

    candidates = [column for column in photo_columns if column not in sheet.headed("name")]
    if len(candidates) > 1:
        return _choose_by_content(sheet, first_pair, finder, candidates)
    if sheet.has_required_headings:
        return sheet.headed("a")[0], sheet.headed("b")[0]
    return sheet.nth_column(0), sheet.nth_column(1)


def _choose_by_content(sheet: Sheet, first_pair: Row, finder: FaceFinder, candidates: list[int]) -> tuple[int, int]:
    """Two of the columns that may hold photos, from left to right. A suffix counts most, then naming a stored face."""
    with_suffix = [column for column in candidates if is_photo_name(first_pair.cell(column))]
    if len(with_suffix) > 1:
        candidates = with_suffix
    with_stored_face = [column for column in candidates if finder.candidates(first_pair.cell(column))]
    if len(with_stored_face) > 2 and not with_suffix:
        numbers = ", ".join(str(column + 1) for column in with_stored_face)
        raise UserError(
            f"{sheet.where(first_pair)}: columns {numbers} may each be a photo; "
            "give the pair's two columns the headings face_a and face_b"
        )
    if len(with_stored_face) > 1:
        candidates = with_stored_face
    left, right = sorted(candidates[:2])
    return left, right
