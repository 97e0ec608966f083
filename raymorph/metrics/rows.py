"""An evaluation's results as the rows of `metrics/`. docs/evaluation.md explains the columns."""

from collections.abc import Iterator, Sequence
from typing import Any

from raymorph.metrics.intervals import Estimate
from raymorph.metrics.results import Attack, MorphGroup, gmap_over_methods, unseen_groups_by_pair_set
from raymorph.metrics.vulnerability import FigureKey

MetricRow = dict[str, Any]


def metric_rows(groups: Sequence[MorphGroup], deployed: bool) -> list[MetricRow]:
    """A row for each figure of each group and subgroup, then for each pair set's G-MAP over its methods."""
    rows: list[MetricRow] = []
    for group in groups:
        rows += _group_rows(group)
    for pair_set_groups in unseen_groups_by_pair_set(groups).values():
        rows += _pair_set_rows(pair_set_groups)
    return [row | {"deployed": deployed} for row in rows]


def _group_rows(group: MorphGroup) -> Iterator[MetricRow]:
    labels: MetricRow = {
        "run": group.run,
        "method": group.method,
        "pair_set": group.pair_set,
        "collection": group.collection,
        "unseen": group.is_unseen,
    }
    yield from _figure_rows(group.figures, group.attacks, labels)
    for subgroup, figures in group.subgroup_figures.items():
        subgroup_labels = labels | {"attribute": subgroup.attribute, "group": subgroup.value}
        yield from _figure_rows(figures, group.attacks, subgroup_labels)


def _pair_set_rows(groups: Sequence[MorphGroup]) -> Iterator[MetricRow]:
    labels = {"pair_set": groups[0].pair_set, "collection": groups[0].collection, "unseen": True}
    attacks = [attack for group in groups for attack in group.attacks]
    return _figure_rows(gmap_over_methods(groups), attacks, labels)


def _figure_rows(
    figures: dict[FigureKey, Estimate], attacks: Sequence[Attack], labels: MetricRow
) -> Iterator[MetricRow]:
    for figure, estimate in figures.items():
        row = labels | figure._asdict() | estimate._asdict()
        involved = _attacks_behind(figure, attacks)
        if involved:
            calibration = involved[0].calibration
            row["white_box"] = any(attack.is_white_box for attack in involved)
            row["selection"] = any(attack.is_used_for_selection for attack in involved)
            row["recognises"] = calibration.recognises(figure.fmr, figure.medium)
            if figure.system and calibration.is_threshold_given:
                # The user's threshold gives the same figure at every FMR, so that is written once, with no FMR.
                if figure.fmr != calibration.first_fmr:
                    continue
                row["fmr"] = None
        yield row


def _attacks_behind(figure: FigureKey, attacks: Sequence[Attack]) -> list[Attack]:
    """The attacks whose scores went into a figure."""
    if figure.metric == "face_found":
        return []
    if figure.system:
        return [attack for attack in attacks if attack.system == figure.system]
    return [attack for attack in attacks if attack.calibration.recognises(figure.fmr, figure.medium)]
