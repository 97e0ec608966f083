"""One FR system's genuine scores, read from a file in the format of dasec/mvr's bona fide file."""

from typing import NamedTuple

import numpy as np

from raymorph.errors import UserError
from raymorph.faces.subject_cells import SubjectCells
from raymorph.scores.numbers import ScoreSheet, stands_for_score
from raymorph.scores.thresholds import Threshold
from raymorph.sheets.header import Headings
from raymorph.sheets.rows import Row
from raymorph.storage.paths import StoragePath

_HEADINGS = Headings(
    {"subject": r".*subj.*", "sample": r".*sample.*", "score": r".*(score|similarity|distance)"},
    required=("subject", "score"),
)
_LINE_FORMAT = "a line needs a subject, a sample, the same subject, another sample and a score"


class _GenuineColumns(NamedTuple):
    """The columns of a line, in the order that they have in a file without a header."""

    subject: int
    sample: int
    other_subject: int
    other_sample: int
    score: int


_COLUMN_COUNT = len(_GenuineColumns._fields)


class _GenuineComparison(NamedTuple):
    """Two samples of one subject."""

    subject: str
    sample: str
    other_sample: str


def read_genuine(path: StoragePath, threshold: Threshold) -> tuple[np.ndarray, np.ndarray]:
    """The scores, and for each the number of its subject. The order of the file's lines plays no part."""
    sheet = ScoreSheet(path, _HEADINGS, _is_data)
    subject_cells = SubjectCells()
    headed_scores = sheet.headed("score")
    headed_columns = _headed_columns(sheet)
    lines: dict[_GenuineComparison, int] = {}
    scores: dict[_GenuineComparison, float] = {}
    for row in sheet:
        sheet.check_width(row)
        columns = headed_columns or _columns_by_position(sheet, row, headed_scores)
        comparison = _read_comparison(sheet, row, columns, subject_cells)
        if comparison in lines:
            raise UserError(f"{sheet.where(row)}: this comparison is on line {lines[comparison]} too; keep one line")
        lines[comparison] = row.line
        scores[comparison] = threshold.read_score(sheet, row, columns.score)

    comparisons = sorted(scores)
    _, subject_numbers = np.unique([comparison.subject for comparison in comparisons], return_inverse=True)
    return np.array([scores[comparison] for comparison in comparisons]), subject_numbers


def _is_data(row: Row) -> bool:
    """Whether a row has a score. One that is a cell short counts, so that it is refused and not taken for a title."""
    return len(row.cells) >= _COLUMN_COUNT - 1 and any(map(stands_for_score, row.cells))


def _headed_columns(sheet: ScoreSheet) -> _GenuineColumns | None:
    """The columns, if the header names all five."""
    subjects = sheet.headed("subject")
    samples = sheet.headed("sample")
    scores = sheet.headed("score")
    if len(subjects) == len(samples) == 2 and len(scores) == 1:
        return _GenuineColumns(subjects[0], samples[0], subjects[1], samples[1], scores[0])
    return None


def _columns_by_position(sheet: ScoreSheet, row: Row, headed_scores: list[int]) -> _GenuineColumns:
    """A row's five columns as they stand. If the header names a score, it must be the last of them."""
    columns = sheet.columns_of(row)
    if len(columns) != _COLUMN_COUNT or (headed_scores and columns[-1] not in headed_scores):
        raise UserError(f"{sheet.where(row)}: {_LINE_FORMAT}")
    return _GenuineColumns(*columns)


def _read_comparison(
    sheet: ScoreSheet, row: Row, columns: _GenuineColumns, subject_cells: SubjectCells
) -> _GenuineComparison:
    subject = subject_cells.read(sheet, row, columns.subject)
    other_subject = subject_cells.read(sheet, row, columns.other_subject)
    if subject != other_subject:
        raise UserError(f'{sheet.where(row)}: {_LINE_FORMAT}, but this has "{subject}" and "{other_subject}"')
    sample = row.cell(columns.sample)
    other_sample = row.cell(columns.other_sample)
    if sample == other_sample:
        raise UserError(f'{sheet.where(row)}: {_LINE_FORMAT}, but this has the sample "{sample}" twice')
    return _GenuineComparison(subject, sample, other_sample)
