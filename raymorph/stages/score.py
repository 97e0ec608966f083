"""score: the vulnerability metrics of any FR systems, from their score files. It needs no workspace."""

from dataclasses import dataclass
from typing import Any

from raymorph.errors import UserError
from raymorph.metrics.genuine import WITHHELD, recognises, why_withheld
from raymorph.metrics.intervals import Estimate, Resamples
from raymorph.metrics.tables import TITLES, Cell, Table
from raymorph.metrics.thresholds import fnmr
from raymorph.metrics.vulnerability import Figure, Rates, outcomes
from raymorph.scores.genuine_file import read_genuine
from raymorph.scores.recognition import find_file, read_attempts
from raymorph.scores.thresholds import read_thresholds
from raymorph.stages.progress import note
from raymorph.storage.paths import Location, to_path


@dataclass(frozen=True)
class Scores:
    morphs: int
    systems: dict[str, dict[str, Any]]
    """For each: its `threshold`, `is_similarity`, and each metric's `value`, `low`, `high` and `n`.
    With genuine scores, also whether it `recognises` its own people."""
    map_counts: list[list[int]]
    """Rows r, columns c."""
    map: list[list[float]]
    map_low: list[list[float]]
    map_high: list[list[float]]
    gmap: dict[str, float] | None
    """None if no system recognises its own people. MAP is then empty."""
    resampled: str
    """`subjects`, or `morphs` if the files do not say who the subjects are."""

    def __str__(self) -> str:
        left_out = [system for system, figures in self.systems.items() if not figures.get("recognises", True)]
        metrics = [name for name in TITLES if any(name in own for own in self.systems.values())]
        rows: list[list[Any]] = [
            [system, *[WITHHELD] * len(metrics)]
            if system in left_out
            else [system, *(_spelled(own[name]) if name in own else None for name in metrics)]
            for system, own in self.systems.items()
        ]
        matrix: list[list[Any]] = [
            [
                str(r),
                *(_spelled(dict(zip(Estimate._fields, (*ends, 0), strict=True))) for ends in zip(*row, strict=True)),
            ]
            for r, row in enumerate(zip(self.map, self.map_low, self.map_high, strict=True), 1)
        ]
        columns = [f"c = {c + 1}" for c in range(len(self.systems) - len(left_out))]
        paragraphs = [
            f"{self.morphs:,} morphs. Rates in %, with 95 % intervals from resampling {self.resampled}.",
            Table("", "", ["System", *(TITLES[name] for name in metrics)], rows).markdown(),
        ]
        for system in left_out:
            paragraphs.append(
                why_withheld(system, Estimate(**self.systems[system]["fnmr"]), is_threshold_given=True) + "."
            )
        if self.gmap:
            without = f" (without {' and '.join(left_out)})" if left_out else ""
            paragraphs += [
                f"MAP{without}: at least c systems each give every subject at least r matches.",
                Table("", "", ["r", *columns], matrix).markdown(),
                f"G-MAP{without}: {_spelled(self.gmap)}",
            ]
        return "\n\n".join(paragraphs)


def _spelled(estimate: dict[str, Any]) -> str:
    return "{} [{}, {}]".format(*Cell(Estimate(**estimate)).texts())


def score(location: Location, thresholds: Location, form: str | None = None, seed: int = 0) -> Scores:
    """The metrics of the score files in a folder. `form` is `map` or `mvr`; by default each file's content tells."""
    if not (folder := to_path(location)).is_dir():
        raise UserError(f"{folder} is not a folder; name the folder that holds a score file for each system")
    given = read_thresholds(to_path(thresholds))
    attempts = read_attempts(folder, given, form, note)
    limits = {system: threshold.sign * threshold.value for system, threshold in given.items()}
    fnmrs = {}
    for system, threshold in given.items():
        if path := find_file(folder, system, ("_bonafide", "_bona_fide", "_mvr_bonafide")):
            genuine, subjects = read_genuine(path, threshold)
            fnmrs[system] = fnmr(threshold.sign * genuine, subjects, limits[system], Resamples(subjects, seed))
    left_out = {system for system, rejected in fnmrs.items() if not recognises(rejected)}

    rates = Rates(Resamples(attempts.subjects, seed))
    rates.add(outcomes(attempts.scores, attempts.probes, limits, left_out), attempts.subjects, slice(None))
    figures = rates.figures()
    for system, rejected in fnmrs.items():
        figures[Figure("fnmr", system)] = rejected
        figures[Figure("rmmr", system)] = figures[Figure("mmpmr_minmax", system)].plus(rejected)
    systems = {
        system: {"threshold": threshold.value, "is_similarity": threshold.is_similarity}
        | ({"recognises": system not in left_out} if system in fnmrs else {})
        | {figure.metric: estimate._asdict() for figure, estimate in figures.items() if figure.system == system}
        for system, threshold in given.items()
    }
    morphs = len(attempts.scores)
    rows = sorted({figure.attempts for figure in figures if figure.attempts})
    counted = len(given) - len(left_out)
    matrix = [[figures[Figure("map", attempts=r, systems=c + 1)] for c in range(counted)] for r in rows]
    return Scores(
        morphs=morphs,
        systems=systems,
        map_counts=[[round(cell.value * morphs) for cell in row] for row in matrix],
        map=[[cell.value for cell in row] for row in matrix],
        map_low=[[cell.low for cell in row] for row in matrix],
        map_high=[[cell.high for cell in row] for row in matrix],
        gmap=figures[Figure("gmap")]._asdict() if counted else None,
        resampled="subjects" if attempts.names_people else "morphs",
    )
