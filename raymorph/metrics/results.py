"""The results of an evaluation, from which both `metrics/` and the report are written."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raymorph.metrics.genuine import recognises
from raymorph.metrics.intervals import Estimate
from raymorph.metrics.vulnerability import FigureKey, Gmap, mean_gmap


class Subgroup(NamedTuple):
    """The people who have one value of an attribute, such as the gender "female"."""

    attribute: str
    value: str


@dataclass(frozen=True)
class Calibration:
    """One FR system's thresholds and error rates on one collection's bona fide photos.

    All scores and thresholds here are similarities.
    """

    system: str
    is_distance: bool
    """Whether the system itself gives distances, which are the negatives of the similarities here."""
    is_threshold_given: bool
    """Whether the user gave the threshold. That one then stands at every FMR."""
    thresholds: dict[float | None, Estimate]
    """The threshold at each FMR. The only FMR is None if the user gave every system's threshold."""
    genuine_scores: dict[str, np.ndarray]
    """The scores of photos of the same person, by the medium of the source photo."""
    impostor_scores: np.ndarray
    fnmrs: dict[tuple[float | None, str], Estimate]
    """The FNMR over the whole collection, by FMR and medium."""

    @property
    def sign(self) -> int:
        """The factor that turns a similarity into the system's own unit."""
        return -1 if self.is_distance else 1

    @property
    def first_fmr(self) -> float | None:
        """The FMR of the headline figures, the plots and the galleries."""
        return next(iter(self.thresholds))

    @property
    def first_threshold(self) -> float:
        """The threshold at the first FMR."""
        return self.thresholds[self.first_fmr].value

    def recognises(self, fmr: float | None, medium: str) -> bool:
        """Whether the system accepts enough of its own people to give headline figures at this FMR and medium."""
        return recognises(self.fnmrs[fmr, medium])

    def native_threshold(self, fmr: float | None) -> Estimate:
        """The threshold in the system's own unit, which may be a distance."""
        threshold = self.thresholds[fmr]
        if self.is_distance:
            return Estimate(-threshold.value, -threshold.high, -threshold.low, threshold.n)
        return threshold


@dataclass(frozen=True)
class Attack:
    """One group of morphs against one FR system."""

    calibration: Calibration
    is_white_box: bool
    """Whether the system took part in training the model or in optimising the morphs."""
    chose_pairs: bool
    """Whether the system's scores decided who was morphed with whom."""
    judged_sweep: bool
    """Whether the system judged a sweep that chose the γ of the morphs' model."""
    morph_scores: np.ndarray
    """For a sample of the morphs, the score against the subject that each resembles less."""
    bound_scores: np.ndarray
    """The same scores for those pairs' worst-case embeddings."""

    @property
    def system(self) -> str:
        return self.calibration.system

    @property
    def is_used_for_selection(self) -> bool:
        """Whether the system's scores were used to choose something that shaped the morphs."""
        return self.chose_pairs or self.judged_sweep

    @property
    def role(self) -> str:
        """The system's part in making the morphs, in words."""
        roles = ["white box" if self.is_white_box else "black box"]
        if self.chose_pairs:
            roles.append("chose the pairs")
        if self.judged_sweep:
            roles.append("judged the sweep")
        return ", ".join(roles)


@dataclass(frozen=True)
class GalleryItem:
    """A morph and its two source photos, as JPEG files in the same view."""

    subjects: tuple[str, str]
    first_source: bytes
    morph: bytes
    second_source: bytes
    accepted_by: list[str] | None
    """The systems that accept the morph, among those that recognise their people. None if no such system scored it."""


@dataclass(frozen=True)
class MorphGroup:
    """The results of one run on one pair set, for either unseen people or those whom the model trained on.

    A pair set with no finished run gets a group with no `run`, which has the worst-case bounds alone.
    """

    run: str | None
    method: str | None
    pair_set: str
    collection: str
    is_unseen: bool
    """Whether the model trained on neither subject of these morphs."""
    count: int
    """The number of morphs, or of pairs if there is no run."""
    scored_count: int
    """How many of those have scores. The others have a subject with no probe."""
    failure_count: int
    """The pairs of the whole pair set that have no stored morph."""
    probes_per_subject: int
    attacks: list[Attack]
    """One for each system, or none if no morph was scored."""
    figures: dict[FigureKey, Estimate]
    subgroup_figures: dict[Subgroup, dict[FigureKey, Estimate]]
    resampled_gmaps: dict[FigureKey, np.ndarray]
    """The G-MAP over all systems, in each resample of the pair set's people."""
    galleries: dict[str, list[GalleryItem]]
    """The example morphs, by the gallery's title."""
    settings: dict[str, object]
    """The settings of the run."""

    @property
    def face_found(self) -> Estimate:
        """The share of morphs in which a face is detected. Only a group with a run has it."""
        return self.figures[FigureKey("face_found")]

    def attacks_black_box_first(self) -> list[Attack]:
        """The attacks in the order in which they are shown."""
        return sorted(self.attacks, key=lambda attack: attack.is_white_box)


def unseen_groups_by_pair_set(groups: Sequence[MorphGroup]) -> dict[str, list[MorphGroup]]:
    """The groups that can be compared with each other: those of unseen people that have scores."""
    by_pair_set = defaultdict(list)
    for group in groups:
        if group.is_unseen and group.attacks:
            by_pair_set[group.pair_set].append(group)
    return dict(sorted(by_pair_set.items()))


def gmap_over_methods(groups: Sequence[MorphGroup]) -> dict[FigureKey, Estimate]:
    """The mean G-MAP of the methods that morphed one pair set, for each FMR and medium. One method alone has none."""
    groups_by_method = defaultdict(list)
    for group in groups:
        groups_by_method[group.method].append(group)
    if len(groups_by_method) < 2:
        return {}

    means = {}
    for figure in groups[0].resampled_gmaps:
        runs_by_method = []
        for runs in groups_by_method.values():
            runs_by_method.append([Gmap(run.figures[figure], run.resampled_gmaps[figure]) for run in runs])
        means[figure] = mean_gmap(runs_by_method)
    return means
