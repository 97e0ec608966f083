"""The tables in the report's section on one group of morphs."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from raymorph.faces.media import medium_title
from raymorph.metrics.intervals import Estimate
from raymorph.metrics.results import Attack, MorphGroup, Subgroup
from raymorph.metrics.tables import METRIC_TITLES, Cell, Table, TableRow
from raymorph.metrics.vulnerability import BOUND_PREFIX, FigureKey
from raymorph.report.conditions import joint_conditions, system_operating_point
from raymorph.storage.hashing import slug

_BOUND_TITLES = {
    BOUND_PREFIX + metric: METRIC_TITLES[metric] for metric in ("mmpmr", "mmpmr_minmax", "mmpmr_prodavg", "fmmpmr")
}


@dataclass(frozen=True)
class GroupTables:
    """Makes the tables of one group that has scores. A group with no run gets the same tables of its bounds."""

    group: MorphGroup
    fmrs: Sequence[float | None]
    media: Sequence[str]

    def rate_table(self) -> Table:
        """Every metric, for each system, FMR and medium."""
        probe_count = self.group.probes_per_subject
        probes = "1 probe photo" if probe_count == 1 else f"{probe_count} probe photos"
        title = f"{self._rates_title}, with {probes} for each subject"
        return Table(self._file_stem, title, self._rate_head, list(self._rate_rows(self.group.figures, self.fmrs)))

    def subgroup_tables(self) -> Iterator[Table]:
        """For each attribute, the same metrics by that attribute's values, at the first FMR."""
        by_attribute = itertools.groupby(self.group.subgroup_figures, key=lambda subgroup: subgroup.attribute)
        for attribute, subgroups in by_attribute:
            yield Table(
                name=f"{self._file_stem}-by-{slug(attribute)}",
                title=f"{self._rates_title}, by {attribute}",
                head=[attribute, "Pairs", *self._rate_head],
                rows=[row for subgroup in subgroups for row in self._subgroup_rows(subgroup)],
            )

    def map_tables(self) -> Iterator[Table]:
        """The morphing attack potential, for each FMR and medium at which some system recognises its people."""
        for fmr, medium in itertools.product(self.fmrs, self.media):
            system_count = sum(attack.calibration.recognises(fmr, medium) for attack in self.group.attacks)
            if system_count:
                yield self._map_table(fmr, medium, system_count)

    @property
    def _file_stem(self) -> str:
        stem = f"{self.group.run or 'bound'}-{slug(self.group.pair_set)}"
        return stem if self.group.is_unseen else f"{stem}-seen"

    @property
    def _rates_title(self) -> str:
        return "Rates in %" if self.group.run else "Worst-case bounds in %"

    @property
    def _metric_titles(self) -> dict[str, str]:
        return METRIC_TITLES if self.group.run else _BOUND_TITLES

    @property
    def _rate_head(self) -> list[str]:
        return ["System", "At", "Medium", *self._metric_titles.values()]

    def _rate_rows(self, figures: Mapping[FigureKey, Estimate], fmrs: Sequence[float | None]) -> Iterator[TableRow]:
        for attack in self.group.attacks_black_box_first():
            # A threshold that the user gave has the same figures at every FMR.
            distinct_fmrs = fmrs[:1] if attack.calibration.is_threshold_given else fmrs
            for fmr, medium in itertools.product(distinct_fmrs, self.media):
                row: TableRow = [
                    self._system_label(attack, fmr, medium),
                    system_operating_point(attack.calibration, fmr),
                    medium_title(medium),
                ]
                for metric in self._metric_titles:
                    estimate = figures.get(FigureKey(metric, attack.system, fmr, medium))
                    row.append(Cell(estimate) if estimate else None)
                yield row

    def _system_label(self, attack: Attack, fmr: float | None, medium: str) -> str:
        label = f"{attack.system} ({attack.role})" if self.group.run else attack.system
        if not attack.calibration.recognises(fmr, medium):
            label += ", does not recognise its people"
        return label

    def _subgroup_rows(self, subgroup: Subgroup) -> Iterator[TableRow]:
        figures = self.group.subgroup_figures[subgroup]
        pair_count = max(estimate.n for figure, estimate in figures.items() if "mmpmr" in figure.metric)
        for row in self._rate_rows(figures, self.fmrs[:1]):
            yield [subgroup.value, str(pair_count), *row]

    def _map_table(self, fmr: float | None, medium: str, system_count: int) -> Table:
        metric = "map" if self.group.run else BOUND_PREFIX + "map"
        system_counts = range(1, system_count + 1)
        rows: list[TableRow] = []
        for r in range(1, self.group.probes_per_subject + 1):
            figures = [FigureKey(metric, None, fmr, medium, attempts=r, systems=c) for c in system_counts]
            rows.append([str(r), *(Cell(self.group.figures[figure]) for figure in figures)])
        return Table(
            name=f"{self._file_stem}-map-{medium}-{fmr or 'given'}",
            title=f"MAP % at {joint_conditions(self.group, fmr, medium)}",
            head=["r", *(f"c = {c}" for c in system_counts)],
            rows=rows,
            heat=True,
        )
