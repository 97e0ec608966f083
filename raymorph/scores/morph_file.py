"""One FR system's scores of morphs, in the MAP tool's format or in dasec/mvr's."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from raymorph.errors import UserError
from raymorph.faces.names import normal_name
from raymorph.faces.subject_cells import SubjectCells
from raymorph.scores.numbers import ScoreSheet, is_score, stands_for_score
from raymorph.scores.thresholds import Threshold
from raymorph.sheets.cells import as_number, is_number
from raymorph.sheets.header import Headings, bare_heading
from raymorph.sheets.rows import Row
from raymorph.storage.paths import StoragePath

_HEADINGS = Headings(
    {
        "morph": r"morph(ed)?(image|img|file)?(id|name|path)?",
        "subject": r"(subj|subject|person|identity)(id)?",
        "sample": r"(sample|probe|attempt)(id|no|name)?",
    },
    required=("morph", "subject"),
)
_SCORE_HEADING = re.compile(
    r"(?P<word>(?:score|similarity|sim|cosine|distance|dist|probe|attempt|sample|try|match|comparison|[spd]){0,3})"
    r"(?P<number>\d{0,9})"
)


class Entry(NamedTuple):
    """The scores of one morph against the probes of one of its subjects."""

    line: int
    """The line of the first score."""
    scores: array


def read_morph_file(
    path: StoragePath, threshold: Threshold, form: str | None, subjects: SubjectCells, note: Callable[[str], None]
) -> dict[tuple[str, str], Entry]:
    """The entry of each morph and subject. `form` is `map` or `mvr`; without it, the content tells."""
    sheet = ScoreSheet(path, _HEADINGS, _is_data)
    for row in sheet.skipped[:10]:
        note(f"{sheet.where(row)} is taken as a heading")
    ids = _id_columns(sheet, form)
    has_samples = len(ids) == 3
    headed_scores = _headed_score_columns(sheet, ids, has_samples)

    lines: dict[tuple[str, ...], Entry] = {}
    for row in sheet:
        if headed_scores is None:
            columns = [column for column in sheet.columns_of(row) if column not in ids]
        else:
            sheet.check_width(row)
            columns = _without_padding(row, headed_scores)
        if not (all(map(row.cell, ids)) and columns) or (has_samples and len(columns) > 1):
            wanted = ", a sample and a score (nan for a failure to acquire)" if has_samples else " and scores"
            raise UserError(f"{sheet.where(row)}: a line needs a morph, a subject{wanted}")
        morph = normal_name(row.cell(ids[0]))
        subject = subjects.read(sheet, row, ids[1])
        key: tuple[str, ...] = (morph, subject)
        if has_samples:
            key += (normal_name(row.cell(ids[2])),)
        if key in lines:
            raise UserError(f"{sheet.where(row)}: {' '.join(key)} is on line {lines[key].line} too; keep one line")
        lines[key] = Entry(row.line, array("d", [threshold.read_score(sheet, row, column) for column in columns]))

    # Attempt i is each subject's sample i, wherever its line stands.
    order = sorted(lines, key=lambda key: (len(key[2]), key[2])) if has_samples else list(lines)
    entries: dict[tuple[str, str], Entry] = {}
    for key in order:
        entry = entries.setdefault((key[0], key[1]), lines[key])
        if entry is not lines[key]:
            entry.scores.extend(lines[key].scores)
    return entries


def _is_data(row: Row) -> bool:
    return len(row.cells) > 2 and any(map(stands_for_score, row.cells)) and not _HEADINGS.columns(row, "subject")


def _id_columns(sheet: ScoreSheet, form: str | None) -> list[int]:
    """The columns of the morph and the subject, and in dasec/mvr's format that of the sample."""
    if len(sheet.columns) < 3:
        raise sheet.header_error("a line needs a morph, a subject and scores")
    ids: list[int] = []
    for kind in ("morph", "subject"):
        column = sheet.column(kind)
        if column is None:
            taken = ids + sheet.headed("subject")[:1]
            column = next(other for other in sheet.columns if other not in taken)
            if _score_heading(sheet, column) or _holds_fractions(sheet, column):
                raise sheet.header_error(f"{sheet.describe(column)} does not seem to name the {kind}; add that column")
        ids.append(column)
    others = [column for column in sheet.columns if column not in ids]
    # In "morph subject probes", the last heading stands over the scores.
    sample = sheet.column("sample") if any(map(sheet.heading, others[1:])) else None
    if form is None:
        form = "mvr" if sample is not None else _format_by_content(sheet, ids, others)
    if form == "mvr":
        ids.append(others[0] if sample is None else sample)
    return ids


