import numpy as np
import pytest

from raymorph.metrics.genuine import recognises, why_withheld
from raymorph.metrics.intervals import Resamples
from raymorph.metrics.thresholds import fnmr


def rejecting(rejected, comparisons):
    subjects = np.arange(comparisons)
    return fnmr(np.where(subjects < rejected, 0.1, 0.9), subjects, 0.5, Resamples(subjects, 0))


@pytest.mark.parametrize(
    ("rejected", "comparisons", "expected"),
    [(5, 100, True), (20, 100, True), (21, 100, False), (38, 100, False), (0, 1, True), (1, 1, False), (1, 3, False)],
)
def test_a_system_may_reject_a_fifth_of_its_genuine_comparisons(rejected, comparisons, expected):
    assert recognises(rejecting(rejected, comparisons)) == expected


def test_more_photos_are_advised_only_where_the_rate_may_be_chance():
    assert "rejects 1 of 3 genuine comparisons" in why_withheld("A", rejecting(1, 3), False)
    assert "add photos" in why_withheld("A", rejecting(1, 3), False)
    assert "add photos" not in why_withheld("A", rejecting(38, 100), False)
