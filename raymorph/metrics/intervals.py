"""95 % confidence intervals, from a bootstrap over subjects.

A trial is one morph or one comparison of two photos. Trials that share a person are not independent, so it is the
people who are drawn again. Each trial then counts by how often its people were drawn.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

RESAMPLES = 1000
TAIL = 0.025
"""The probability that an interval leaves out at each end."""
NOBODY = -1
"""The subject number that fills the row of a trial with fewer people than the others."""
_TRIALS_PER_BLOCK = 1024


class Estimate(NamedTuple):
    """A value, the two ends of its 95 % interval, and the number of trials behind it."""

    value: float
    low: float
    high: float
    n: int

    def plus(self, other: Estimate) -> Estimate:
        """The sum of two independent estimates. Their distances to each end of the interval add in squares."""
        value = self.value + other.value
        below = math.hypot(self.low - self.value, other.low - other.value)
        above = math.hypot(self.high - self.value, other.high - other.value)
        return Estimate(value, value - below, value + above, self.n)


class Resamples:
    """Seeded draws, with replacement, of a set of people.

    Figures that were computed on the same `Resamples` can be combined resample by resample.
    """

    def __init__(self, subjects: np.ndarray, seed: int) -> None:
        """`subjects` holds the people's numbers, which start at 0. It may have any shape, and repeats."""
        people = np.unique(subjects[subjects != NOBODY])
        random = np.random.default_rng(seed)
        counts = np.empty((RESAMPLES, len(people)), np.uint8)
        for resample in range(RESAMPLES):
            draws = random.integers(len(people), size=len(people))
            counts[resample] = np.bincount(draws, minlength=len(people))

        self.draw_counts = np.ones((people.max() + 2, RESAMPLES), np.uint8)
        """How often each person was drawn: (subject numbers, resamples). The last row is NOBODY's, and is all ones."""
        self.draw_counts[people] = counts.T

    def weights(self, subjects: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yields, block by block, the rows of some trials and their weights (trials, resamples).

        `subjects` is (trials, people in a trial). A trial's weight is the product of its people's draw counts.
        """
        for start in range(0, len(subjects), _TRIALS_PER_BLOCK):
            rows = slice(start, start + _TRIALS_PER_BLOCK)
            first_column, *other_columns = subjects[rows].T
            weights = self.draw_counts[first_column].astype(np.float32)
            for column in other_columns:
                weights *= self.draw_counts[column]
            yield rows, weights


def percentile_estimate(value: float, resampled: np.ndarray, trial_count: int) -> Estimate:
    """A value with the interval that holds the middle 95 % of its resampled values, and the value itself.

    NaN in `resampled` stands for a resample that held no trial, and is ignored.
    """
    low, high = np.quantile(resampled[~np.isnan(resampled)], [TAIL, 1 - TAIL])
    return Estimate(value, min(float(low), value), max(float(high), value), trial_count)


def rate_estimate(value: float, resampled: np.ndarray, trial_count: int, independent_count: int) -> Estimate:
    """A rate with its interval.

    At a rate of 0 or 1 every resample agrees, which would claim certainty. There the interval is the exact binomial
    (Clopper-Pearson) one for `independent_count` trials.
    """
    if value not in (0, 1):
        return percentile_estimate(value, resampled, trial_count)
    limit = TAIL ** (1 / independent_count)
    return Estimate(value, limit * value, 1 - limit * (1 - value), trial_count)


class OutcomeSums:
    """Running sums over a stream of trials, from which the mean of each outcome and its interval follow.

    Every trial has the same list of outcomes, each from 0 to 1. Memory does not grow with the trials.
    """

    def __init__(self, resamples: Resamples) -> None:
        self.trial_count = 0
        self._resamples = resamples
        self._totals: np.ndarray = np.zeros(())
        # (1 + outcomes, resamples). The first row is the weighted number of trials.
        self._resampled_totals: np.ndarray = np.zeros(())
        self._is_subject_present = np.zeros(len(resamples.draw_counts), bool)
        self._people_per_trial = 1
        self._subject_sets: set[tuple[int, ...]] = set()

    def add(self, outcomes: np.ndarray, subjects: np.ndarray) -> None:
        """Adds trials. `outcomes` is (trials, outcomes), and `subjects` is (trials, people in a trial)."""
        if not len(outcomes):
            return
        self.trial_count += len(outcomes)
        self._totals = self._totals + outcomes.sum(0, np.float64)
        self._note_subjects(subjects)
        summands = np.vstack([np.ones(len(outcomes)), outcomes.T], dtype=np.float32)
        for rows, weights in self._resamples.weights(subjects):
            block_totals = summands[:, rows] @ weights
            self._resampled_totals = self._resampled_totals + block_totals.astype(np.float64)

    def resampled_means(self) -> np.ndarray:
        """The mean of each outcome in each resample: (outcomes, resamples). It is NaN in a resample with no trial."""
        trial_counts = self._resampled_totals[0]
        return self._resampled_totals[1:] / np.where(trial_counts > 0, trial_counts, np.nan)

    def means(self) -> list[Estimate]:
        """The mean of each outcome, with its interval."""
        values = (self._totals / self.trial_count).tolist()
        independent_count = self._independent_count()
        return [
            rate_estimate(value, resampled, self.trial_count, independent_count)
            for value, resampled in zip(values, self.resampled_means(), strict=True)
        ]

    def _note_subjects(self, subjects: np.ndarray) -> None:
        """Keeps what `_independent_count` needs to know of these trials' people."""
        self._is_subject_present[subjects] = True
        fewest_people = int((subjects != NOBODY).sum(1).min())
        self._people_per_trial = max(self._people_per_trial, fewest_people)
        # Once there are as many sets as people, the people are the tighter limit and more sets would change nothing.
        if len(self._subject_sets) < len(self._is_subject_present):
            self._subject_sets.update(map(tuple, np.sort(subjects).tolist()))

    def _independent_count(self) -> int:
        """An upper limit on the number of trials that have no person in common."""
        people_count = int(self._is_subject_present[:-1].sum())  # The last entry is NOBODY's.
        return max(1, min(len(self._subject_sets), people_count // self._people_per_trial))


def share(outcomes: np.ndarray, subjects: np.ndarray, resamples: Resamples) -> Estimate:
    """The share of trials whose outcome is true, with its interval. `subjects` is (trials, people in a trial)."""
    sums = OutcomeSums(resamples)
    sums.add(outcomes[:, None], subjects)
    (mean,) = sums.means()
    return mean
