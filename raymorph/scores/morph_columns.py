"""Which columns of a file of morphs' scores hold the morph, the subject, the sample and the scores.

There are two formats. A line of the MAP tool's (`map`) has a morph, a subject and a score for each probe. A line of
dasec/mvr's (`mvr`) has a morph, a subject, a sample (which names one probe) and one score.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from raymorph.errors import UserError
from raymorph.scores.numbers import ScoreSheet, is_score, stands_for_score
from raymorph.sheets.cells import as_number, is_number
from raymorph.sheets.header import Headings, bare_heading

HEADINGS = Headings(
    {
        "morph": r"morph(ed)?(image|img|file)?(id|name|path)?",
        "subject": r"(subj|subject|person|identity)(id)?",
        "sample": r"(sample|probe|attempt)(id|no|name)?",
    },
    required=("morph", "subject"),
)
FEWEST_COLUMNS = 3  # a morph, a subject and a score
_MVR_COLUMNS = 4
_SCORE_HEADING = re.compile(
    r"(?P<word>(?:score|similarity|sim|cosine|distance|dist|probe|attempt|sample|try|match|comparison|[spd]){0,3})"
    r"(?P<number>\d{0,9})"
)


class MorphColumns(NamedTuple):
    """The layout of a file of morphs' scores."""

    morph: int
    subject: int
    sample: int | None
    """Only the `mvr` format has one."""
    scores: list[int] | None
    """In the order of the attempts. None if the header does not single them out: all other columns are then scores."""

    @property
    def ids(self) -> list[int]:
        """The columns that say what was compared."""
        return [column for column in (self.morph, self.subject, self.sample) if column is not None]


class _ScoreHeading(NamedTuple):
    """The two parts of a heading such as `score2`, `s2`, `score` or `2`. Either may be empty."""

    word: str
    number: str


def find_columns(sheet: ScoreSheet, form: str | None) -> MorphColumns:
    """The layout of a sheet. `form` is `map` or `mvr`; without it, the header or the content tells."""
    if len(sheet.columns) < FEWEST_COLUMNS:
        raise sheet.header_error("a line needs a morph, a subject and scores")
    first_subject_column = sheet.headed("subject")[:1]
    morph = _id_column(sheet, "morph", taken=first_subject_column)
    subject = _id_column(sheet, "subject", taken=[morph])
    sample = _sample_column(sheet, morph, subject, form)
    remaining = [column for column in sheet.columns if column not in (morph, subject, sample)]
    return MorphColumns(morph, subject, sample, _score_columns(sheet, remaining, has_samples=sample is not None))


def _id_column(sheet: ScoreSheet, kind: str, taken: Sequence[int]) -> int:
    """The column with this kind of heading, or else the first that is not taken."""
    column = sheet.column(kind)
    if column is not None:
        return column
    column = next(column for column in sheet.columns if column not in taken)
    if _score_heading(sheet, column) or _holds_fractions(sheet, column):
        raise sheet.header_error(f"{sheet.describe(column)} does not seem to name the {kind}; add that column")
    return column


def _holds_fractions(sheet: ScoreSheet, column: int) -> bool:
    """Whether a column has only numbers, and some between −1 and 1, as scores have and ids do not."""
    cells = sheet.values(column)
    return all(map(is_number, cells)) and any(0 < abs(as_number(cell)) < 1 for cell in cells)


def _sample_column(sheet: ScoreSheet, morph: int, subject: int, form: str | None) -> int | None:
    """The column that names the sample. It is None in the `map` format."""
    remaining = [column for column in sheet.columns if column not in (morph, subject)]
    # In "morph subject probes" the last heading stands over the scores, so a sample's must have another after it.
    has_later_heading = any(sheet.heading(column) for column in remaining[1:])
    headed_sample = sheet.column("sample") if has_later_heading else None
    if form is None:
        form = "mvr" if headed_sample is not None else _format_by_content(sheet, morph, subject, remaining)
    if form != "mvr":
        return None
    return remaining[0] if headed_sample is None else headed_sample


def _format_by_content(sheet: ScoreSheet, morph: int, subject: int, remaining: Sequence[int]) -> str:
    """The format of a file. Only four columns can be either: with a sample's name and a score, or with two scores."""
    rows = [row for row in sheet.sample if len(sheet.columns_of(row)) == _MVR_COLUMNS]
    has_four_columns = len(remaining) >= 2 and len(rows) > len(sheet.sample) / 2
    if not has_four_columns or _score_heading(sheet, remaining[0]):
        return "map"

    third_cells = [row.cell(remaining[0]) for row in rows]
    fourth_cells = [row.cell(remaining[1]) for row in rows]
    thirds_are_names = sum(is_score(cell) for cell in third_cells) <= len(rows) / 2
    distinct_ids = {(row.cell(morph), row.cell(subject)) for row in rows}
    subjects_repeat = len(distinct_ids) <= len(rows) / 2
    if thirds_are_names or subjects_repeat:
        return "mvr"
    if any(map(_can_only_be_score, third_cells)):
        return "map"
    if any(map(_can_only_be_score, fourth_cells)):
        return "mvr"
    raise UserError(
        f"{sheet.where(sheet.sample[0])}: the third column may be a score or a sample; give --format map or mvr"
    )


def _can_only_be_score(cell: str) -> bool:
    """Whether a cell is a number with more than digits, which a sample's number would not be."""
    return is_number(cell) and not cell.isdigit()


def _score_columns(sheet: ScoreSheet, remaining: list[int], has_samples: bool) -> list[int] | None:
    """Those of the remaining columns that the header shows to be scores, in the order of the attempts.

    It is None if all of them are scores, however many a line has. Columns of text are passed over. Any other column
    of numbers, such as a mean, is refused.
    """
    headings = [sheet.heading(column).lower() for column in remaining if sheet.heading(column)]
    has_ellipsis = any(heading in ("...", "…") for heading in headings[-2:])
    if headings in ([], ["scores"], ["probes"]) or has_ellipsis:
        return None

    candidates = [column for column in remaining if _may_hold_scores(sheet, column)]
    if len(candidates) < 2:
        return candidates or remaining
    series = _longest_series(sheet, candidates)
    for column in candidates:
        if column not in series:
            advice = "keep one column of scores" if has_samples else "remove it, or call the scores score1, score2, …"
            raise sheet.header_error(f"{sheet.describe(column)} holds numbers that may not be scores; {advice}")
    return series


def _may_hold_scores(sheet: ScoreSheet, column: int) -> bool:
    """Whether a column has a score, or else is empty under a score's heading."""
    cells = sheet.values(column)
    if cells:
        return any(map(stands_for_score, cells))
    return _score_heading(sheet, column) is not None


def _longest_series(sheet: ScoreSheet, columns: Sequence[int]) -> list[int]:
    """The most columns whose headings form one series, such as score1, score2 and score3, in the series' order."""
    columns_by_series = defaultdict(list)
    numbers = {}
    for column in columns:
        if heading := _score_heading(sheet, column):
            is_numbered = bool(heading.number)
            columns_by_series[heading.word, is_numbered].append(column)
            numbers[column] = int(heading.number or 0)
    longest: list[int] = max(columns_by_series.values(), key=len, default=[])
    return sorted(longest, key=lambda column: numbers[column])


def _score_heading(sheet: ScoreSheet, column: int) -> _ScoreHeading | None:
    """The parts of a column's heading, or None if it is not that of a score."""
    heading = bare_heading(sheet.heading(column))
    match = _SCORE_HEADING.fullmatch(heading)
    if not heading or not match:
        return None
    return _ScoreHeading(match["word"], match["number"])
