"""One detector's curves and figures, from its scores."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from raymorph.mad.protocol import BASELINE_SET, BONA_FIDE, CONTROL, MORPH, RECONSTRUCTION, all_but
from raymorph.metrics.detection import APCERS, DetCurve, ScoredImages, d_eer_ratio
from raymorph.metrics.intervals import NOBODY, Estimate, Resamples, share
from raymorph.morphing.methods import BASELINE
from raymorph.workspace.runs import Run


class DetectorScore(NamedTuple):
    """A detector's score of one image."""

    trained_on: str
    """The name of the detector's training set."""
    kind: str
    run_name: str
    """The readable name of the image's run. A bona fide image has none."""
    subjects: tuple[str, ...]
    collection: str
    score: float


class Detection:
    """A detector's curves and figures. The scores of all folds are pooled.

    `runs` has the tested runs by their readable names. With `resolved_only`, an operating point is left out if there
    are too few morphs or people to measure it. `split` is given if all the scores are of one split.
    """

    def __init__(
        self,
        detector: str,
        scores: Iterable[DetectorScore],
        runs: Mapping[str, Run],
        seed: int,
        resolved_only: bool,
        split: str | None = None,
    ) -> None:
        self.detector = detector
        self.runs = runs
        self.split = split
        self.curves: dict[tuple[str, str], DetCurve] = {}
        """The DET curves, by training set and tested run."""
        self.figures: dict[tuple[str, str, str], Estimate] = {}
        """The figures, by training set, tested run and metric."""

        self._scores = defaultdict[tuple[str, str, str], list[DetectorScore]](list)
        """The scores, by training set, kind of image and run."""
        subjects: set[str] = set()
        for score in scores:
            self._scores[score.trained_on, score.kind, score.run_name].append(score)
            subjects.update(score.subjects)
        self._subject_numbers = {subject: number for number, subject in enumerate(sorted(subjects))}
        self._resamples = Resamples(np.arange(len(subjects)), seed)
        self._d_eers: dict[tuple[str, str], tuple[Estimate, np.ndarray]] = {}
        """Each curve's D-EER with its value in every resample, which gives a ratio of two its interval."""

        for trained_on, kind, run_name in sorted(self._scores):
            if kind in (MORPH, CONTROL):
                self._add_curve(trained_on, kind, run_name, resolved_only)
        for run_name in runs:
            self._add_trace(run_name)
            self._add_ratio(run_name)

    @property
    def baseline_set(self) -> str:
        """The name of the training set that has the baseline method's morphs alone."""
        has_several_runs = any(trained_on == BASELINE_SET for trained_on, _ in self.curves)
        return BASELINE_SET if has_several_runs else BASELINE

    def training_set_without(self, run_name: str) -> str:
        """The name of the training set that has every method but that of this run."""
        return all_but(self.runs[run_name].method if run_name in self.runs else run_name)

    def rows(self, shared_columns: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """The figures as rows of `metrics/`."""
        for (trained_on, run_name, metric), estimate in self.figures.items():
            yield {
                **shared_columns,
                "system": self.detector,
                "trained_on": trained_on,
                "method": run_name,
                "run": self.runs[run_name].name if run_name in self.runs else None,
                "metric": metric,
                "split": self.split,
                **estimate._asdict(),
            }

    def _as_arrays(self, scores: Sequence[DetectorScore]) -> ScoredImages:
        """The scores, each with the numbers of its one or two subjects."""
        subjects = np.full((len(scores), 2), NOBODY)
        for row, score in enumerate(scores):
            subjects[row, : len(score.subjects)] = [self._subject_numbers[subject] for subject in score.subjects]
        return ScoredImages(np.array([score.score for score in scores]), subjects)

    def _add_curve(self, trained_on: str, kind: str, run_name: str, resolved_only: bool) -> None:
        """Adds the curve and the figures of a run's morphs, or of a control, against photos of the same collections."""
        attacks = self._scores[trained_on, kind, run_name]
        collections = {attack.collection for attack in attacks}
        photos = [photo for photo in self._scores[trained_on, BONA_FIDE, ""] if photo.collection in collections]
        if not photos:
            return
        curve = DetCurve(self._as_arrays(photos), self._as_arrays(attacks))
        figures, resampled_d_eers = curve.figures(self._resamples)
        self.curves[trained_on, run_name] = curve
        self._d_eers[trained_on, run_name] = (figures["d_eer"], resampled_d_eers)
        if kind == CONTROL:
            self.figures[trained_on, run_name, "control_d_eer"] = figures["d_eer"]
            return
        for metric, estimate in figures.items():
            if not resolved_only or curve.resolves(APCERS.get(metric, 1)):
                self.figures[trained_on, run_name, metric] = estimate

    def _add_trace(self, run_name: str) -> None:
        """Adds the share of each kind of image that a detector trained on this run flags at its equal-error threshold.

        If it flags the reconstructions, which show one person, then it has learned the generator's trace.
        """
        reconstructions = self._scores.get((run_name, RECONSTRUCTION, run_name))
        curve = self.curves.get((run_name, run_name))
        if not reconstructions or not curve:
            return
        threshold = curve.balanced_threshold()
        bona_fide, morphs = curve.sides
        scored_by_metric = {
            "reconstructions_flagged": self._as_arrays(reconstructions),
            "bona_fide_flagged": bona_fide,
            "morphs_flagged": morphs,
        }
        for metric, scored in scored_by_metric.items():
            is_flagged = scored.scores >= threshold
            self.figures[run_name, run_name, metric] = share(is_flagged, scored.subjects, self._resamples)

    def _add_ratio(self, run_name: str) -> None:
        """Adds the D-EER on this run after training on all other methods, over that after training on the baseline."""
        trained_on = self.training_set_without(run_name)
        varied_d_eer = self._d_eers.get((trained_on, run_name))
        baseline_d_eer = self._d_eers.get((self.baseline_set, run_name))
        if not varied_d_eer or not baseline_d_eer or self.runs[run_name].method == BASELINE:
            return
        estimate = d_eer_ratio(varied_d_eer, baseline_d_eer)
        if estimate:
            self.figures[trained_on, run_name, "d_eer_ratio"] = estimate
