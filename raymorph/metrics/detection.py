"""Error rates of morph detectors. A higher score means morph, and an image is flagged from the threshold up."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from raymorph.metrics.intervals import NOBODY, Estimate, Resamples, interval, rate
from raymorph.metrics.thresholds import trials_needed

APCERS = {"bpcer_at_apcer_10": 0.1, "bpcer_at_apcer_5": 0.05, "bpcer_at_apcer_1": 0.01}


@dataclass(frozen=True)
class Scored:
    scores: np.ndarray
    subjects: np.ndarray
    """(N, 2). A bona fide image's second is NOBODY."""

    def people(self) -> int:
        return len(np.unique(self.subjects[self.subjects != NOBODY]))

    def resolves(self, apcer: float) -> bool:
        """Morphs of the same people fail together, so there must be enough people as well as enough morphs."""
        return min(len(np.unique(np.sort(self.subjects), axis=0)), self.people()) >= trials_needed(apcer)


class Curve:
    """One detector on some bona fide images and morphs, at every threshold that makes a difference."""

    def __init__(self, bona_fide: Scored, morphs: Scored) -> None:
        self.sides = bona_fide, morphs
        self.thresholds = np.unique(np.concatenate([bona_fide.scores, morphs.scores, [np.inf]]))
        self.places = [np.searchsorted(self.thresholds, side.scores) + 1 for side in self.sides]
        self.errors = self._errors([np.ones(len(side.scores)) for side in self.sides])

    def _errors(self, weights: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The morphs passed and the bona fide images flagged, at each threshold."""
        kept, passed = (
            np.bincount(places, own, len(self.thresholds)).cumsum()
            for places, own in zip(self.places, weights, strict=True)
        )
        return passed, kept[-1] - kept

    def resolves(self, apcer: float) -> bool:
        """Whether there are enough morphs and people to measure the BPCER at this APCER."""
        return self.sides[1].resolves(apcer)

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """APCER and BPCER."""
        passed, flagged = self.errors
        return passed / passed[-1], flagged / flagged[0]

    def balanced_threshold(self) -> float:
        """Of those that there are, the one whose larger error is least."""
        return float(self.thresholds[np.maximum(*self.points()).argmin()])

    def figures(self, resamples: Resamples) -> tuple[dict[str, Estimate], np.ndarray]:
        """The D-EER and the operating points, and the D-EER in each resample."""
        resampled = np.array(
            [
                _figures(*self._errors([drawn[side.subjects].prod(1, np.float64) for side in self.sides]))
                for drawn in resamples.drawn.T
            ]
        )
        bona_fide, morphs = self.sides
        independent = max(1, min(bona_fide.people(), morphs.people(), len(morphs.scores)))
        found = zip(("d_eer", *APCERS), _figures(*self.errors), resampled.T, strict=True)
        return {name: rate(value, own, len(morphs.scores), independent) for name, value, own in found}, resampled[:, 0]


def _figures(passed: np.ndarray, flagged: np.ndarray) -> list[float]:
    morphs, bona_fide = int(passed[-1]), int(flagged[0])
    if not (morphs and bona_fide):
        return [np.nan] * (1 + len(APCERS))
    # The two rates cross between two thresholds. A detector that cannot tell the labels apart gets exactly a half.
    gap = passed * bona_fide - flagged * morphs
    after = int(np.searchsorted(gap, 0))
    share = gap[after] / (gap[after] - gap[after - 1])
    equal = (passed[after] - share * (passed[after] - passed[after - 1])) / morphs
    allowed = [int(Fraction(str(apcer)) * morphs) for apcer in APCERS.values()]
    return [float(equal), *(flagged[np.searchsorted(passed, allowed, "right") - 1] / bona_fide).tolist()]


def ratio(top: tuple[Estimate, np.ndarray], bottom: tuple[Estimate, np.ndarray]) -> Estimate | None:
    """Of two D-EERs on the same images, each with its resamples. None if the lower one may well be 0."""
    if bottom[0].low == 0:
        return None
    return interval(top[0].value / bottom[0].value, top[1] / bottom[1].clip(1e-9), top[0].n)
