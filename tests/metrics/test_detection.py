import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raymorph.metrics.detection import APCERS, DetCurve, ScoredImages, d_eer_ratio
from raymorph.metrics.intervals import NOBODY, Resamples
from tests.example import BONA_FIDE, MORPHS

ANY_SCORES = st.lists(st.integers(0, 12), min_size=1, max_size=30)


def curve(bona_fide, morphs):
    people = np.arange(len(bona_fide) + len(morphs))
    subjects = np.stack([people, np.full_like(people, NOBODY)], axis=1)
    bona_fide_subjects, morph_subjects = np.split(subjects, [len(bona_fide)])
    bona_fide_side = ScoredImages(np.array(bona_fide, float), bona_fide_subjects)
    morph_side = ScoredImages(np.array(morphs, float), morph_subjects)
    return DetCurve(bona_fide_side, morph_side), Resamples(people, 0)


def figures(bona_fide, morphs, resample_count=2):
    det_curve, resamples = curve(bona_fide, morphs)
    resamples.draw_counts = np.hstack(
        [np.ones_like(resamples.draw_counts[:, :1]), resamples.draw_counts[:, :resample_count]]
    )
    return det_curve.figures(resamples)[0]


def test_the_worked_example():
    estimates = figures(BONA_FIDE, MORPHS)
    assert (estimates["d_eer"].value, estimates["bpcer_at_apcer_10"].value) == (0.2, 0.4)
    assert curve(BONA_FIDE, MORPHS)[0].balanced_threshold() == 0.55


@given(ANY_SCORES, ANY_SCORES)
def test_an_operating_point_is_the_best_that_stays_within_its_target(bona_fide, morphs):
    estimates = figures(bona_fide, morphs)
    points = [(np.mean(np.array(morphs) < t), np.mean(np.array(bona_fide) >= t)) for t in range(14)]
    for name, target in APCERS.items():
        assert estimates[name].value == pytest.approx(min(bpcer for apcer, bpcer in points if apcer <= target))
    assert max(map(min, points)) - 1e-12 <= estimates["d_eer"].value <= min(map(max, points)) + 1e-12


@given(ANY_SCORES, ANY_SCORES)
def test_swapping_the_labels_mirrors_the_d_eer(bona_fide, morphs):
    assert figures(bona_fide, morphs)["d_eer"].value == pytest.approx(1 - figures(morphs, bona_fide)["d_eer"].value)
    assert figures(morphs, morphs)["d_eer"].value == pytest.approx(0.5)


def test_a_perfect_detector_still_leaves_doubt():
    assert figures([0] * 10, [1] * 50)["d_eer"] == pytest.approx((0, 0, 0.3085, 50), abs=1e-4)


def test_the_interval_has_the_width_that_theory_gives():
    scores = np.random.default_rng(0).standard_normal((2, 400))
    value, low, high, _ = figures(scores[0], scores[1] + 2, resample_count=1000)["d_eer"]
    assert value == pytest.approx(0.159, abs=0.025)
    assert high - low == pytest.approx(2 * 1.96 * (0.159 * 0.841 / 800) ** 0.5, rel=0.3)


def test_many_morphs_of_few_people_resolve_no_fine_operating_point():
    pairs = np.array([(a, b) for a in range(20) for b in range(a)] * 10)
    assert [ScoredImages(np.zeros(len(pairs)), pairs).resolves(apcer) for apcer in APCERS.values()] == [
        True,
        True,
        False,
    ]


def test_a_ratio_pairs_the_resamples_and_needs_a_denominator():
    det_curve, resamples = curve(np.arange(100), np.arange(100) + 40)
    estimates, resampled = det_curve.figures(resamples)
    eer = estimates["d_eer"], resampled
    assert d_eer_ratio(eer, eer)[:3] == (1, 1, 1)
    assert d_eer_ratio(eer, (eer[0]._replace(low=0), resampled)) is None
