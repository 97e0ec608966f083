"""From a stream of scores to a group's figures and gallery, in memory that does not grow with the morphs."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from raymorph.errors import UserError
from raymorph.metrics.intervals import Estimate, Trials
from raymorph.metrics.results import Attack, Example, Group, Subgroup
from raymorph.metrics.sample import Lowest, Sample
from raymorph.metrics.thresholds import matches
from raymorph.metrics.vulnerability import Figure, Rates, outcomes
from raymorph.stages.evaluate.scoring import Block, Scorer
from raymorph.storage import png
from raymorph.views import MASTER, View, cut
from raymorph.workspace.finished import FinishedRun
from raymorph.workspace.sweeps import sweep_judges
from raymorph.workspace.tables import read_range

EXAMPLES = 3  # in each gallery
SHOWN_SIDE = 160
PLOTTED = 20_000  # morphs in a plot of scores


class ScoreAggregator:
    """The morphs of unseen people, or the others. Plots and galleries go by the first medium, FMR and probe."""

    def __init__(self, scorer: Scorer, finished: FinishedRun | None, unseen: bool) -> None:
        self.scorer, self.bona_fide, self.finished = scorer, scorer.bona_fide, finished
        self.unseen, self.count = unseen, 0
        self.rates = defaultdict[Subgroup | None, Rates](lambda: Rates(scorer.resamples))
        self.detections = Trials(scorer.resamples)
        self.sample, self.weakest = Sample(PLOTTED, scorer.settings.seed), Lowest(EXAMPLES)
        self.systems = [reading.system for reading in next(iter(self.bona_fide.readings.values()), [])]
        knew = finished.run.optimised_against + finished.run.training["systems"] if finished else []
        self.white_box = np.array([system.is_among(knew) for system in self.systems], bool)
        self.limits = np.array([next(iter(one.thresholds.values())).value for one in self.bona_fide.calibrations])
        self.spreads = np.array([one.impostors.std() or 1 for one in self.bona_fide.calibrations])
        self.recognising = np.array(
            [
                calibration.recognises(next(iter(calibration.thresholds)), scorer.settings.media[0])
                for calibration in self.bona_fide.calibrations
            ],
            bool,
        )
        black_box = self.recognising & ~self.white_box
        self.gallery_judges = black_box if black_box.any() else self.recognising

    def add(self, block: Block, members: np.ndarray) -> None:
        if not members.any():
            return
        subjects, scored = self.bona_fide.subjects[block.pairs], members & block.probed
        self.count += int(members.sum())
        self.detections.add(block.face_found[members & block.looked_at, None], subjects[members & block.looked_at])
        if scored.any():
            found = dict(self._outcomes(block))
            self.rates[None].add(found, subjects, scored)
            for name, values in self.bona_fide.attributes.items():
                a, b = values[block.pairs].T
                groups = np.where((a == "") | (b == ""), "(not given)", np.where(a == b, a, "(mixed)"))
                for group in np.unique(groups[scored]).tolist():
                    self.rates[name, group].add(found, subjects, scored & (groups == group))

        blank = np.full((len(members), len(self.systems), 2, 1), np.nan)
        morph, bound = (next(iter(own.values()), blank)[..., 0].min(2) for own in (block.morphs, block.bounds))
        columns = block.where, block.pairs, block.probed, morph, bound
        self.sample.add(*(column[members] for column in columns))
        shown = scored & (block.where[:, 1] >= 0)
        self.weakest.offer(self._margins(morph[shown]), *(column[shown] for column in columns))

    def _outcomes(self, block: Block) -> Iterator[tuple[Figure, np.ndarray]]:
        probes, calibrations = np.full(block.pairs.shape, self.scorer.probes.shape[1]), self.bona_fide.calibrations
        for fmr in calibrations[0].thresholds:
            limits = {one.system: one.thresholds[fmr].value for one in calibrations}
            for medium, bounds in block.bounds.items():
                left_out = {
                    calibration.system for calibration in calibrations if not calibration.recognises(fmr, medium)
                }
                if block.morphs:
                    for name, outcome in outcomes(block.morphs[medium], probes, limits, left_out).items():
                        yield name._replace(fmr=fmr, medium=medium), outcome
                for name, outcome in outcomes(bounds, probes, limits, left_out).items():
                    if name.metric not in ("ftar", "gmap"):
                        yield name._replace(fmr=fmr, medium=medium).bound(), outcome

    def _margins(self, scores: np.ndarray) -> np.ndarray:
        """How far above the thresholds of the galleries' judges morphs are, in spreads of impostor scores."""
        margins = ((scores - self.limits) / self.spreads)[:, self.gallery_judges].sum(1)
        return np.where(np.isnan(margins), -np.inf, margins)

    def group(self) -> Group:
        run, pair_set = self.finished.run if self.finished else None, self.scorer.pair_set
        figures, (_, _, probed, morph, bound) = self._figures(None), self.sample.columns
        judges = sweep_judges(self.scorer.workspace.root, run.training) if run else []
        attacks = [
            Attack(
                calibration=self.bona_fide.calibrations[column],
                white_box=bool(self.white_box[column]),
                chose_pairs=system.is_among(pair_set.chosen_by),
                judged_sweep=system.is_among(judges),
                scores=morph[probed, column],
                bound_scores=bound[probed, column],
            )
            for column, system in enumerate(self.systems)
            if figures
        ]
        if run and not self.detections.count:
            raise UserError(f'--detect-every leaves no morph of "{pair_set.name}" to look at; lower it')
        return Group(
            run=run.name if run else None,
            method=run.method if run else None,
            pair_set=pair_set.name,
            collection=pair_set.collection,
            unseen=self.unseen,
            count=self.count,
            failures=self.finished.failures if self.finished else 0,
            unscored=self.count - self.rates[None].trials.count,
            probes=self.scorer.probes.shape[1],
            attacks=attacks,
            figures=({Figure("face_found"): self.detections.shares()[0]} if run else {}) | figures,
            subgroups={key: self._figures(key) for key in sorted(filter(None, self.rates))},
            gmaps=self.rates[None].gmaps(),
            galleries=self._galleries() if run else {},
            settings=run.described() if run else {},
        )

    def _figures(self, subgroup: Subgroup | None) -> dict[Figure, Estimate]:
        found = self.rates[subgroup].figures()
        own = self.bona_fide.figures.get(subgroup, {}) if found else {}
        for name, fnmr in own.items():
            if name.metric == "fnmr" and (mmpmr := found.get(name._replace(metric="mmpmr_minmax"))):
                found[name._replace(metric="rmmr")] = mmpmr.plus(fnmr)
        return own | found

    def _galleries(self) -> dict[str, list[Example]]:
        where, _, probed, morph, _ = self.sample.columns
        stored = where[:, 1] >= 0
        rows = np.flatnonzero(probed & stored)
        if not (rows.size and self.gallery_judges.any()):
            return {"A random sample": [self._example(self.sample, row) for row in np.flatnonzero(stored)[:EXAMPLES]]}
        typical = rows[self._margins(morph[rows]).argsort()][max(0, (len(rows) - EXAMPLES) // 2) :][:EXAMPLES]
        return {
            "Typical": [self._example(self.sample, row) for row in typical],
            "Weakest": [self._example(self.weakest, row) for row in range(len(self.weakest.keys))],
        }

    def _example(self, kept: Lowest, row: int) -> Example:
        assert self.finished
        (shard, place), pair, probed, scores, _ = (column[row] for column in kept.columns)
        workspace, run, (a, b) = self.scorer.workspace, self.finished.run, (self.bona_fide.faces[i] for i in pair)
        stored = read_range(workspace.part("morphs", self.finished.shards[shard].name), ["image"], place, place + 1)
        (morph,) = cut(png.decode([stored[0][0].as_py()]), MASTER, MASTER, min(run.size, SHOWN_SIDE))
        left, right = cut(png.decode(workspace.images([a, b])), MASTER, View(*run.view), SHOWN_SIDE)
        images = png.preview(left), png.preview(morph, png.MORPH_NOTICE), png.preview(right)
        accepting = np.flatnonzero(matches(scores, self.limits) & self.recognising)
        accepted_by = [self.systems[column].name for column in accepting]
        return Example((a.subject, b.subject), images, accepted_by if probed and self.recognising.any() else None)
