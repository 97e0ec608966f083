"""The morph side of an evaluation: comparing a pair set's morphs with their subjects' probes, block by block."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from raymorph.errors import UserError
from raymorph.metrics.intervals import Resamples
from raymorph.recognition.system import similarities, worst_case
from raymorph.settings import Evaluate
from raymorph.stages.evaluate.calibration import BonaFide
from raymorph.stages.evaluate.morph_embeddings import ShardMeasurements, is_in_detection_sample, read_measurements
from raymorph.storage.paths import map_in_threads
from raymorph.workspace.finished import FinishedRun
from raymorph.workspace.pair_sets import PairSet, Segment
from raymorph.workspace.workspace import Workspace

NOT_STORED = -1
"""The shard or row of a morph that has no stored image."""
_PAIRS_PER_BOUND_BLOCK = 4096
_PAIRS_PER_GATHER = 256  # The embeddings of this many pairs' probes are in memory at once.
# Each pair has two attackers that are compared with its probes: the worst-case embedding, and the morph.
_BOUND = 0
_MORPH = 1


@dataclass(frozen=True)
class ScoreBlock:
    """The scores of a block of pairs. The first axis of every array runs over those pairs."""

    pairs: np.ndarray
    """The indices of the two source faces in `BonaFide.faces`: (pairs, 2)."""
    has_probes: np.ndarray
    """Whether both subjects have probes. If not, the pair's scores mean nothing."""
    bound_scores: dict[str, np.ndarray]
    """The scores of the worst-case embeddings, by medium: (pairs, systems, 2 subjects, probes)."""
    morph_scores: dict[str, np.ndarray]
    """The scores of the morphs, in the same form. It is empty if the pair set has no run."""
    morph_ids: list[str]
    shard_index: int
    """The index of the morphs' shard in `FinishedRun.shards`."""
    stored_rows: np.ndarray
    """Each morph's row in that shard, or NOT_STORED."""
    is_in_detection_sample: np.ndarray
    is_face_found: np.ndarray


