"""95 % intervals from resampling subjects. Morphs or comparisons that share a person are not independent."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

RESAMPLES = 1000
TAIL = 0.025


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    n: int


def resampled_weights(subjects: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """How often each trial counts in each resample: the product of how often its people were drawn.

    `subjects` is (trials, people in a trial). Resamples that hold no trial are left out.
    """
    people, numbered = np.unique(subjects, return_inverse=True)
    columns, random = np.ascontiguousarray(numbered.reshape(subjects.shape).T), np.random.default_rng(seed)
    for _ in range(RESAMPLES):
        drawn = np.bincount(random.integers(len(people), size=len(people)), minlength=len(people))
        weights = drawn[columns].prod(0)
        if weights.any():
            yield weights


def interval(value: float, resampled: list[float], n: int) -> Estimate:
    low, high = np.quantile(resampled, [TAIL, 1 - TAIL])
    return Estimate(value, min(float(low), value), max(float(high), value), n)


def share(outcomes: np.ndarray, subjects: np.ndarray, seed: int) -> Estimate:
    """The share of trials that succeed."""
    groups, members = np.unique(subjects, axis=0, return_inverse=True)  # Trials of the same people count together.
    successes, trials = np.bincount(members, outcomes), np.bincount(members)
    value = float(outcomes.mean())
    if value in (0, 1):
        # Resampling would claim certainty. This is the exact binomial limit for as many trials as can share nobody.
        limit = TAIL ** (1 / min(len(groups), len(np.unique(groups)) // subjects.shape[1]))
        return Estimate(value, limit * value, 1 - limit * (1 - value), len(outcomes))
    resampled = [(weights @ successes) / (weights @ trials) for weights in resampled_weights(groups, seed)]
    return interval(value, resampled, len(outcomes))