def _holds_fractions(sheet: ScoreSheet, column: int) -> bool:
    """Whether a column has only numbers, and some between −1 and 1, as scores have and ids do not."""
    values = sheet.values(column)
    return all(map(is_number, values)) and any(0 < abs(as_number(value)) < 1 for value in values)


def _format_by_content(sheet: ScoreSheet, ids: list[int], others: list[int]) -> str:
    """The format of a file. Only four columns can be either: with a sample's name and a score, or with two scores."""
    rows = [row for row in sheet.sample if len(sheet.columns_of(row)) == 4]
    if len(others) < 2 or 2 * len(rows) <= len(sheet.sample) or _score_heading(sheet, others[0]):
        return "map"
    thirds = [row.cell(others[0]) for row in rows]
    fourths = [row.cell(others[1]) for row in rows]
    thirds_are_names = 2 * sum(map(is_score, thirds)) <= len(rows)
    subjects_repeat = 2 * len({tuple(map(row.cell, ids)) for row in rows}) <= len(rows)
    if thirds_are_names or subjects_repeat:
        return "mvr"
    for form, cells in (("map", thirds), ("mvr", fourths)):
        if any(is_number(cell) and not cell.isdigit() for cell in cells):
            return form
    raise UserError(
        f"{sheet.where(sheet.sample[0])}: the third column may be a score or a sample; give --format map or mvr"
    )


def _score_heading(sheet: ScoreSheet, column: int) -> tuple[str, str] | None:
    """The word and the number of a heading such as `score2`, `s2` or `2`. None if it is not a score's."""
    heading = bare_heading(sheet.heading(column))
    match = _SCORE_HEADING.fullmatch(heading) if heading else None
    return (match["word"], match["number"]) if match else None


def _headed_score_columns(sheet: ScoreSheet, ids: list[int], has_samples: bool) -> list[int] | None:
    """The columns that the header shows to be scores, in the order of the attempts. None if all after the ids are.

    Columns of text are passed over. Any other column of numbers, such as a mean, is refused.
    """
    others = [column for column in sheet.columns if column not in ids]
    headings = [sheet.heading(column).lower() for column in others if sheet.heading(column)]
    if headings in ([], ["scores"], ["probes"]) or {"...", "…"} & set(headings[-2:]):
        return None

    def may_be_scores(column: int) -> bool:
        values = sheet.values(column)
        return any(map(stands_for_score, values)) if values else bool(_score_heading(sheet, column))

    candidates = [column for column in others if may_be_scores(column)]
    if len(candidates) < 2:
        return candidates or others

    # Scores form one series, such as score1, score2 and score3.
    series: dict[tuple[str, bool], list[int]] = defaultdict(list)
    numbers = {}
    for column in candidates:
        if heading := _score_heading(sheet, column):
            word, number = heading
            series[word, bool(number)].append(column)
            numbers[column] = int(number or 0)
    scores = max(series.values(), key=len, default=[])
    for column in candidates:
        if column not in scores:
            advice = "keep one column of scores" if has_samples else "remove it, or head the scores score1, score2, …"
            raise sheet.header_error(f"{sheet.describe(column)} holds numbers that may not be scores; {advice}")
    return sorted(scores, key=numbers.__getitem__)


def _without_padding(row: Row, columns: list[int]) -> list[int]:
    """The columns up to the row's last score. Spreadsheets pad the rows of subjects who have fewer probes."""
    count = len(columns)
    while count and not row.cell(columns[count - 1]):
        count -= 1
    return columns[:count]
