import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raymorph.metrics import intervals
from raymorph.metrics.intervals import Resamples
from raymorph.metrics.thresholds import ImpostorComparisons, fnmr, matches


def strangers(count):
    return np.arange(2 * count).reshape(count, 2)


def threshold(scores, subjects, fmr, seed):
    return ImpostorComparisons(subjects, Resamples(subjects, seed)).threshold(scores, fmr)


@pytest.mark.parametrize(
    ("count", "fmr", "expected"), [(1000, 0.001, 1000), (1001, 0.001, 1000), (2001, 0.001, 1999), (100, 0.07, 94)]
)
def test_the_threshold_is_the_impostor_of_rank_ceil_fn(count, fmr, expected):
    scores = np.random.default_rng(0).permutation(count) + 1.0
    estimate = threshold(scores, strangers(count), fmr, 0)
    assert (estimate.value, estimate.n) == (expected, count)
    assert estimate.low < expected <= estimate.high


@given(st.lists(st.integers(0, 9), min_size=10, max_size=40), st.sampled_from([0.1, 0.25, 0.5]))
def test_the_threshold_is_the_lowest_with_an_fmr_strictly_under_the_target(scores, fmr):
    scores = np.array(scores, float)
    limit = threshold(scores, strangers(len(scores)), fmr, 0).value
    assert matches(scores, limit).mean() < fmr <= matches(scores, limit - 1e-9).mean()


def test_too_few_impostors_give_no_number():
    with pytest.raises(ValueError, match="cannot resolve"):
        threshold(np.arange(999.0), strangers(999), 0.001, 0)


def test_the_thresholds_interval_is_that_of_a_plain_resampling(monkeypatch):
    monkeypatch.setattr(intervals, "_TRIALS_PER_BLOCK", 7)
    random = np.random.default_rng(0)
    subjects = random.integers(30, size=(200, 2))
    scores = random.random(200)
    limits = []
    for draw_counts in Resamples(subjects, 3).draw_counts.T:
        resampled_scores = np.sort(scores.repeat(draw_counts[subjects].prod(1, int)))
        rank = (len(resampled_scores) + 9) // 10
        limits.append(resampled_scores[-rank])
    assert threshold(scores, subjects, 0.1, 3)[1:3] == pytest.approx(np.quantile(limits, [0.025, 0.975]))


def test_fnmr_counts_ties_and_failures_to_acquire():
    people = np.arange(5)
    assert fnmr(np.array([np.nan, 0.5, 0.6, 0.7, 0.8]), people, 0.5, Resamples(people, 0)).value == 0.4
