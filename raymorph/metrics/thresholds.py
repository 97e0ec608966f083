"""An FR system's threshold at a false match rate (FMR), and its false non-match rate (FNMR) there.

Scores are similarities: a system's distances are negated first. A score equal to the threshold is a non-match.
"""

import math
from fractions import Fraction

import numpy as np

from raymorph.metrics.intervals import RESAMPLES, Estimate, Resamples, percentile_estimate, share


def trials_needed(rate: float) -> int:
    """The fewest trials that can measure an error rate. With fewer, a single error is already more than `rate`."""
    return math.ceil(1 / Fraction(str(rate)))


def matches(scores: np.ndarray, threshold: float | np.ndarray) -> np.ndarray:
    """Whether each score is a match. A failure to acquire has the score NaN, which matches nothing."""
    return scores > np.asarray(threshold, np.float64)


def fnmr(genuine_scores: np.ndarray, subjects: np.ndarray, threshold: float, resamples: Resamples) -> Estimate:
    """The share of genuine comparisons that do not match. `subjects` has the person of each comparison."""
    return share(~matches(genuine_scores, threshold), subjects[:, None], resamples)


class ImpostorComparisons:
    """The comparisons of two different people, from whose scores each system gets its thresholds."""

    def __init__(self, subjects: np.ndarray, resamples: Resamples) -> None:
        """`subjects` is (comparisons, 2)."""
        self._subjects = subjects
        self._resamples = resamples
        self._resampled_counts = np.zeros(RESAMPLES, int)
        for _, weights in resamples.weights(subjects):
            self._resampled_counts += weights.sum(0).astype(int)

    def threshold(self, scores: np.ndarray, fmr: float) -> Estimate:
        """The lowest threshold whose FMR is strictly under `fmr`: of N scores, the one of rank ⌈fmr × N⌉."""
        if len(scores) < trials_needed(fmr):
            raise ValueError(f"{len(scores)} impostor scores cannot resolve an FMR of {fmr}")
        highest_first = np.argsort(-scores, kind="stable")
        rank = _threshold_rank(fmr, len(scores))
        threshold = float(scores[highest_first[rank - 1]])
        resampled = self._resampled_thresholds(scores[highest_first], self._subjects[highest_first], fmr)
        return percentile_estimate(threshold, resampled, len(scores))

    def _resampled_thresholds(self, sorted_scores: np.ndarray, sorted_subjects: np.ndarray, fmr: float) -> np.ndarray:
        """The threshold in each resample.

        It walks down from the highest score, counting each by its weight, until every resample has reached its rank.
        """
        ranks_left = np.array([_threshold_rank(fmr, count) for count in self._resampled_counts.tolist()])
        thresholds = np.full(RESAMPLES, np.nan)
        for rows, weights in self._resamples.weights(sorted_subjects):
            ranks_in_block = weights.cumsum(0).astype(int)
            block_counts = ranks_in_block[-1]
            ends_here = (ranks_left > 0) & (block_counts >= ranks_left)
            rows_before_threshold = (ranks_in_block[:, ends_here] < ranks_left[ends_here]).sum(0)
            thresholds[ends_here] = sorted_scores[rows][rows_before_threshold]
            ranks_left = ranks_left - block_counts
            if (ranks_left <= 0).all():
                break
        return thresholds


def _threshold_rank(fmr: float, score_count: int) -> int:
    """⌈fmr × score_count⌉, exactly. In floating point, 0.07 × 100 would round up to 8."""
    return math.ceil(Fraction(str(fmr)) * score_count)
