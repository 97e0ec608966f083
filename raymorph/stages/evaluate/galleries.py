"""Choosing the few morphs of a group that the report plots and shows. No figure depends on this choice.

Plots and galleries use the first medium, the first FMR and each subject's first probe.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from raymorph.metrics.results import GalleryItem
from raymorph.metrics.sample import LowestRows, RandomRows
from raymorph.metrics.thresholds import matches
from raymorph.stages.evaluate.scoring import NOT_STORED, ScoreBlock, Scorer
from raymorph.storage import png
from raymorph.views import MASTER, View, cut
from raymorph.workspace.finished import FinishedRun
from raymorph.workspace.tables import read_range

MORPHS_PER_GALLERY = 3
MORPHS_PER_PLOT = 20_000
THUMBNAIL_SIZE = 160


class SampledMorphs(NamedTuple):
    """What plots and galleries need of some morphs. The first axis of every array runs over the morphs."""

    shard_indices: np.ndarray
    stored_rows: np.ndarray
    pairs: np.ndarray
    has_probes: np.ndarray
    morph_scores: np.ndarray
    """Each system's score against the subject that the morph resembles less: (morphs, systems)."""
    bound_scores: np.ndarray
    """The same scores for the worst-case embeddings."""

    @property
    def is_stored(self) -> np.ndarray:
        """Whether each morph has a stored image."""
        return self.stored_rows != NOT_STORED

    def select(self, rows: np.ndarray) -> SampledMorphs:
        """The morphs at these indices, or where this mask is true."""
        return SampledMorphs(*(column[rows] for column in self))


class MorphSampler:
    """Keeps a random sample of a stream of morphs, and the weakest of them all."""

    def __init__(self, scorer: Scorer, is_white_box: np.ndarray) -> None:
        """`is_white_box` has an entry for each system."""
        self._workspace = scorer.workspace
        self._bona_fide = scorer.bona_fide
        self._medium = scorer.settings.media[0]
        self._random = RandomRows(MORPHS_PER_PLOT, scorer.settings.seed)
        self._weakest = LowestRows(MORPHS_PER_GALLERY)

        calibrations = scorer.bona_fide.calibrations
        self._thresholds = np.array([calibration.first_threshold for calibration in calibrations])
        self._impostor_spreads = np.array([calibration.impostor_scores.std() or 1 for calibration in calibrations])
        self._is_recognising = np.array(
            [calibration.recognises(calibration.first_fmr, self._medium) for calibration in calibrations], bool
        )
        # Morphs are ranked by the systems that recognise their people, and by the black-box ones if there are any.
        is_sound_black_box = self._is_recognising & ~is_white_box
        self._is_judge = is_sound_black_box if is_sound_black_box.any() else self._is_recognising

    def add(self, block: ScoreBlock, is_member: np.ndarray) -> None:
        """Considers those of the block's morphs that belong to the group."""
        pair_count = len(block.pairs)
        members = SampledMorphs(
            shard_indices=np.full(pair_count, block.shard_index),
            stored_rows=block.stored_rows,
            pairs=block.pairs,
            has_probes=block.has_probes,
            morph_scores=self._lower_scores(block.morph_scores, pair_count),
            bound_scores=self._lower_scores(block.bound_scores, pair_count),
        ).select(is_member)
        self._random.add(*members)
        rankable = members.select(members.has_probes & members.is_stored)
        self._weakest.offer(self._margins(rankable), *rankable)

    def random_sample(self) -> SampledMorphs:
        """A uniform sample of the morphs, in random order."""
        return SampledMorphs(*self._random.columns)

    def galleries(self, finished: FinishedRun) -> dict[str, list[GalleryItem]]:
        """The galleries by title: typical and weakest morphs, or random ones if no system can rank them."""
        sample = self.random_sample()
        stored = sample.select(sample.is_stored)
        rankable = stored.select(stored.has_probes)
        if not (len(rankable.pairs) and self._is_judge.any()):
            first_rows = range(len(stored.pairs))[:MORPHS_PER_GALLERY]
            return {"A random sample": self._gallery(finished, stored, first_rows)}

        weakest_first = self._margins(rankable).argsort()
        start = max(0, (len(weakest_first) - MORPHS_PER_GALLERY) // 2)
        median_rows = weakest_first[start : start + MORPHS_PER_GALLERY]
        weakest = SampledMorphs(*self._weakest.columns)
        return {
            "Typical morphs": self._gallery(finished, rankable, median_rows),
            "The weakest morphs": self._gallery(finished, weakest, range(len(weakest.pairs))),
        }

    def _lower_scores(self, scores_by_medium: Mapping[str, np.ndarray], pair_count: int) -> np.ndarray:
        """The lower of each pair's scores against its two subjects: (pairs, systems). It is NaN if there are none."""
        if not scores_by_medium:
            return np.full((pair_count, len(self._bona_fide.systems)), np.nan)
        first_probe_scores = scores_by_medium[self._medium][..., 0]
        return first_probe_scores.min(2)

    def _margins(self, morphs: SampledMorphs) -> np.ndarray:
        """How far each morph is above the thresholds, in impostor spreads, summed over the systems that rank morphs.

        A failure to acquire is the weakest of all.
        """
        margins_by_system = (morphs.morph_scores - self._thresholds) / self._impostor_spreads
        margins = margins_by_system[:, self._is_judge].sum(1)
        return np.where(np.isnan(margins), -np.inf, margins)

    def _gallery(self, finished: FinishedRun, morphs: SampledMorphs, rows: Iterable[int]) -> list[GalleryItem]:
        return [self._gallery_item(finished, morphs, row) for row in rows]

    def _gallery_item(self, finished: FinishedRun, morphs: SampledMorphs, row: int) -> GalleryItem:
        run = finished.run
        part = self._workspace.part("morphs", finished.shards[morphs.shard_indices[row]].name)
        stored_row = morphs.stored_rows[row]
        morph_file = read_range(part, ["image"], stored_row, stored_row + 1)[0][0].as_py()
        # The morph is in the run's view already, so this only scales it. The sources are cut to the same view.
        (morph,) = cut(png.decode([morph_file]), MASTER, MASTER, min(run.size, THUMBNAIL_SIZE))
        face_a, face_b = (self._bona_fide.faces[index] for index in morphs.pairs[row])
        masters = png.decode(self._workspace.images([face_a, face_b]))
        source_a, source_b = cut(masters, MASTER, View(*run.view), THUMBNAIL_SIZE)
        return GalleryItem(
            subjects=(face_a.subject, face_b.subject),
            first_source=png.preview_jpeg(source_a),
            morph=png.preview_jpeg(morph, png.MORPH_NOTICE),
            second_source=png.preview_jpeg(source_b),
            accepted_by=self._accepting_systems(morphs.morph_scores[row]) if morphs.has_probes[row] else None,
        )

    def _accepting_systems(self, scores: np.ndarray) -> list[str] | None:
        """The systems that accept a morph, among those that recognise their people. None if no system does that."""
        if not self._is_recognising.any():
            return None
        accepts = matches(scores, self._thresholds) & self._is_recognising
        return [self._bona_fide.systems[column].name for column in np.flatnonzero(accepts).tolist()]
