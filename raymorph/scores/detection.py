"""The scores of a user's morph detector. A higher one means morph."""

import re
from collections.abc import Sequence

import numpy as np

from raymorph.errors import UserError
from raymorph.scores.numbers import ScoreSheet, stands_for_score
from raymorph.sheets.cells import is_number
from raymorph.sheets.header import Headings
from raymorph.sheets.rows import Row
from raymorph.storage.paths import StoragePath

_ID = re.compile(r"(?:.*[/\\_])?([0-9a-f]{20})(?:\.\w+)?", re.IGNORECASE)
_LIVE = re.compile(r"live_[0-9a-f]{20}", re.IGNORECASE)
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


def read_named(path: StoragePath) -> list[tuple[str, str, float]]:
    """Where each score stands, the id of its image, and the score. A second image on a line is the live one."""
    sheet = ScoreSheet(path, _HEADINGS, lambda row: bool(_ids(row)) or any(map(stands_for_score, row.cells[1:])))
    other_images = sheet.headed("other image")
    column = _score_column(sheet)
    lines: dict[tuple[str, ...], int] = {}
    results = []
    for row in sheet:
        where = sheet.where(row)
        ids = _ids(row)
        if not ids:
            raise UserError(f'{where}: "{row.cell(sheet.position(0))}" is no name of an exported image, and no id')
        if len(set(ids.values())) == 1 and any(_LIVE.search(row.cell(id_column)) for id_column in ids):
            continue  # A manifest lists each live image on its own line, and a photo can be a suspect as well.
        suspect = ids[min(ids, key=lambda id_column: id_column in other_images)]
        if (first := lines.setdefault(tuple(ids.values()), row.line)) != row.line:
            raise UserError(f"{where}: {suspect} is on line {first} too; keep one line")
        sheet.check_width(row)
        results.append((where, suspect, sheet.score(row, _only_number(sheet, row) if column is None else column)))
    if (index := _failure_code([score for _, _, score in results])) is not None:
        raise _no_score(results[index][0])
    return results


def read_bare(path: StoragePath) -> np.ndarray:
    """One score a line, as Revelio writes them."""
    sheet = ScoreSheet(path, _HEADINGS, _begins_with_score)
    lines = []
    scores = []
    for row in sheet:
        columns = sheet.columns_of(row)
        if len(columns) != 1:
            raise UserError(f"{sheet.where(row)}: a line needs one score, written with a decimal point")
        lines.append(row.line)
        scores.append(sheet.score(row, columns[0]))
    if (index := _failure_code(scores)) is not None:
        raise _no_score(f"{path} line {lines[index]}")
    return np.array(scores)


def _ids(row: Row) -> dict[int, str]:
    """The ids of the exported images that a row names, by column."""
    return {column: match[1].lower() for column, cell in enumerate(row.cells) if (match := _ID.fullmatch(cell))}


def _begins_with_score(row: Row) -> bool:
    """Whether a row's first value is a score, even a mistyped one such as `0.3x`."""
    first = next(cell for cell in row.cells if cell)
    return stands_for_score(first) or bool(re.match(r"[-+−]?\d*\.\d", first))


def _score_column(sheet: ScoreSheet) -> int | None:
    """The column of the scores, if the header shows it."""
    if not sheet.header:
        return None
    numeric = [column for column in sheet.columns if any(map(_is_plain_number, sheet.values(column)))]
    columns = [column for column in sheet.headed("score") if column in numeric] or sheet.headed("score") or numeric
    if len(columns) > 1:
        both = " and ".join(map(sheet.describe, columns[:2]))
        raise sheet.header_error(f"{both} may each be the score; head its column, and no other, score")
    if not columns:
        return None
    if columns[0] in sheet.headed("reversed score"):
        raise sheet.header_error(
            f'{sheet.describe(columns[0])} seems to be higher for bona fide images; give a column "score" that is '
            "higher for morphs"
        )
    if columns[0] in sheet.headed("no score"):
        raise sheet.header_error(f'{sheet.describe(columns[0])} may not be a score; head the scores "score"')
    return columns[0]


def _is_plain_number(cell: str) -> bool:
    """Whether a cell is a number, and not an id whose digits happen to read as one."""
    return is_number(cell) and not _ID.fullmatch(cell)


def _only_number(sheet: ScoreSheet, row: Row) -> int:
    """The column of a row's score, where no header shows it."""
    others = [column for column in sheet.columns_of(row) if not _ID.fullmatch(row.cell(column))]
    columns = [column for column in others if stands_for_score(row.cell(column))] or others[-1:]
    if len(columns) != 1:
        raise UserError(f"{sheet.where(row)}: a line needs one score; head its column, and no other, score")
    return columns[0]


def _failure_code(scores: Sequence[float]) -> int | None:
    """The index of the first −1 among probabilities, which is how detectors say that they failed on an image."""
    others = [score for score in scores if score != -1]
    are_probabilities = all(0 <= score <= 1 for score in others) and any(0 < score < 1 for score in others)
    return scores.index(-1) if are_probabilities and len(others) < len(scores) else None


def _no_score(where: str) -> UserError:
    return UserError(
        f"{where}: −1 among scores from 0 to 1 marks a failure, and would count as bona fide; "
        "give the image a score, or remove the line"
    )