class Scorer:
    """Scores the morphs of one pair set. All its runs get the same probes and the same resamples."""

    def __init__(self, workspace: Workspace, pair_set: PairSet, bona_fide: BonaFide, settings: Evaluate) -> None:
        self.workspace = workspace
        self.pair_set = pair_set
        self.bona_fide = bona_fide
        self.settings = settings
        self._face_indices = {face.face_id: index for index, face in enumerate(bona_fide.faces)}

        is_source = np.zeros(len(self._face_indices), bool)
        for segment in pair_set.segments:
            is_source[self._segment_pairs(segment)] = True
        self.resamples = Resamples(bona_fide.subjects[is_source], settings.seed)

        probe_counts = (bona_fide.probes >= 0).sum(1)
        self.probes_per_subject = int(probe_counts[is_source & (probe_counts > 0)].min(initial=settings.probes))
        """The fewest probes that a source has, among those with any. Every subject is compared with this many."""
        self._probes = bona_fide.probes[:, : self.probes_per_subject]

    def bound_blocks(self) -> Iterator[ScoreBlock]:
        """Yields the worst-case scores of all pairs, for a pair set that has no morphs."""
        for segment in self.pair_set.segments:
            block_starts = range(_PAIRS_PER_BOUND_BLOCK, segment.count, _PAIRS_PER_BOUND_BLOCK)
            for pairs in np.split(self._segment_pairs(segment), block_starts):
                scores = self._score(pairs, morph_embeddings={})
                yield ScoreBlock(
                    pairs=pairs,
                    has_probes=self._has_probes(pairs),
                    bound_scores={medium: both[_BOUND] for medium, both in scores.items()},
                    morph_scores={},
                    morph_ids=[],
                    shard_index=NOT_STORED,
                    stored_rows=np.full(len(pairs), NOT_STORED),
                    is_in_detection_sample=np.zeros(len(pairs), bool),
                    is_face_found=np.zeros(len(pairs), bool),
                )

    def morph_blocks(self, run: FinishedRun) -> Iterator[ScoreBlock]:
        """Yields the scores of a run's morphs and of their worst cases, one block for each shard."""
        keys = [spec.key for spec in self.bona_fide.all_morph_specs]
        read = partial(read_measurements, self.workspace, keys=keys)
        for shard_index, measurements in enumerate(map_in_threads(read, run.shards)):
            if measurements.morph_ids:
                yield self._morph_block(shard_index, measurements)

    def _morph_block(self, shard_index: int, measurements: ShardMeasurements) -> ScoreBlock:
        pairs = self._index_pairs(measurements.pairs)
        scores = self._score(pairs, measurements.embeddings)
        rows = np.arange(len(pairs))
        is_sampled = [
            is_in_detection_sample(morph_id, self.settings.detect_every) for morph_id in measurements.morph_ids
        ]
        return ScoreBlock(
            pairs=pairs,
            has_probes=self._has_probes(pairs),
            bound_scores={medium: both[_BOUND] for medium, both in scores.items()},
            morph_scores={medium: both[_MORPH] for medium, both in scores.items()},
            morph_ids=measurements.morph_ids,
            shard_index=shard_index,
            stored_rows=np.where(rows < measurements.stored_count, rows, NOT_STORED),
            is_in_detection_sample=np.array(is_sampled),
            is_face_found=np.array(measurements.face_found, bool),
        )

    def _segment_pairs(self, segment: Segment) -> np.ndarray:
        return self._index_pairs([(face_a, face_b) for face_a, face_b, _ in segment.rows(self.workspace)])

    def _index_pairs(self, face_id_pairs: list[tuple[str, str]]) -> np.ndarray:
        """Turns pairs of face ids into pairs of indices into `BonaFide.faces`."""
        indices = self._face_indices
        try:
            return np.array([(indices[face_a], indices[face_b]) for face_a, face_b in face_id_pairs])
        except KeyError as face_id:
            root = self.workspace.root
            raise UserError(f"the face {face_id} is missing from {root}; prepare its photo again") from None

    def _has_probes(self, pairs: np.ndarray) -> np.ndarray:
        first_probes = self._probes[pairs, 0]
        return (first_probes >= 0).all(1) & bool(self.bona_fide.systems)

    def _score(self, pairs: np.ndarray, morph_embeddings: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
        """The scores in each medium: (2 attackers, pairs, systems, 2 subjects, probes).

        `morph_embeddings` is by the key of the embedding spec. The morph of a pair beyond its rows scores NaN.
        """
        return {medium: self._score_in_medium(pairs, medium, morph_embeddings) for medium in self.bona_fide.morph_specs}

    def _score_in_medium(self, pairs: np.ndarray, medium: str, morph_embeddings: Mapping[str, Tensor]) -> np.ndarray:
        specs = self.bona_fide.morph_specs[medium]
        probe_indices = torch.from_numpy(self._probes[pairs]).flatten(1)  # (pairs, 2 subjects × probes)
        scores = torch.empty(len(pairs), len(specs), 2, probe_indices.shape[1])
        for column, spec in enumerate(specs):
            comparator = spec.system.description.comparator
            sources = self.bona_fide.source_embeddings[medium][column]
            probes = self.bona_fide.probe_embeddings[column]

            attackers = torch.full((len(pairs), 2, probes.shape[1]), torch.nan)
            attackers[:, _BOUND] = worst_case(sources[pairs[:, 0]], sources[pairs[:, 1]], comparator)
            if morph_embeddings:
                morphs = morph_embeddings[spec.key]
                attackers[: len(morphs), _MORPH] = morphs

            for start in range(0, len(pairs), _PAIRS_PER_GATHER):
                rows = slice(start, start + _PAIRS_PER_GATHER)
                # A missing probe (−1) reads face 0 instead. `has_probes` keeps such pairs out of every figure.
                pair_probes = torch.nn.functional.embedding(probe_indices[rows].clamp(min=0), probes)
                scores[rows, column] = similarities(attackers[rows], pair_probes, comparator)
        by_subject = scores.unflatten(3, (2, -1))  # (pairs, systems, 2 attackers, 2 subjects, probes)
        return by_subject.movedim(2, 0).numpy()
