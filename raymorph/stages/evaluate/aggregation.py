"""Turning a stream of scores into a group's figures, in memory that does not grow with the morphs."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from raymorph.errors import UserError
from raymorph.metrics.intervals import Estimate, OutcomeSums
from raymorph.metrics.results import Attack, MorphGroup, Subgroup
from raymorph.metrics.vulnerability import FigureKey, VulnerabilityRates, outcomes
from raymorph.stages.evaluate.galleries import MorphSampler
from raymorph.stages.evaluate.scoring import ScoreBlock, Scorer
from raymorph.workspace.finished import FinishedRun
from raymorph.workspace.sweeps import sweep_judges

_METRICS_WITHOUT_BOUND = ("ftar", "gmap")


class ScoreAggregator:
    """Builds one `MorphGroup` from blocks of scores. With no finished run, it gathers the worst-case bounds alone."""

    def __init__(self, scorer: Scorer, finished: FinishedRun | None, is_unseen: bool) -> None:
        self.count = 0
        """The number of pairs added so far."""
        self._scorer = scorer
        self._bona_fide = scorer.bona_fide
        self._finished = finished
        self._is_unseen = is_unseen

        self._rates = VulnerabilityRates(scorer.resamples)
        self._subgroup_rates: dict[Subgroup, VulnerabilityRates] = defaultdict(
            lambda: VulnerabilityRates(scorer.resamples)
        )
        self._face_detections = OutcomeSums(scorer.resamples)

        white_box_records = finished.run.optimised_against + finished.run.training["systems"] if finished else []
        self._is_white_box = np.array([system.is_among(white_box_records) for system in self._bona_fide.systems], bool)
        self._sampler = MorphSampler(scorer, self._is_white_box)

    def add(self, block: ScoreBlock, is_member: np.ndarray) -> None:
        """Adds those of the block's pairs that belong to this group."""
        if not is_member.any():
            return
        self.count += int(is_member.sum())
        subjects = self._bona_fide.subjects[block.pairs]
        is_sampled = is_member & block.is_in_detection_sample
        self._face_detections.add(block.is_face_found[is_sampled, None], subjects[is_sampled])
        is_scored = is_member & block.has_probes
        if is_scored.any():
            self._add_to_rates(block, subjects, is_scored)
        self._sampler.add(block, is_member)

    def result(self) -> MorphGroup:
        """The results of all the pairs that were added."""
        finished = self._finished
        run = finished.run if finished else None
        pair_set = self._scorer.pair_set

        figures = _with_bona_fide_figures(self._rates.figures(), self._bona_fide.figures)
        attacks = self._attacks()
        if run:
            figures = {FigureKey("face_found"): self._face_found()} | figures
        subgroup_figures = {}
        for subgroup in sorted(self._subgroup_rates):
            morph_figures = self._subgroup_rates[subgroup].figures()
            bona_fide_figures = self._bona_fide.subgroup_figures.get(subgroup, {})
            subgroup_figures[subgroup] = _with_bona_fide_figures(morph_figures, bona_fide_figures)

        return MorphGroup(
            run=run.name if run else None,
            method=run.method if run else None,
            pair_set=pair_set.name,
            collection=pair_set.collection,
            is_unseen=self._is_unseen,
            count=self.count,
            scored_count=self._rates.morph_count,
            failure_count=finished.failures if finished else 0,
            probes_per_subject=self._scorer.probes_per_subject,
            attacks=attacks,
            figures=figures,
            subgroup_figures=subgroup_figures,
            resampled_gmaps=self._rates.resampled_gmaps(),
            galleries=self._sampler.galleries(finished) if finished else {},
            settings=run.described() if run else {},
        )

    def _add_to_rates(self, block: ScoreBlock, subjects: np.ndarray, is_scored: np.ndarray) -> None:
        block_outcomes = self._outcomes(block)
        self._rates.add(block_outcomes, subjects, is_scored)
        for attribute, face_values in self._bona_fide.attributes.items():
            pair_values = _pair_values(face_values[block.pairs])
            for value in np.unique(pair_values[is_scored]).tolist():
                is_in_subgroup = is_scored & (pair_values == value)
                self._subgroup_rates[Subgroup(attribute, value)].add(block_outcomes, subjects, is_in_subgroup)

    def _outcomes(self, block: ScoreBlock) -> dict[FigureKey, np.ndarray]:
        """Each pair's contribution to every figure and its bound, at every FMR and in every medium."""
        calibrations = self._bona_fide.calibrations
        probe_counts = np.full(block.pairs.shape, self._scorer.probes_per_subject)
        by_figure = {}
        for fmr in calibrations[0].thresholds:
            thresholds = {calibration.system: calibration.thresholds[fmr].value for calibration in calibrations}
            for medium in block.bound_scores:
                left_out = {
                    calibration.system for calibration in calibrations if not calibration.recognises(fmr, medium)
                }
                if block.morph_scores:
                    morph_outcomes = outcomes(block.morph_scores[medium], probe_counts, thresholds, left_out)
                    for figure, values in morph_outcomes.items():
                        by_figure[figure._replace(fmr=fmr, medium=medium)] = values
                bound_outcomes = outcomes(block.bound_scores[medium], probe_counts, thresholds, left_out)
                for figure, values in bound_outcomes.items():
                    if figure.metric not in _METRICS_WITHOUT_BOUND:
                        by_figure[figure._replace(fmr=fmr, medium=medium).bound()] = values
        return by_figure

    def _attacks(self) -> list[Attack]:
        """An attack on each system, or none if no pair was scored."""
        judges = sweep_judges(self._scorer.workspace.root, self._finished.run.training) if self._finished else []
        if not self._rates.morph_count:
            return []
        sample = self._sampler.random_sample()
        return [
            Attack(
                calibration=self._bona_fide.calibrations[column],
                is_white_box=bool(self._is_white_box[column]),
                chose_pairs=system.is_among(self._scorer.pair_set.chosen_by),
                judged_sweep=system.is_among(judges),
                morph_scores=sample.morph_scores[sample.has_probes, column],
                bound_scores=sample.bound_scores[sample.has_probes, column],
            )
            for column, system in enumerate(self._bona_fide.systems)
        ]

    def _face_found(self) -> Estimate:
        if not self._face_detections.trial_count:
            pair_set = self._scorer.pair_set.name
            raise UserError(f'--detect-every leaves no morph of "{pair_set}" to look for a face in; lower it')
        (face_found,) = self._face_detections.means()
        return face_found


def _pair_values(subject_values: np.ndarray) -> np.ndarray:
    """The value of an attribute under which each pair is counted, given its two subjects' values (pairs, 2)."""
    first, second = subject_values.T
    shared_values = np.where(first == second, first, "(mixed)")
    return np.where((first == "") | (second == ""), "(not given)", shared_values)


def _with_bona_fide_figures(
    morph_figures: Mapping[FigureKey, Estimate], bona_fide_figures: Mapping[FigureKey, Estimate]
) -> dict[FigureKey, Estimate]:
    """The thresholds and FNMRs, the morphs' figures, and the RMMRs, which need both. It is empty with no morphs."""
    if not morph_figures:
        return {}
    figures = {**bona_fide_figures, **morph_figures}
    for figure, estimate in bona_fide_figures.items():
        minmax_figure = figure._replace(metric="mmpmr_minmax")
        if figure.metric == "fnmr" and minmax_figure in morph_figures:
            figures[figure._replace(metric="rmmr")] = morph_figures[minmax_figure].plus(estimate)
    return figures
