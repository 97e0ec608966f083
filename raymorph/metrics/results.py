"""What an evaluation finds: the input of both `metrics/` and the report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raymorph.metrics.genuine import recognises
from raymorph.metrics.intervals import Estimate
from raymorph.metrics.vulnerability import Figure, mean_gmap

Subgroup = tuple[str, str]
"""An attribute and one of its values."""


@dataclass(frozen=True)
class Calibration:
    """One FR system on one collection's bona fide photos. All scores are similarities."""

    system: str
    is_distance: bool
    """The system's own scores are the negatives of these."""
    is_given: bool
    """The user's threshold holds at every FMR."""
    thresholds: dict[float | None, Estimate]
    """By FMR. That is None if every system's threshold is given."""
    genuine: dict[str, np.ndarray]
    """By the medium of the source photo."""
    impostors: np.ndarray
    fnmrs: dict[tuple[float | None, str], Estimate]
    """Over the whole collection, by FMR and medium."""

    def recognises(self, fmr: float | None, medium: str) -> bool:
        """Whether the system accepts enough of its own people to give headline figures at this FMR and medium."""
        return recognises(self.fnmrs[fmr, medium])

    def own_threshold(self, fmr: float | None) -> Estimate:
        value, low, high, n = self.thresholds[fmr]
        return Estimate(-value, -high, -low, n) if self.is_distance else self.thresholds[fmr]


@dataclass(frozen=True)
class Attack:
    """One FR system on one group of morphs."""

    calibration: Calibration
    white_box: bool
    chose_pairs: bool
    judged_sweep: bool
    """It judged a sweep that chose the γ of the morphs' model."""
    scores: np.ndarray
    """For a sample of the morphs, the score against the subject that each resembles less."""
    bound_scores: np.ndarray

    @property
    def system(self) -> str:
        return self.calibration.system

    @property
    def selection(self) -> bool:
        """Whether the system's scores were used to choose something that shaped the morphs."""
        return self.chose_pairs or self.judged_sweep

    @property
    def role(self) -> str:
        """The system's part in making the morphs, in words."""
        roles = ["white box" if self.white_box else "black box"]
        if self.chose_pairs:
            roles.append("chose the pairs")
        if self.judged_sweep:
            roles.append("judged the sweep")
        return ", ".join(roles)


@dataclass(frozen=True)
class Example:
    subjects: tuple[str, str]
    images: tuple[bytes, bytes, bytes]
    """JPEG files of source, morph and source, in the same view."""
    accepted_by: list[str] | None
    """Of the systems that recognise their people. None if no such system scored it."""


@dataclass(frozen=True)
class Group:
    """The morphs of one run and one pair set; those of people the model trained on form a group of their own.

    With no run it has the worst-case bounds alone.
    """

    run: str | None
    method: str | None
    pair_set: str
    collection: str
    unseen: bool
    count: int
    failures: int
    """Of the whole pair set."""
    unscored: int
    """Morphs for which a subject has no probe."""
    probes: int
    """For each subject."""
    attacks: list[Attack]
    figures: dict[Figure, Estimate]
    subgroups: dict[Subgroup, dict[Figure, Estimate]]
    gmaps: dict[Figure, np.ndarray]
    """In each resample of the pair set's people."""
    galleries: dict[str, list[Example]]
    settings: dict[str, object]


def by_pair_set(groups: Sequence[Group]) -> dict[str, list[Group]]:
    """The scored morphs of unseen people."""
    found = defaultdict(list)
    for group in groups:
        if group.unseen and group.attacks:
            found[group.pair_set].append(group)
    return dict(sorted(found.items()))


def gmap_of_all(groups: Sequence[Group]) -> dict[Figure, Estimate]:
    """Over the methods that morphed one pair set, if there are several."""
    methods = defaultdict(list)
    for group in groups:
        methods[group.method].append(group)
    return {
        name: mean_gmap([[(run.figures[name], run.gmaps[name]) for run in runs] for runs in methods.values()])
        for name in (groups[0].gmaps if len(methods) > 1 else ())
    }


def metric_rows(groups: Sequence[Group], deployed: bool) -> Iterator[dict[str, Any]]:
    for group in groups:
        shared = {name: getattr(group, name) for name in ("run", "method", "pair_set", "collection", "unseen")}
        for (attribute, value), figures in ({(None, None): group.figures} | group.subgroups).items():
            where = {"deployed": deployed, "attribute": attribute, "group": value}
            yield from (shared | where | row for row in _rows(figures, group.attacks))
    for name, own in by_pair_set(groups).items():
        shared = {"pair_set": name, "collection": own[0].collection, "unseen": True, "deployed": deployed}
        yield from (shared | row for row in _rows(gmap_of_all(own), [one for group in own for one in group.attacks]))


def _rows(figures: dict[Figure, Estimate], attacks: Sequence[Attack]) -> Iterator[dict[str, Any]]:
    for name, estimate in figures.items():
        row = name._asdict() | estimate._asdict()
        if involved := _involved(name, attacks):
            calibration = involved[0].calibration
            row["white_box"] = any(attack.white_box for attack in involved)
            row["selection"] = any(attack.selection for attack in involved)
            row["recognises"] = calibration.recognises(name.fmr, name.medium)
            if name.system and calibration.is_given:
                if name.fmr != next(iter(calibration.thresholds)):
                    continue
                row["fmr"] = None
        yield row


def _involved(name: Figure, attacks: Sequence[Attack]) -> list[Attack]:
    """The attacks whose scores went into a figure."""
    if name.metric == "face_found":
        return []
    if name.system:
        return [attack for attack in attacks if attack.system == name.system]
    return [attack for attack in attacks if attack.calibration.recognises(name.fmr, name.medium)]
