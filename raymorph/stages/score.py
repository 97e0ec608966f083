"""The `score` stage: the vulnerability metrics of any FR systems, from their score files. It needs no workspace."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from raymorph.errors import UserError
from raymorph.metrics.genuine import WITHHELD, recognises, why_withheld
from raymorph.metrics.intervals import Estimate, Resamples
from raymorph.metrics.tables import METRIC_TITLES, Cell, Table
from raymorph.metrics.thresholds import fnmr
from raymorph.metrics.vulnerability import FigureKey, VulnerabilityRates, outcomes
from raymorph.scores.genuine_file import read_genuine
from raymorph.scores.recognition import find_file, read_attempts
from raymorph.scores.thresholds import Threshold, read_thresholds
from raymorph.stages.progress import note
from raymorph.storage.paths import Location, StoragePath, to_path

_GENUINE_FILE_ENDINGS = ("_bonafide", "_bona_fide", "_mvr_bonafide")


@dataclass(frozen=True)
class Scores:
    """The metrics of a folder of score files. The fields are the keys of `--json`, and `str` gives Markdown."""

    morphs: int
    """The number of morphs."""
    systems: dict[str, dict[str, Any]]
    """For each system: its `threshold`, `is_similarity`, and each metric's `value`, `low`, `high` and `n`.
    With genuine scores, also whether it `recognises` its own people."""
    map_counts: list[list[int]]
    """The MAP matrix as numbers of morphs, with a row for each r (matches) and a column for each c (systems)."""
    map: list[list[float]]
    """The MAP matrix as rates. `map_low` and `map_high` are the ends of their intervals."""
    map_low: list[list[float]]
    map_high: list[list[float]]
    gmap: dict[str, float] | None
    """G-MAP's estimate. It is None, and MAP is empty, if no system recognises its own people."""
    resampled: str
    """What the intervals resample: `subjects`, or `morphs` if the files do not say who the subjects are."""

    def __str__(self) -> str:
        withheld = [system for system, entry in self.systems.items() if not entry.get("recognises", True)]
        paragraphs = [
            f"{self.morphs:,} morphs. Rates in %, with 95 % intervals from resampling {self.resampled}.",
            self._systems_table(withheld).markdown(),
        ]
        for system in withheld:
            system_fnmr = Estimate(**self.systems[system]["fnmr"])
            paragraphs.append(why_withheld(system, system_fnmr, is_threshold_given=True) + ".")
        if self.gmap:
            without = f" (without {' and '.join(withheld)})" if withheld else ""
            paragraphs += [
                f"MAP{without}: at least c systems each give every subject at least r matches.",
                self._map_table(system_count=len(self.systems) - len(withheld)).markdown(),
                f"G-MAP{without}: {_rate_text(self.gmap)}",
            ]
        return "\n\n".join(paragraphs)

    def _systems_table(self, withheld: list[str]) -> Table:
        metrics = [metric for metric in METRIC_TITLES if any(metric in entry for entry in self.systems.values())]
        rows = []
        for system, entry in self.systems.items():
            row: list[Any] = [system]
            for metric in metrics:
                if system in withheld:
                    row.append(WITHHELD)
                else:
                    row.append(_rate_text(entry[metric]) if metric in entry else None)
            rows.append(row)
        return Table("", "", ["System", *(METRIC_TITLES[metric] for metric in metrics)], rows)

    def _map_table(self, system_count: int) -> Table:
        rows = []
        for r, (values, lows, highs) in enumerate(zip(self.map, self.map_low, self.map_high, strict=True), 1):
            row: list[Any] = [str(r)]
            for value, low, high in zip(values, lows, highs, strict=True):
                row.append(_rate_text({"value": value, "low": low, "high": high, "n": self.morphs}))
            rows.append(row)
        return Table("", "", ["r", *(f"c = {c}" for c in range(1, system_count + 1))], rows)


def _rate_text(estimate: Mapping[str, Any]) -> str:
    """A rate in per cent with its interval, such as `41.7 [20.0, 65.3]`."""
    value, low, high = Cell(Estimate(**estimate)).texts()
    return f"{value} [{low}, {high}]"


def score(location: Location, thresholds: Location, form: str | None = None, seed: int = 0) -> Scores:
    """The metrics of the score files in a folder. `form` is `map` or `mvr`; by default each file's content tells."""
    folder = to_path(location)
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; name the folder that holds a score file for each system")
    system_thresholds = read_thresholds(to_path(thresholds))
    attempts = read_attempts(folder, system_thresholds, form, note)
    fnmrs = _measure_fnmrs(folder, system_thresholds, seed)
    withheld = {system for system, system_fnmr in fnmrs.items() if not recognises(system_fnmr)}

    similarity_thresholds = {system: threshold.as_similarity for system, threshold in system_thresholds.items()}
    morph_outcomes = outcomes(attempts.scores, attempts.probes, similarity_thresholds, withheld)
    rates = VulnerabilityRates(Resamples(attempts.subjects, seed))
    rates.add(morph_outcomes, attempts.subjects, slice(None))
    figures = rates.figures()
    for system, system_fnmr in fnmrs.items():
        figures[FigureKey("fnmr", system)] = system_fnmr
        figures[FigureKey("rmmr", system)] = figures[FigureKey("mmpmr_minmax", system)].plus(system_fnmr)

    morph_count = len(attempts.scores)
    system_count = len(system_thresholds) - len(withheld)
    map_matrix = _map_matrix(figures, system_count)
    return Scores(
        morphs=morph_count,
        systems={system: _system_entry(system, threshold, figures) for system, threshold in system_thresholds.items()},
        map_counts=[[round(cell.value * morph_count) for cell in row] for row in map_matrix],
        map=[[cell.value for cell in row] for row in map_matrix],
        map_low=[[cell.low for cell in row] for row in map_matrix],
        map_high=[[cell.high for cell in row] for row in map_matrix],
        gmap=figures[FigureKey("gmap")]._asdict() if system_count else None,
        resampled="subjects" if attempts.are_subjects_named else "morphs",
    )


def _measure_fnmrs(folder: StoragePath, thresholds: Mapping[str, Threshold], seed: int) -> dict[str, Estimate]:
    """The FNMR of each system that has a file of genuine scores."""
    fnmrs = {}
    for system, threshold in thresholds.items():
        if path := find_file(folder, system, _GENUINE_FILE_ENDINGS):
            scores, subjects = read_genuine(path, threshold)
            fnmrs[system] = fnmr(threshold.sign * scores, subjects, threshold.as_similarity, Resamples(subjects, seed))
    return fnmrs


def _system_entry(system: str, threshold: Threshold, figures: Mapping[FigureKey, Estimate]) -> dict[str, Any]:
    """One system's entry in `Scores.systems`."""
    entry: dict[str, Any] = {"threshold": threshold.value, "is_similarity": threshold.is_similarity}
    system_fnmr = figures.get(FigureKey("fnmr", system))
    if system_fnmr is not None:
        entry["recognises"] = recognises(system_fnmr)
    for figure, estimate in figures.items():
        if figure.system == system:
            entry[figure.metric] = estimate._asdict()
    return entry


def _map_matrix(figures: Mapping[FigureKey, Estimate], system_count: int) -> list[list[Estimate]]:
    """MAP's estimates, with a row for each r and a column for each c."""
    matrix = []
    for r in sorted({figure.attempts for figure in figures if figure.attempts}):
        matrix.append([figures[FigureKey("map", attempts=r, systems=c)] for c in range(1, system_count + 1)])
    return matrix
