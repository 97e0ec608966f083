"""Which photos of a collection are compared with which. Results are indices into the given list of faces."""

import itertools
import random
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from raymorph.faces.labels import Face
from raymorph.faces.pairing import random_index_pairs
from raymorph.storage.hashing import digest

MAX_GENUINE_PER_SUBJECT = 1000  # A subject with more genuine pairs gives a sample of them.
NO_PROBE = -1


def impostor_pairs(faces: Sequence[Face], most: int, seed: int) -> np.ndarray:
    """All pairs (N, 2) of photos of two different people, or a seeded sample of `most` of them."""
    subjects = _indices_by_subject(faces)
    photo_counts = [len(indices) for indices in subjects]
    no_pairs = np.empty((0, 2), int)
    pairs = np.concatenate([no_pairs, *random_index_pairs(photo_counts, most, seed)])
    face_indices = np.concatenate(subjects)  # Those pairs number the photos subject by subject.
    return face_indices[pairs]


def genuine_pairs(faces: Sequence[Face], seed: int) -> np.ndarray:
    """The pairs (N, 2) of a source photo and a fair probe of the same person, each once."""
    generator = random.Random(seed)
    pairs = []
    for indices in _indices_by_subject(faces):
        fair_pairs = _FairPairs([faces[index] for index in indices])
        sample_size = min(len(fair_pairs), MAX_GENUINE_PER_SUBJECT)
        for rank in generator.sample(range(len(fair_pairs)), sample_size):
            first, second = (indices[photo] for photo in fair_pairs[rank])
            if faces[first].is_source and faces[second].is_probe:
                pairs.append((first, second))
            else:
                pairs.append((second, first))
    return np.array(pairs, int).reshape(-1, 2)


def choose_probes(faces: Sequence[Face], seed: int, most: int) -> np.ndarray:
    """The fair probes (N, most) of each photo as a morph's source, in a seeded order. `NO_PROBE` fills a short row."""
    probe_indices = np.full((len(faces), most), NO_PROBE)
    for indices in _indices_by_subject(faces):
        candidates = [index for index in indices if faces[index].is_probe]
        candidates.sort(key=lambda index: digest(seed, faces[index].face_id))
        # The photos of a sitting share a shortlist. It has one to spare, as no photo is its own probe.
        shortlists: dict[str | None, list[int]] = {}
        for source in indices:
            sitting = faces[source].sitting
            if sitting not in shortlists:
                from_other_sittings = (
                    index for index in candidates if sitting is None or faces[index].sitting != sitting
                )
                shortlists[sitting] = list(itertools.islice(from_other_sittings, most + 1))
            fair_probes = [index for index in shortlists[sitting] if faces[index].can_probe(faces[source])][:most]
            probe_indices[source, : len(fair_probes)] = fair_probes
    return probe_indices


def _indices_by_subject(faces: Sequence[Face]) -> list[list[int]]:
    """The indices of each subject's faces."""
    indices = defaultdict(list)
    for index, face in enumerate(faces):
        indices[face.subject].append(index)
    return list(indices.values())


class _FairPairs:
    """One subject's genuine pairs in sorted order. Each is worked out when it is asked for, so none is held.

    Two photos are partners if one can be a source and the other its probe, as `Face.can_probe` has it: their roles
    fit, and they are not from one sitting. A pair's rank is its position in the sorted order.
    """

    def __init__(self, photos: Sequence[Face]) -> None:
        self.photos = photos
        self.fitting_role: dict[str, list[int]] = defaultdict(list)
        """For each role, the photos whose role fits it."""
        self.fitting_role_in_sitting: dict[tuple[str, str | None], list[int]] = defaultdict(list)
        """The same, divided by sitting."""
        example_by_role = {photo.role: photo for photo in photos}
        for role, example in example_by_role.items():
            for index, photo in enumerate(photos):
                if (example.is_source and photo.is_probe) or (example.is_probe and photo.is_source):
                    self.fitting_role[role].append(index)
                    if photo.sitting is not None:
                        self.fitting_role_in_sitting[role, photo.sitting].append(index)

        later_partner_counts = (self._count_later_partners(index) for index in range(len(photos)))
        self.first_ranks = list(itertools.accumulate(later_partner_counts, initial=0))
        """For each photo, the rank of the first pair that begins with it; then the number of all pairs."""

    def __len__(self) -> int:
        return self.first_ranks[-1]

    def __getitem__(self, rank: int) -> tuple[int, int]:
        first = bisect_right(self.first_ranks, rank) - 1
        count_partners_up_to = partial(self._count_partners_up_to, first)
        partners_before_second = count_partners_up_to(first) + rank - self.first_ranks[first]
        second = bisect_right(range(len(self.photos)), partners_before_second, key=count_partners_up_to)
        return first, second

    def _count_later_partners(self, index: int) -> int:
        return self._count_partners_up_to(index, len(self.photos)) - self._count_partners_up_to(index, index)

    def _count_partners_up_to(self, index: int, last: int) -> int:
        """The number of partners that a photo has among the photos up to and including `last`."""
        photo = self.photos[index]
        fitting = self.fitting_role[photo.role]
        fitting_but_same_sitting = self.fitting_role_in_sitting.get((photo.role, photo.sitting), ())
        return bisect_right(fitting, last) - bisect_right(fitting_but_same_sitting, last)
