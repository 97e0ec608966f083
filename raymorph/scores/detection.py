"""The scores of a user's morph detector, read from a file. A higher score means morph."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from raymorph.errors import UserError
from raymorph.scores.numbers import ScoreSheet, stands_for_score
from raymorph.sheets.cells import is_number
from raymorph.sheets.header import Headings
from raymorph.sheets.rows import Row
from raymorph.storage.paths import StoragePath

# An exported image's id, alone or as the end of a file's name.
_IMAGE_ID = re.compile(r"(?:.*[/\\_])?(?P<id>[0-9a-f]{20})(?:\.\w+)?", re.IGNORECASE)
_LIVE_IMAGE = re.compile(r"live_[0-9a-f]{20}", re.IGNORECASE)
_DECIMAL_START = re.compile(r"[-+−]?\d*\.\d")
_FAILURE_CODE = -1
_BONA_FIDE = r"(bonafide|genuine|real)"
_HEADINGS = Headings(
    {
        "score": r".*(score|prob(?!e)).*",
        "other image": r"(live|probe|trusted).*|face[ab]",
        "no score": r"(true)?(label|class)|target|(ground)?truth|gt|ytrue|id|index|blend|flagged|fold|epoch",
        "reversed score": rf"(p|prob|probability|score)(of)?{_BONA_FIDE}|{_BONA_FIDE}(prob|probability|score)",
    },
    required=("score",),
)


class ImageScore(NamedTuple):
    """A detector's score of one exported image."""

    where: str
    """The file and the line, to begin a message with."""
    image_id: str
    score: float


def read_image_scores(path: StoragePath) -> list[ImageScore]:
    """The scores in a file whose lines each name an image. A second image on a line is the live one."""
    sheet = ScoreSheet(path, _HEADINGS, _has_image_or_score)
    other_image_columns = sheet.headed("other image")
    score_column = _score_column(sheet)
    lines: dict[tuple[str, ...], int] = {}
    image_scores = []
    for row in sheet:
        where = sheet.where(row)
        ids_by_column = _image_ids(row)
        if not ids_by_column:
            raise UserError(f'{where}: "{row.cell(sheet.nth_column(0))}" is no name of an exported image, and no id')
        if _names_only_a_live_image(row, ids_by_column):
            continue  # A manifest lists each live image on its own line, and its photo can be a suspect as well.
        suspect_id = _suspect_id(ids_by_column, other_image_columns)
        image_ids = tuple(ids_by_column.values())
        if image_ids in lines:
            raise UserError(f"{where}: {suspect_id} is on line {lines[image_ids]} too; keep one line")
        lines[image_ids] = row.line
        sheet.check_width(row)
        column = _unheaded_score_column(sheet, row) if score_column is None else score_column
        image_scores.append(ImageScore(where, suspect_id, sheet.score(row, column)))

    failure_index = _find_failure_code([image_score.score for image_score in image_scores])
    if failure_index is not None:
        raise _failure_code_error(image_scores[failure_index].where)
    return image_scores


def read_bare_scores(path: StoragePath) -> np.ndarray:
    """The scores in a file that has one on each line and nothing else, as Revelio writes them."""
    sheet = ScoreSheet(path, _HEADINGS, _begins_with_score)
    lines = []
    scores = []
    for row in sheet:
        columns = sheet.columns_of(row)
        if len(columns) != 1:
            raise UserError(f"{sheet.where(row)}: a line needs one score, written with a decimal point")
        lines.append(row.line)
        scores.append(sheet.score(row, columns[0]))

    failure_index = _find_failure_code(scores)
    if failure_index is not None:
        raise _failure_code_error(f"{path} line {lines[failure_index]}")
    return np.array(scores)


def _has_image_or_score(row: Row) -> bool:
    return bool(_image_ids(row)) or any(map(stands_for_score, row.cells[1:]))


def _begins_with_score(row: Row) -> bool:
    """Whether a row's first value is a score, even a mistyped one such as `0.3x`."""
    first_value = next(cell for cell in row.cells if cell)
    return stands_for_score(first_value) or bool(_DECIMAL_START.match(first_value))


def _image_ids(row: Row) -> dict[int, str]:
    """The ids of the exported images that a row names, by column."""
    ids_by_column = {}
    for column, cell in enumerate(row.cells):
        if match := _IMAGE_ID.fullmatch(cell):
            ids_by_column[column] = match["id"].lower()
    return ids_by_column


def _names_only_a_live_image(row: Row, ids_by_column: Mapping[int, str]) -> bool:
    has_one_id = len(set(ids_by_column.values())) == 1
    return has_one_id and any(_LIVE_IMAGE.search(row.cell(column)) for column in ids_by_column)


def _suspect_id(ids_by_column: Mapping[int, str], other_image_columns: Sequence[int]) -> str:
    """The id of the image that was scored: the first that is not headed as another image, or else the first."""
    columns = [column for column in ids_by_column if column not in other_image_columns]
    return ids_by_column[min(columns or ids_by_column)]


def _score_column(sheet: ScoreSheet) -> int | None:
    """The column of the scores, if the header shows it. One that may hold something else is refused."""
    if not sheet.header:
        return None
    numeric = [column for column in sheet.columns if any(map(_is_plain_number, sheet.values(column)))]
    headed = sheet.headed("score")
    headed_and_numeric = [column for column in headed if column in numeric]
    candidates = headed_and_numeric or headed or numeric
    if not candidates:
        return None

    column = candidates[0]
    if len(candidates) > 1:
        raise sheet.header_error(
            f"{sheet.describe(column)} and {sheet.describe(candidates[1])} may each be the score; "
            'give the heading "score" to the right one, and to no other'
        )
    if column in sheet.headed("reversed score"):
        raise sheet.header_error(
            f'{sheet.describe(column)} seems to be higher for bona fide images; give a column "score" that is '
            "higher for morphs"
        )
    if column in sheet.headed("no score"):
        raise sheet.header_error(f'{sheet.describe(column)} may not be a score; give the scores the heading "score"')
    return column


def _is_plain_number(cell: str) -> bool:
    """Whether a cell is a number, and not an id whose digits happen to read as one."""
    return is_number(cell) and not _IMAGE_ID.fullmatch(cell)


def _unheaded_score_column(sheet: ScoreSheet, row: Row) -> int:
    """The column of a row's score, where no header shows it: its only number, or else its last cell."""
    without_ids = [column for column in sheet.columns_of(row) if not _IMAGE_ID.fullmatch(row.cell(column))]
    with_scores = [column for column in without_ids if stands_for_score(row.cell(column))]
    candidates = with_scores or without_ids[-1:]
    if len(candidates) != 1:
        raise UserError(
            f'{sheet.where(row)}: a line needs one score; give its column, and no other, the heading "score"'
        )
    return candidates[0]


def _find_failure_code(scores: Sequence[float]) -> int | None:
    """The index of the first −1 among probabilities, which is how detectors say that they failed on an image."""
    if _FAILURE_CODE not in scores:
        return None
    others = [score for score in scores if score != _FAILURE_CODE]
    are_probabilities = all(0 <= score <= 1 for score in others) and any(0 < score < 1 for score in others)
    return scores.index(_FAILURE_CODE) if are_probabilities else None


def _failure_code_error(where: str) -> UserError:
    return UserError(
        f"{where}: −1 among scores from 0 to 1 marks a failure, and would count as bona fide; "
        "give the image a score, or remove the line"
    )
