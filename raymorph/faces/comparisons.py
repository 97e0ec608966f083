"""Which photos of a collection are compared with which. Results are indices into the given list of faces."""

import itertools
import random
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from raymorph.faces.labels import Face
from raymorph.faces.pairing import random_places
from raymorph.storage.hashing import digest

MOST_GENUINE = 1000  # for one subject; more are sampled


def _by_subject(faces: Sequence[Face]) -> list[list[int]]:
    indices = defaultdict(list)
    for index, face in enumerate(faces):
        indices[face.subject].append(index)
    return list(indices.values())


def impostor_pairs(faces: Sequence[Face], most: int, seed: int) -> np.ndarray:
    """All pairs of photos of two people, or a seeded sample of `most`: (N, 2)."""
    subjects = _by_subject(faces)
    blocks = random_places([len(indices) for indices in subjects], most, seed)
    return np.concatenate(subjects)[np.concatenate([np.empty((0, 2), int), *blocks])]


class _FairPairs:
    """One subject's genuine pairs in sorted order. Each is worked out when it is asked for, so none is held.

    Two photos are partners if one can be a source and the other its probe, as `Face.can_probe` has it.
    """

    def __init__(self, photos: Sequence[Face]) -> None:
        self.photos = photos
        # For each role, the photos whose own role fits it; and those among them that are from one sitting.
        self.fitting: dict[str, list[int]] = defaultdict(list)
        self.fitting_in_sitting: dict[tuple[str, str | None], list[int]] = defaultdict(list)
        for role, example in {photo.role: photo for photo in photos}.items():
            for index, photo in enumerate(photos):
                if (example.is_source and photo.is_probe) or (example.is_probe and photo.is_source):
                    self.fitting[role].append(index)
                    if photo.sitting is not None:
                        self.fitting_in_sitting[role, photo.sitting].append(index)
        later_partners = (
            self._partners_up_to(index, len(photos)) - self._partners_up_to(index, index)
            for index in range(len(photos))
        )
        self.starts = list(itertools.accumulate(later_partners, initial=0))
        """For each photo, the rank of the first pair that begins with it; then the number of all pairs."""

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, rank: int) -> tuple[int, int]:
        first = bisect_right(self.starts, rank) - 1
        partners_before = self._partners_up_to(first, first) + rank - self.starts[first]
        second = bisect_right(range(len(self.photos)), partners_before, key=partial(self._partners_up_to, first))
        return first, second

    def _partners_up_to(self, index: int, last: int) -> int:
        """The number of partners that a photo has among the photos up to and including `last`."""
        photo = self.photos[index]
        same_sitting = self.fitting_in_sitting.get((photo.role, photo.sitting), ())
        return bisect_right(self.fitting[photo.role], last) - bisect_right(same_sitting, last)


def genuine_pairs(faces: Sequence[Face], seed: int) -> np.ndarray:
    """Pairs of a source photo and a fair probe of the same person, each once: (N, 2)."""
    generator = random.Random(seed)
    pairs = []
    for indices in _by_subject(faces):
        fair = _FairPairs([faces[index] for index in indices])
        for rank in generator.sample(range(len(fair)), min(len(fair), MOST_GENUINE)):
            first, second = fair[rank]
            source, probe = indices[first], indices[second]
            if not (faces[source].is_source and faces[probe].is_probe):
                source, probe = probe, source
            pairs.append((source, probe))
    return np.array(pairs, int).reshape(-1, 2)


def probes(faces: Sequence[Face], seed: int, most: int) -> np.ndarray:
    """For each photo as a morph's source, its subject's probes (N, most): the fair ones in a seeded order, then −1."""
    chosen = np.full((len(faces), most), -1)
    for indices in _by_subject(faces):
        candidates = [index for index in indices if faces[index].is_probe]
        candidates.sort(key=lambda index: digest(seed, faces[index].face_id))
        # The photos of a sitting share a shortlist. It has one to spare, as no photo is its own probe.
        shortlists: dict[str | None, list[int]] = {}
        for source in indices:
            sitting = faces[source].sitting
            if sitting not in shortlists:
                others = (index for index in candidates if sitting is None or faces[index].sitting != sitting)
                shortlists[sitting] = list(itertools.islice(others, most + 1))
            fair = [index for index in shortlists[sitting] if faces[index].can_probe(faces[source])][:most]
            chosen[source, : len(fair)] = fair
    return chosen
