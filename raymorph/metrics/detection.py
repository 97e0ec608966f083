"""Error rates of morph detectors. A higher score means morph, and an image is flagged from the threshold up.

APCER is the share of morphs that pass, and BPCER the share of bona fide images that are flagged. The D-EER is the rate
at which the two are equal.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from raymorph.metrics.intervals import NOBODY, Estimate, Resamples, percentile_estimate, rate_estimate
from raymorph.metrics.thresholds import trials_needed

APCERS = {"bpcer_at_apcer_10": 0.1, "bpcer_at_apcer_5": 0.05, "bpcer_at_apcer_1": 0.01}
"""The operating points: each metric's name, and the APCER at which it gives the BPCER."""
_METRICS = ("d_eer", *APCERS)
_SMALLEST_DIVISOR = 1e-9


@dataclass(frozen=True)
class ScoredImages:
    """A detector's scores of some images, and the people in them."""

    scores: np.ndarray
    subjects: np.ndarray
    """Subject numbers: (images, 2). A bona fide image's second is NOBODY."""

    def people_count(self) -> int:
        """The number of different people in the images."""
        return len(np.unique(self.subjects[self.subjects != NOBODY]))

    def resolves(self, apcer: float) -> bool:
        """Whether these morphs are enough to measure an APCER.

        Morphs of the same people fail together, so there must be enough people as well as enough pairs of them.
        """
        pair_count = len(np.unique(np.sort(self.subjects), axis=0))
        return min(pair_count, self.people_count()) >= trials_needed(apcer)


class _ErrorCounts(NamedTuple):
    """The errors at each threshold, from the lowest, which flags every image, to the highest, which flags none."""

    morphs_passed: np.ndarray
    bona_fide_flagged: np.ndarray

    @property
    def morph_count(self) -> int:
        return int(self.morphs_passed[-1])

    @property
    def bona_fide_count(self) -> int:
        return int(self.bona_fide_flagged[0])

    def metric_values(self) -> list[float]:
        """The value of each of `_METRICS`. All are NaN in a resample that lacks one of the two labels."""
        if not (self.morph_count and self.bona_fide_count):
            return [np.nan] * len(_METRICS)
        return [self._d_eer(), *(self._bpcer_at(apcer) for apcer in APCERS.values())]

    def _d_eer(self) -> float:
        """The rate at which APCER and BPCER cross, interpolated between the thresholds on either side.

        So a detector that cannot tell the labels apart gets exactly a half.
        """
        passed = self.morphs_passed
        # APCER − BPCER, scaled to whole numbers so that its sign is exact.
        gap = passed * self.bona_fide_count - self.bona_fide_flagged * self.morph_count
        after = int(np.searchsorted(gap, 0))
        before = after - 1
        overshoot = gap[after] / (gap[after] - gap[before])
        passed_at_crossing = passed[after] - overshoot * (passed[after] - passed[before])
        return float(passed_at_crossing / self.morph_count)

    def _bpcer_at(self, apcer: float) -> float:
        """The BPCER at the highest threshold whose APCER is at most `apcer`."""
        most_passed = int(Fraction(str(apcer)) * self.morph_count)
        threshold_index = np.searchsorted(self.morphs_passed, most_passed, "right") - 1
        return float(self.bona_fide_flagged[threshold_index] / self.bona_fide_count)


class DetCurve:
    """A detector's DET curve: its errors on some bona fide images and morphs, at every threshold that changes them."""

    def __init__(self, bona_fide: ScoredImages, morphs: ScoredImages) -> None:
        self.bona_fide = bona_fide
        self.morphs = morphs
        self._thresholds = np.unique(np.concatenate([bona_fide.scores, morphs.scores, [np.inf]]))
        # For each image, the index of the lowest threshold that lets it pass.
        self._bona_fide_passes_from = np.searchsorted(self._thresholds, bona_fide.scores) + 1
        self._morph_passes_from = np.searchsorted(self._thresholds, morphs.scores) + 1
        self._errors = self._count_errors(np.ones(len(bona_fide.scores)), np.ones(len(morphs.scores)))

    @property
    def sides(self) -> tuple[ScoredImages, ScoredImages]:
        """The bona fide images and the morphs."""
        return self.bona_fide, self.morphs

    def resolves(self, apcer: float) -> bool:
        """Whether there are enough morphs and people to measure the BPCER at this APCER."""
        return self.morphs.resolves(apcer)

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """The APCER and the BPCER at each threshold, from the lowest up."""
        errors = self._errors
        return errors.morphs_passed / errors.morph_count, errors.bona_fide_flagged / errors.bona_fide_count

    def balanced_threshold(self) -> float:
        """The threshold at which the larger of APCER and BPCER is least."""
        apcer, bpcer = self.points()
        return float(self._thresholds[np.maximum(apcer, bpcer).argmin()])

    def figures(self, resamples: Resamples) -> tuple[dict[str, Estimate], np.ndarray]:
        """The D-EER and the operating points by name, and the D-EER in each resample."""
        resampled = np.array([self._resampled_errors(counts).metric_values() for counts in resamples.draw_counts.T])
        resampled_by_metric = dict(zip(_METRICS, resampled.T, strict=True))
        morph_count = len(self.morphs.scores)
        independent_count = max(1, min(self.bona_fide.people_count(), self.morphs.people_count(), morph_count))
        figures = {
            metric: rate_estimate(value, resampled_by_metric[metric], morph_count, independent_count)
            for metric, value in zip(_METRICS, self._errors.metric_values(), strict=True)
        }
        return figures, resampled_by_metric["d_eer"]

    def _resampled_errors(self, draw_counts: np.ndarray) -> _ErrorCounts:
        """The errors in the resample that drew each person this often."""
        bona_fide_weights = draw_counts[self.bona_fide.subjects].prod(1, np.float64)
        morph_weights = draw_counts[self.morphs.subjects].prod(1, np.float64)
        return self._count_errors(bona_fide_weights, morph_weights)

    def _count_errors(self, bona_fide_weights: np.ndarray, morph_weights: np.ndarray) -> _ErrorCounts:
        threshold_count = len(self._thresholds)
        bona_fide_passed = np.bincount(self._bona_fide_passes_from, bona_fide_weights, threshold_count).cumsum()
        morphs_passed = np.bincount(self._morph_passes_from, morph_weights, threshold_count).cumsum()
        return _ErrorCounts(morphs_passed, bona_fide_flagged=bona_fide_passed[-1] - bona_fide_passed)


def d_eer_ratio(numerator: tuple[Estimate, np.ndarray], denominator: tuple[Estimate, np.ndarray]) -> Estimate | None:
    """The ratio of two D-EERs on the same images, or None if the denominator's interval reaches 0.

    Each D-EER comes with its value in each of the same resamples.
    """
    top, resampled_top = numerator
    bottom, resampled_bottom = denominator
    if bottom.low == 0:
        return None
    resampled = resampled_top / resampled_bottom.clip(_SMALLEST_DIVISOR)
    return percentile_estimate(top.value / bottom.value, resampled, top.n)
