import numpy as np
import pytest

from raymorph.metrics import intervals
from raymorph.metrics.intervals import Estimate, OutcomeSums, Resamples
from raymorph.metrics.sample import RandomRows


def strangers(count):
    return np.arange(2 * count).reshape(count, 2)


def share(outcomes, subjects, seed):
    return intervals.share(outcomes, subjects, Resamples(subjects, seed))


def test_the_distances_of_a_sums_interval_add_in_squares():
    assert Estimate(0.5, 0.47, 0.55, 9).plus(Estimate(0.1, 0.06, 0.22, 4)) == pytest.approx((0.6, 0.55, 0.73, 9))


def test_with_one_trial_a_subject_the_interval_is_the_binomial_one():
    estimate = share(np.arange(400) < 200, np.arange(400)[:, None], 0)
    assert (estimate.low, estimate.high) == pytest.approx((0.5 - 1.96 * 0.025, 0.5 + 1.96 * 0.025), abs=0.008)


def test_more_morphs_of_the_same_people_do_not_narrow_the_interval():
    outcomes = np.arange(10) < 6
    subjects = strangers(10)
    assert share(outcomes.repeat(50), subjects.repeat(50, axis=0), 0)[:3] == share(outcomes, subjects, 0)[:3]


def test_no_successes_or_all_of_them_still_leave_doubt():
    subjects = strangers(10).repeat(5, axis=0)  # Clopper-Pearson for 0 of 10 ends at 0.3085.
    assert share(np.zeros(50, bool), subjects, 0) == pytest.approx((0, 0, 0.3085, 50), abs=1e-4)
    assert share(np.ones(50, bool), subjects, 0) == pytest.approx((1, 0.6915, 1, 50), abs=1e-4)


def test_trials_in_a_stream_get_the_interval_of_a_plain_resampling(monkeypatch):
    monkeypatch.setattr(intervals, "_TRIALS_PER_BLOCK", 64)
    random = np.random.default_rng(0)
    subjects = 3 * random.integers(40, size=(500, 2))
    outcomes = random.random((500, 3)) < [0.2, 0.7, 1]
    resamples = Resamples(subjects, 5)
    sums = OutcomeSums(resamples)
    for rows in np.array_split(np.arange(500), 7):
        sums.add(outcomes[rows], subjects[rows])
    *estimates, certain = sums.means()
    for estimate, column in zip(estimates, outcomes.T, strict=False):
        resampled = [weights @ column / weights.sum() for weights in resamples.draw_counts[subjects].prod(1, float).T]
        assert estimate == pytest.approx((column.mean(), *np.quantile(resampled, [0.025, 0.975]), 500))
    assert certain == pytest.approx((1, 0.025 ** (1 / 20), 1, 500))


def test_a_sample_keeps_rows_whole_and_favours_no_part_of_the_stream():
    sample = RandomRows(1000, seed=0)
    for rows in np.split(np.arange(10_000), 20):
        sample.add(rows, -rows)
    kept, negated = sample.columns
    assert (len(set(kept)), (kept + negated).any()) == (1000, False)
    assert np.abs(np.bincount(kept // 2500) - 250).max() < 50
