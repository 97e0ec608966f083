"""A detector's section of the report: its tables, curves and warnings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from raymorph.mad.protocol import ALL_BUT, ALL_METHODS_SET, CONTROL_SET, all_but
from raymorph.mad.results import Detection
from raymorph.metrics.detection import APCERS, DetCurve
from raymorph.metrics.tables import Cell, Table
from raymorph.morphing.methods import BASELINE
from raymorph.storage.hashing import slug

CHANCE = 0.5  # the D-EER of guessing
ROUNDING_ERROR = 1e-9


@dataclass(frozen=True)
class Findings:
    """All that is stored and shown of one detector."""

    owner: str
    """The name of its part of `metrics/`, and of its files in the report."""
    detections: Sequence[Detection]
    """Its figures: a reference detector has one set of them, and a user's scores have one for each split."""
    description: str
    """What the detector is, as a phrase for the heading."""
    protocol: str
    """Sentences that say how it was tested."""
    settings: Mapping[str, object]

    @property
    def detector(self) -> str:
        return self.detections[0].detector

    def subsections(self) -> list[Subsection]:
        """A subsection for each set of figures."""
        if len(self.detections) == 1:
            return [Subsection(self.detections[0], slug(self.detector))]
        return [Subsection(detection, f"{slug(self.detector)}-{detection.split}") for detection in self.detections]


