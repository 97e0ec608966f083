"""A detector's section of the report: its tables, curves and warnings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from raymorph.mad.protocol import ALL, THE_CONTROL, all_but
from raymorph.mad.results import Detection
from raymorph.metrics.detection import APCERS, Curve
from raymorph.metrics.tables import Cell, Table
from raymorph.morphing.methods import BASELINE
from raymorph.storage.hashing import slug


@dataclass(frozen=True)
class Findings:
    """All that is stored and shown of one detector."""

    owner: str
    """The name of its part of `metrics/`, and of its files in the report."""
    detections: Sequence[Detection]
    """One for each split of a user's scores. A reference detector has one."""
    description: str
    protocol: str
    settings: Mapping[str, object]

    @property
    def detector(self) -> str:
        return self.detections[0].detector

    def subsections(self) -> list["Subsection"]:
        if len(self.detections) == 1:
            return [Subsection(self.detections[0], slug(self.detector))]
        return [Subsection(detection, f"{slug(self.detector)}-{detection.split}") for detection in self.detections]


@dataclass(frozen=True)
class Subsection:
    """The tables, curves and warnings of one set of scores."""

    detection: Detection
    table_prefix: str

    @property
    def title(self) -> str:
        split = self.detection.split
        return f"{self.detection.detector}, {split} split" if split else self.detection.detector

    def training_sets(self) -> list[str]:
        """The names of the training sets. Those of a single run come first."""
        names = {trained_on for trained_on, _ in self.detection.curves if trained_on != THE_CONTROL}
        return sorted(names, key=lambda name: (" " in name, name.startswith(all_but("")), name == ALL, name))

    def tested(self) -> list[str]:
        """The readable names of the tested runs."""
        return sorted({name for trained_on, name in self.detection.curves if trained_on != THE_CONTROL})

    def tables(self) -> list[Table]:
        """The tables that have a figure."""
        tables = [self._matrix("d_eer", "D-EER %")]
        for metric, apcer in APCERS.items():
            tables.append(self._matrix(metric, f"BPCER % at APCER ≤ {100 * apcer:g} %"))
        tables += [self._unseen_table(), self._trace_table(), self._control_table()]
        return [table for table in tables if table.rows]

    def _cell(self, trained_on: str, name: str, metric: str, digits: int | None = None) -> Cell | None:
        estimate = self.detection.figures.get((trained_on, name, metric))
        return Cell(estimate, digits=digits) if estimate else None

    def _table(self, name: str, title: str, head: list[str], rows: list[list[Any]], heat: bool = False) -> Table:
        rows_with_figures = [row for row in rows if any(row[1:])]
        return Table(f"{self.table_prefix}-{name}", title, head, rows_with_figures, heat)

    def _matrix(self, metric: str, title: str) -> Table:
        tested = self.tested()
        rows = [
            [trained_on, *(self._cell(trained_on, name, metric) for name in tested)]
            for trained_on in self.training_sets()
        ]
        return self._table(metric, f"{title}, by tested method", ["Trained on", *tested], rows, heat=True)

    def _unseen_table(self) -> Table:
        baseline = self.detection.baseline
        rows = []
        for name in self.tested():
            varied = self.detection.unseen_training(name)
            if varied != all_but(BASELINE) and {baseline, varied}.issubset(self.training_sets()):
                d_eers = [self._cell(trained_on, name, "d_eer") for trained_on in (baseline, varied)]
                rows.append([name, *d_eers, self._cell(varied, name, "d_eer_ratio", digits=2)])
        head = ["Left out", f"Trained on {BASELINE} alone", "Trained on all the others", "Ratio"]
        return self._table("unseen", "D-EER % on a method that the detector never saw", head, rows)

    def _trace_table(self) -> Table:
        sides = {"morphs": "Morphs", "reconstructions": "Unmorphed reconstructions", "bona_fide": "Bona fide"}
        rows = [[name, *(self._cell(name, name, f"{side}_flagged") for side in sides)] for name in self.tested()]
        title = "The generator's trace: % flagged by a detector of that method, at its equal-error threshold"
        return self._table("trace", title, ["Method", *sides.values()], rows)

    def _control_table(self) -> Table:
        names = [name for trained_on, name in self.detection.curves if trained_on == THE_CONTROL]
        rows = [[name, self._cell(THE_CONTROL, name, "control_d_eer")] for name in names]
        title = "Control: real photos processed as morphs are, which should give 50 %"
        return self._table("control", title, ["Processed as", "D-EER %"], rows)

    def curves_by_test(self) -> dict[str, dict[str, Curve]]:
        """Each tested run's curves by training set. Sets that lack another method than its own are not shown."""
        panels: dict[str, dict[str, Curve]] = {name: {} for name in self.tested()}
        for name, panel in panels.items():
            for trained_on in self.training_sets():
                is_shown = trained_on == self.detection.unseen_training(name) or not trained_on.startswith(all_but(""))
                if is_shown and (trained_on, name) in self.detection.curves:
                    panel[trained_on] = self.detection.curves[trained_on, name]
        return panels

    def warnings(self) -> Iterator[str]:
        figures = self.detection.figures
        for (_, name, metric), estimate in figures.items():
            if metric == "control_d_eer" and estimate.high < 0.5 - 1e-9:
                yield f"The control of {name} is under 50 %: framing alone tells this detector something."
        d_eers = [estimate for (_, _, metric), estimate in figures.items() if metric == "d_eer"]
        if d_eers and all(estimate.low > 0.5 for estimate in d_eers):
            yield "Every D-EER is above 50 %. A higher score must mean morph."
        for metric, apcer in APCERS.items():
            yield from self._too_few_for(metric, apcer)

    def _too_few_for(self, metric: str, apcer: float) -> Iterator[str]:
        """Names the very cells of a table whose samples are too small for its operating point."""
        curves = {key: curve for key, curve in self.detection.curves.items() if key[0] != THE_CONTROL}
        unresolved = [key for key, curve in curves.items() if not curve.resolves(apcer)]
        if not unresolved:
            return
        # A training set that could not be tested in every fold has fewer people than the others of its column.
        resolved_names = {name for (_, name), curve in curves.items() if curve.resolves(apcer)}
        training_sets_by_name = defaultdict(list)
        for trained_on, name in unresolved:
            training_sets_by_name[name].append(trained_on)
        cells = [
            f"{name} (if trained on {' or '.join(training_sets)})" if name in resolved_names else name
            for name, training_sets in sorted(training_sets_by_name.items())
        ]
        if any((*key, metric) in self.detection.figures for key in unresolved):
            outcome = "so the BPCER there is only a rough upper limit"
        elif resolved_names:
            outcome = "so those cells of its table have a dash"
        else:
            outcome = "so that point is not given"
        yield f"{', '.join(cells)}: too few morphs or people for an APCER of {100 * apcer:g} %, {outcome}."
