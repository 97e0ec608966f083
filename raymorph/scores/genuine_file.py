"""One FR system's genuine scores, in the format of dasec/mvr's bona fide file."""

import numpy as np

from raymorph.errors import UserError
from raymorph.faces.subject_cells import SubjectCells
from raymorph.scores.numbers import ScoreSheet, stands_for_score
from raymorph.scores.thresholds import Threshold
from raymorph.sheets.header import Headings
from raymorph.storage.paths import StoragePath

_HEADINGS = Headings(
    {"subject": r".*subj.*", "sample": r".*sample.*", "score": r".*(score|similarity|distance)"},
    required=("subject", "score"),
)
_NEEDS = "a line needs subject, sample, that subject, another sample and score"


def read_genuine(path: StoragePath, threshold: Threshold) -> tuple[np.ndarray, np.ndarray]:
    """The scores, and for each the number of its subject."""
    sheet = ScoreSheet(path, _HEADINGS, lambda row: len(row.cells) > 3 and any(map(stands_for_score, row.cells)))
    subjects = SubjectCells()
    headed_scores = sheet.headed("score")
    headed_columns = _headed_columns(sheet)
    lines: dict[tuple[str, str, str], int] = {}
    scores: dict[tuple[str, str, str], float] = {}
    for row in sheet:
        where = sheet.where(row)
        sheet.check_width(row)
        columns = headed_columns or sheet.columns_of(row)
        if len(columns) != 5 or (headed_scores and columns[4] not in headed_scores):
            raise UserError(f"{where}: {_NEEDS}")
        subject = subjects.read(sheet, row, columns[0])
        other_subject = subjects.read(sheet, row, columns[2])
        sample = row.cell(columns[1])
        other_sample = row.cell(columns[3])
        if subject != other_subject:
            raise UserError(f'{where}: {_NEEDS}, but this has "{subject}" and "{other_subject}"')
        if sample == other_sample:
            raise UserError(f"{where}: {_NEEDS}")
        key = (subject, sample, other_sample)
        if (first := lines.setdefault(key, row.line)) != row.line:
            raise UserError(f"{where}: this comparison is on line {first} too; keep one line")
        scores[key] = threshold.read_score(sheet, row, columns[4])
    keys = sorted(scores)
    _, subject_numbers = np.unique([subject for subject, _, _ in keys], return_inverse=True)
    return np.array([scores[key] for key in keys]), subject_numbers


def _headed_columns(sheet: ScoreSheet) -> list[int] | None:
    """The columns of subject, sample, subject, sample and score, if the header names them all."""
    subjects = sheet.headed("subject")
    samples = sheet.headed("sample")
    scores = sheet.headed("score")
    if len(subjects) == len(samples) == 2 and len(scores) == 1:
        return [subjects[0], samples[0], subjects[1], samples[1], scores[0]]
    return None