@dataclass(frozen=True)
class Subsection:
    """The tables, curves and warnings of one set of figures."""

    detection: Detection
    table_prefix: str
    """The start of each table's name, which is also that of its file."""

    @property
    def title(self) -> str:
        split = self.detection.split
        return f"{self.detection.detector}, {split} split" if split else self.detection.detector

    def training_sets(self) -> list[str]:
        """The names of the training sets, in the order in which they are shown."""
        return sorted({trained_on for trained_on, _ in self._morph_curves()}, key=_display_order)

    def tested_runs(self) -> list[str]:
        """The readable names of the tested runs."""
        return sorted({run_name for _, run_name in self._morph_curves()})

    def tables(self) -> list[Table]:
        """The tables that have at least one figure."""
        tables = [self._matrix("d_eer", "D-EER %")]
        for metric, apcer in APCERS.items():
            tables.append(self._matrix(metric, f"BPCER % at APCER ≤ {100 * apcer:g} %"))
        tables += [self._unseen_table(), self._trace_table(), self._control_table()]
        return [table for table in tables if table.rows]

    def curves_by_test(self) -> dict[str, dict[str, DetCurve]]:
        """Each tested run's curves, by training set. Of the sets that lack a method, only the run's own is shown."""
        curves = self.detection.curves
        panels: dict[str, dict[str, DetCurve]] = {run_name: {} for run_name in self.tested_runs()}
        for run_name, panel in panels.items():
            for trained_on in self.training_sets():
                lacks_this_method = trained_on == self.detection.training_set_without(run_name)
                is_shown = lacks_this_method or not trained_on.startswith(ALL_BUT)
                if is_shown and (trained_on, run_name) in curves:
                    panel[trained_on] = curves[trained_on, run_name]
        return panels

    def warnings(self) -> Iterator[str]:
        """A sentence or two for each reason to doubt the figures."""
        figures = self.detection.figures
        for (_, control, metric), estimate in figures.items():
            if metric == "control_d_eer" and estimate.high < CHANCE - ROUNDING_ERROR:
                yield (
                    f"The control of {control} is under 50 %: this detector can tell real photos that were processed "
                    "as morphs are, so its other errors may be too low."
                )
        d_eers = [estimate for (_, _, metric), estimate in figures.items() if metric == "d_eer"]
        if d_eers and all(estimate.low > CHANCE for estimate in d_eers):
            yield "Every D-EER is above 50 %, which is worse than guessing. Check that a higher score means morph."
        for metric, apcer in APCERS.items():
            yield from self._too_few_samples_warning(metric, apcer)

    def _morph_curves(self) -> dict[tuple[str, str], DetCurve]:
        """The curves by training set and tested run, without those of the controls."""
        return {
            (trained_on, run_name): curve
            for (trained_on, run_name), curve in self.detection.curves.items()
            if trained_on != CONTROL_SET
        }

    def _cell(self, trained_on: str, run_name: str, metric: str, digits: int | None = None) -> Cell | None:
        estimate = self.detection.figures.get((trained_on, run_name, metric))
        return Cell(estimate, digits=digits) if estimate else None

    def _table(self, name: str, title: str, head: list[str], rows: list[list[Any]], heat: bool = False) -> Table:
        """A table of the rows that have a figure. Each row is a label and then its cells."""
        rows_with_figures = [[label, *cells] for label, *cells in rows if any(cells)]
        return Table(f"{self.table_prefix}-{name}", title, head, rows_with_figures, heat)

    def _matrix(self, metric: str, title: str) -> Table:
        """One metric, with a row for each training set and a column for each tested run."""
        tested_runs = self.tested_runs()
        rows = []
        for trained_on in self.training_sets():
            cells = [self._cell(trained_on, run_name, metric) for run_name in tested_runs]
            rows.append([trained_on, *cells])
        return self._table(metric, f"{title}, by tested method", ["Trained on", *tested_runs], rows, heat=True)

    def _unseen_table(self) -> Table:
        """Whether training on varied methods beats training on the baseline, on a method that neither has."""
        baseline_set = self.detection.baseline_set
        rows = []
        for run_name in self.tested_runs():
            varied_set = self.detection.training_set_without(run_name)
            if varied_set != all_but(BASELINE) and {baseline_set, varied_set}.issubset(self.training_sets()):
                d_eers = [self._cell(trained_on, run_name, "d_eer") for trained_on in (baseline_set, varied_set)]
                rows.append([run_name, *d_eers, self._cell(varied_set, run_name, "d_eer_ratio", digits=2)])
        head = ["Left out", f"Trained on {BASELINE} alone", "Trained on all the others", "Ratio"]
        return self._table("unseen", "D-EER % on a method that the detector never saw", head, rows)

    def _trace_table(self) -> Table:
        """Whether a detector flags a generator's images even when they show only one person."""
        columns = {
            "morphs_flagged": "Morphs",
            "reconstructions_flagged": "Unmorphed reconstructions",
            "bona_fide_flagged": "Bona fide",
        }
        rows = []
        for run_name in self.tested_runs():
            cells = [self._cell(run_name, run_name, metric) for metric in columns]
            rows.append([run_name, *cells])
        title = "The generator's trace: % flagged by a detector trained on that method, at its equal-error threshold"
        return self._table("trace", title, ["Method", *columns.values()], rows)

    def _control_table(self) -> Table:
        """Whether cutting and scaling alone tell a detector anything."""
        controls = [control for trained_on, control in self.detection.curves if trained_on == CONTROL_SET]
        rows = [[control, self._cell(CONTROL_SET, control, "control_d_eer")] for control in controls]
        title = "Control: real photos processed as morphs are, which should give 50 %"
        return self._table("control", title, ["Processed as", "D-EER %"], rows)

    def _too_few_samples_warning(self, metric: str, apcer: float) -> Iterator[str]:
        """Names the cells of a table, if there are any, whose samples are too small for its operating point."""
        unresolved_sets_by_run = defaultdict(list)
        resolved_runs = set()
        is_shown_anyway = False
        for (trained_on, run_name), curve in self._morph_curves().items():
            if curve.resolves(apcer):
                resolved_runs.add(run_name)
            else:
                unresolved_sets_by_run[run_name].append(trained_on)
                is_shown_anyway |= (trained_on, run_name, metric) in self.detection.figures
        if not unresolved_sets_by_run:
            return

        # A training set that could not be tested in every fold has fewer people than the others of its column.
        cells = [
            f"{run_name} (if trained on {' or '.join(training_sets)})" if run_name in resolved_runs else run_name
            for run_name, training_sets in sorted(unresolved_sets_by_run.items())
        ]
        if is_shown_anyway:
            outcome = "so the BPCER there is only a rough upper limit"
        elif resolved_runs:
            outcome = "so those cells of its table have a dash"
        else:
            outcome = "so that point is not given"
        yield f"{', '.join(cells)}: too few morphs or people for an APCER of {100 * apcer:g} %, {outcome}."


def _display_order(training_set: str) -> tuple[bool, bool, bool, str]:
    """Sorts single runs first, then the baseline's runs, then all methods, then the sets that lack a method."""
    has_several_runs = " " in training_set
    return has_several_runs, training_set.startswith(ALL_BUT), training_set == ALL_METHODS_SET, training_set
