"""The morph side of an evaluation: a pair set's morphs against their subjects' probes, shard by shard."""

from collections.abc import Iterator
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
from raymorph.stages.evaluate.morph_embeddings import is_looked_at, read_shard
from raymorph.storage.paths import map_in_threads
from raymorph.workspace.finished import FinishedRun
from raymorph.workspace.pair_sets import PairSet, Segment
from raymorph.workspace.workspace import Workspace

_ROWS = 256  # whose probes' embeddings are gathered at once
_PAIRS = 4096  # in a block that has no morphs


@dataclass(frozen=True)
class Block:
    """Some pairs and their scores. Those are (pairs, systems, 2, probes), by medium."""

    pairs: np.ndarray
    """The places of their two faces."""
    probed: np.ndarray
    """Whether both subjects have probes. If not, the scores mean nothing."""
    bounds: dict[str, np.ndarray]
    morphs: dict[str, np.ndarray]
    ids: list[str]
    where: np.ndarray
    """Each morph's shard and row. A morph with no stored image has the row −1."""
    looked_at: np.ndarray
    face_found: np.ndarray


class Scorer:
    """Of one pair set. All its runs get the same probes and the same resamples."""

    def __init__(self, workspace: Workspace, pair_set: PairSet, bona_fide: BonaFide, settings: Evaluate) -> None:
        self.workspace, self.pair_set, self.bona_fide, self.settings = workspace, pair_set, bona_fide, settings
        self.places = {face.face_id: place for place, face in enumerate(bona_fide.faces)}
        used = np.zeros(len(self.places), bool)
        for segment in pair_set.segments:
            used[self._pairs_of(segment)] = True
        self.resamples, counts = Resamples(bona_fide.subjects[used], settings.seed), (bona_fide.probes >= 0).sum(1)
        self.probes = bona_fide.probes[:, : counts[used & (counts > 0)].min(initial=settings.probes)]

    def _pairs_of(self, segment: Segment) -> np.ndarray:
        return self._placed([(a, b) for a, b, _ in segment.rows(self.workspace)])

    def _placed(self, pairs: list[tuple[str, str]]) -> np.ndarray:
        try:
            return np.array([(self.places[a], self.places[b]) for a, b in pairs])
        except KeyError as error:
            root = self.workspace.root
            raise UserError(f"the face {error} is missing from {root}; prepare its photo again") from None

    def bounds_alone(self) -> Iterator[Block]:
        for segment in self.pair_set.segments:
            for pairs in np.split(self._pairs_of(segment), range(_PAIRS, segment.count, _PAIRS)):
                nothing = np.zeros(len(pairs), bool)
                bounds = {medium: self._scores(pairs, medium, None)[0] for medium in self.bona_fide.readings}
                yield Block(pairs, self._probed(pairs), bounds, {}, [], np.full(pairs.shape, -1), nothing, nothing)

    def blocks(self, finished: FinishedRun) -> Iterator[Block]:
        readings, systems = self.bona_fide.readings, len(self.bona_fide.live)
        read = partial(read_shard, self.workspace, keys=[one.key for some in readings.values() for one in some])
        for number, measured in enumerate(map_in_threads(read, finished.shards)):
            if not measured.ids:
                continue
            pairs, bounds, morphs = self._placed(measured.pairs), {}, {}
            for place, medium in enumerate(readings):
                own = measured.embeddings[place * systems : (place + 1) * systems]
                bounds[medium], morphs[medium] = self._scores(pairs, medium, own)
            rows = np.arange(len(pairs))
            where = np.stack([np.full(len(pairs), number), np.where(rows < measured.stored, rows, -1)], axis=1)
            looked_at = np.array([is_looked_at(morph_id, self.settings.detect_every) for morph_id in measured.ids])
            found = np.array(measured.face_found, bool)
            yield Block(pairs, self._probed(pairs), bounds, morphs, measured.ids, where, looked_at, found)

    def _probed(self, pairs: np.ndarray) -> np.ndarray:
        return (self.probes[pairs, 0] >= 0).all(1) & bool(self.bona_fide.live)

    def _scores(self, pairs: np.ndarray, medium: str, morphs: list[Tensor] | None) -> np.ndarray:
        """Of the worst cases, then of the morphs. Pairs beyond the morphs' embeddings get NaN."""
        bona_fide, probes = self.bona_fide, torch.from_numpy(self.probes[pairs]).flatten(1)
        scores = torch.empty(len(pairs), len(bona_fide.live), 2, probes.shape[1])
        for column, (live, sources) in enumerate(zip(bona_fide.live, bona_fide.sources[medium], strict=True)):
            comparator = bona_fide.readings[medium][column].system.description.comparator
            attempts = torch.full((len(pairs), 2, live.shape[1]), torch.nan)
            attempts[:, 0] = worst_case(sources[pairs[:, 0]], sources[pairs[:, 1]], comparator)
            if morphs:
                attempts[: len(morphs[column]), 1] = morphs[column]
            for rows in (slice(start, start + _ROWS) for start in range(0, len(pairs), _ROWS)):
                gathered = torch.nn.functional.embedding(probes[rows].clamp(min=0), live)
                scores[rows, column] = similarities(attempts[rows], gathered, comparator)
        return scores.unflatten(3, (2, -1)).movedim(2, 0).numpy()
