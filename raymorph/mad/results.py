"""One detector's figures, from its scores."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from raymorph.mad.protocol import BASELINE_RUNS, BONA_FIDE, CONTROL, MORPH, RECONSTRUCTION, all_but
from raymorph.metrics.detection import APCERS, Curve, Scored, ratio
from raymorph.metrics.intervals import NOBODY, Estimate, Resamples, share
from raymorph.morphing.methods import BASELINE
from raymorph.workspace.runs import Run


class ImageScore(NamedTuple):
    """A detector's score of one image."""

    trained_on: str
    kind: str
    name: str
    """The readable name of the image's run. A bona fide image has none."""
    subjects: tuple[str, ...]
    collection: str
    score: float


class Detection:
    """A detector's curves and figures. The scores of all folds are pooled.

    `runs` has the tested runs by their readable names. With `resolved_only`, an operating point is left out if there
    are too few morphs or people to measure it. `split` is given if all the scores are of one.
    """

    def __init__(
        self,
        detector: str,
        verdicts: Iterable[ImageScore],
        runs: Mapping[str, Run],
        seed: int,
        resolved_only: bool,
        split: str | None = None,
    ) -> None:
        self.detector = detector
        self.runs = runs
        self.split = split
        self.curves: dict[tuple[str, str], Curve] = {}
        """By training set and tested run."""
        self.figures: dict[tuple[str, str, str], Estimate] = {}
        """By training set, tested run and metric."""

        self._groups = defaultdict[tuple[str, str, str], list[ImageScore]](list)
        subjects: set[str] = set()
        for verdict in verdicts:
            self._groups[verdict.trained_on, verdict.kind, verdict.name].append(verdict)
            subjects.update(verdict.subjects)
        self._subject_numbers = {subject: number for number, subject in enumerate(sorted(subjects))}
        self._resamples = Resamples(np.arange(len(subjects)), seed)
        self._d_eers: dict[tuple[str, str], tuple[Estimate, np.ndarray]] = {}

        for trained_on, kind, name in sorted(self._groups):
            if kind in (MORPH, CONTROL):
                self._add_curve(trained_on, kind, name, resolved_only)
        for name in runs:
            self._add_trace(name)
            self._add_ratio(name)

    @property
    def baseline(self) -> str:
        """The training set that has landmark morphs alone."""
        return BASELINE_RUNS if any(trained_on == BASELINE_RUNS for trained_on, _ in self.curves) else BASELINE

    def unseen_training(self, name: str) -> str:
        """The training set that has every method but that of this run."""
        return all_but(self.runs[name].method if name in self.runs else name)

    def rows(self, shared: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """The figures as rows of `metrics/`."""
        for (trained_on, name, metric), estimate in self.figures.items():
            run = self.runs[name].name if name in self.runs else None
            labels = {"system": self.detector, "trained_on": trained_on, "method": name, "run": run, "metric": metric}
            yield {**shared, **labels, "split": self.split, **estimate._asdict()}

    def _scored(self, verdicts: Sequence[ImageScore]) -> Scored:
        subjects = np.full((len(verdicts), 2), NOBODY)
        for row, verdict in enumerate(verdicts):
            subjects[row, : len(verdict.subjects)] = [self._subject_numbers[name] for name in verdict.subjects]
        return Scored(np.array([verdict.score for verdict in verdicts]), subjects)

    def _add_curve(self, trained_on: str, kind: str, name: str, resolved_only: bool) -> None:
        """Compares a run's morphs with the photos of their own collections."""
        attacks = self._groups[trained_on, kind, name]
        collections = {verdict.collection for verdict in attacks}
        photos = [verdict for verdict in self._groups[trained_on, BONA_FIDE, ""] if verdict.collection in collections]
        if not photos:
            return
        curve = Curve(self._scored(photos), self._scored(attacks))
        figures, resampled_d_eers = curve.figures(self._resamples)
        self.curves[trained_on, name] = curve
        self._d_eers[trained_on, name] = (figures["d_eer"], resampled_d_eers)
        if kind == CONTROL:
            self.figures[trained_on, name, "control_d_eer"] = figures["d_eer"]
            return
        for metric, estimate in figures.items():
            if not resolved_only or curve.resolves(APCERS.get(metric, 1)):
                self.figures[trained_on, name, metric] = estimate

    def _add_trace(self, name: str) -> None:
        """What a detector of this run flags at its equal-error threshold."""
        reconstructions = self._groups.get((name, RECONSTRUCTION, name))
        curve = self.curves.get((name, name))
        if not reconstructions or not curve:
            return
        threshold = curve.balanced_threshold()
        bona_fide, morphs = curve.sides
        sides = {"reconstructions": self._scored(reconstructions), "bona_fide": bona_fide, "morphs": morphs}
        for side, scored in sides.items():
            flagged = share(scored.scores >= threshold, scored.subjects, self._resamples)
            self.figures[name, name, f"{side}_flagged"] = flagged

    def _add_ratio(self, name: str) -> None:
        """What training on all other methods gains over the baseline, on this run."""
        trained_on = self.unseen_training(name)
        varied = self._d_eers.get((trained_on, name))
        baseline = self._d_eers.get((self.baseline, name))
        if varied and baseline and self.runs[name].method != BASELINE and (gain := ratio(varied, baseline)):
            self.figures[trained_on, name, "d_eer_ratio"] = gain
