"""One FR system's scores of morphs, read from a file in the MAP tool's format or in dasec/mvr's."""

from array import array
from collections.abc import Callable, Mapping
from typing import NamedTuple

from raymorph.errors import UserError
from raymorph.faces.names import normal_name
from raymorph.faces.subject_cells import SubjectCells
from raymorph.scores.morph_columns import FEWEST_COLUMNS, HEADINGS, MorphColumns, find_columns
from raymorph.scores.numbers import ScoreSheet, stands_for_score
from raymorph.scores.thresholds import Threshold
from raymorph.sheets.rows import Row
from raymorph.storage.paths import StoragePath

_MAX_NOTED_HEADINGS = 10


class ProbeScores(NamedTuple):
    """The scores of one morph against the probes of one of its subjects."""

    line: int
    """The line of the first score."""
    scores: array


MorphScores = dict[tuple[str, str], ProbeScores]
"""One system's scores, by the names of the morph and the subject."""


class _LineIds(NamedTuple):
    """What a line's scores are of."""

    morph: str
    subject: str
    sample: str
    """It is empty in the `map` format."""


def read_morph_file(
    path: StoragePath, threshold: Threshold, form: str | None, subjects: SubjectCells, note: Callable[[str], None]
) -> MorphScores:
    """The scores in a file. `form` is `map` or `mvr`; without it, the content tells."""
    sheet = ScoreSheet(path, HEADINGS, _is_data)
    for row in sheet.skipped[:_MAX_NOTED_HEADINGS]:
        note(f"{sheet.where(row)} is taken as a heading")
    columns = find_columns(sheet, form)

    lines: dict[_LineIds, ProbeScores] = {}
    for row in sheet:
        score_columns = _score_columns_of(sheet, row, columns)
        ids = _LineIds(
            morph=normal_name(row.cell(columns.morph)),
            subject=subjects.read(sheet, row, columns.subject),
            sample=normal_name(row.cell(columns.sample)),
        )
        if ids in lines:
            names = " ".join(name for name in ids if name)
            raise UserError(f"{sheet.where(row)}: {names} is on line {lines[ids].line} too; keep one line")
        scores = [threshold.read_score(sheet, row, column) for column in score_columns]
        lines[ids] = ProbeScores(row.line, array("d", scores))
    return _join_samples(lines)


def _is_data(row: Row) -> bool:
    has_score = len(row.cells) >= FEWEST_COLUMNS and any(map(stands_for_score, row.cells))
    return has_score and not HEADINGS.columns(row, "subject")


def _score_columns_of(sheet: ScoreSheet, row: Row, columns: MorphColumns) -> list[int]:
    """The columns that hold a row's scores. A row that lacks an id or a score is refused."""
    id_columns = columns.ids
    if columns.scores is None:
        score_columns = [column for column in sheet.columns_of(row) if column not in id_columns]
    else:
        sheet.check_width(row)
        score_columns = _without_padding(row, columns.scores)

    has_ids = all(map(row.cell, id_columns))
    if columns.sample is None:
        if not has_ids or not score_columns:
            raise UserError(f"{sheet.where(row)}: a line needs a morph, a subject and scores")
    elif not has_ids or len(score_columns) != 1:
        raise UserError(
            f"{sheet.where(row)}: a line needs a morph, a subject, a sample and a score (nan for a failure to acquire)"
        )
    return score_columns


def _without_padding(row: Row, columns: list[int]) -> list[int]:
    """The columns up to the row's last score. Spreadsheets pad the rows of subjects who have fewer probes."""
    count = len(columns)
    while count and not row.cell(columns[count - 1]):
        count -= 1
    return columns[:count]


def _join_samples(lines: Mapping[_LineIds, ProbeScores]) -> MorphScores:
    """Joins the lines of each morph and subject. Attempt i is the subject's sample i, wherever its line stands."""
    joined: MorphScores = {}
    for ids in sorted(lines, key=lambda ids: (len(ids.sample), ids.sample)):  # Shorter first, so 9 is before 10.
        key = (ids.morph, ids.subject)
        if key in joined:
            joined[key].scores.extend(lines[ids].scores)
        else:
            joined[key] = lines[ids]
    return joined
