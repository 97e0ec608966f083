"""Checking who is who by dlib's embeddings, whose distances are about 0.3 within a person and 0.8 between people.

There are two mistakes to find. A stray is a photo of somebody else under a subject's name. An alias is a second name
for one person.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor

from raymorph.faces.neighbours import Neighbours, nearest

# Strays.
MATCH_DISTANCE = 0.6  # This is dlib's own limit for a match.
DOUBTFUL_DISTANCE = 0.5  # Hardly a photo of ORL or FRLL is further from the others of its subject, on average.
MAX_CLUSTERED_PHOTOS = 200  # A subject's other photos are measured against the largest cluster.
MIN_PHOTOS_FOR_MIXED = 4  # With fewer, one hard photo would stop a sound collection.

# Aliases.
MAX_ALIAS_DISTANCE = 0.4  # The mean embeddings of no two people of ORL or FRLL are within 0.44.
MAX_ALIAS_DISTANCE_ON_FEW_PHOTOS = 0.33
"""The limit where neither subject has `SEVERAL_PHOTOS`. On one photo each, dlib often puts two young children, or two
East Asian women, between these two limits."""
SEVERAL_PHOTOS = 3
NEIGHBOURS_PER_SUBJECT = 24
RANK_GAP = 3  # A neighbour is measured against the one so many ranks after it.
USUAL_NEIGHBOUR_DISTANCE = 0.65  # This stands in for the neighbours that a small workspace lacks.
DIMENSION = 20  # About so many directions separate look-alikes. Synthetic faces give 23, so this errs on the safe side.
FALSE_ALARMS_PER_WORKSPACE = 0.01


@dataclass(frozen=True)
class SubjectCheck:
    """Which of a subject's new photos show somebody else."""

    strays: list[int]
    is_mixed: bool = False
    """Whether there are so many strays that the name plainly covers several people."""
    is_undecided: bool = False
    """Whether the photos disagree and no majority says which are right. All of them then count as strays."""


def check_subject(
    embeddings: np.ndarray, stored: int, distance_to_others: Callable[[np.ndarray], float]
) -> SubjectCheck:
    """Judges one subject's photos, of which the first `stored` are in the workspace already and say who it is.

    `distance_to_others` gives the distance from an embedding to the nearest other subject's mean.
    """
    radius = np.linalg.norm(embeddings - embeddings.mean(0), axis=1).max()
    if radius <= DOUBTFUL_DISTANCE / 2:
        return SubjectCheck(strays=[])

    belongs = _shows_main_person(embeddings, stored)
    # A look-alike can pass for the subject. It is still a stray if it is plainly somebody else in the workspace.
    for photo in _doubtful_photos(embeddings, stored, belongs):
        belongs[photo] = distance_to_others(embeddings[photo]) >= MAX_ALIAS_DISTANCE

    photo_count = len(embeddings)
    new_photos = range(stored, photo_count)
    has_majority = 2 * belongs.sum() > photo_count
    if not stored and not has_majority:
        return SubjectCheck(list(new_photos), is_mixed=photo_count >= MIN_PHOTOS_FOR_MIXED, is_undecided=True)
    strays = [photo for photo in new_photos if not belongs[photo]]
    a_third_are_strays = 3 * len(strays) >= photo_count
    return SubjectCheck(strays, is_mixed=len(strays) > 1 and a_third_are_strays)


def distance_to_others(means: Tensor, subject: int, embedding: np.ndarray) -> float:
    """The distance from an embedding to the nearest of the subjects' means, leaving out that of its own `subject`."""
    query = torch.from_numpy(embedding)[None]
    (distances,) = torch.cdist(query, means, compute_mode="donot_use_mm_for_euclid_dist")
    distances[subject] = torch.inf
    return float(distances.min())


def _shows_main_person(embeddings: np.ndarray, stored: int) -> np.ndarray:
    """Which photos show the person that most of the stored photos show, or without those, most of the new ones."""
    stride = len(embeddings) // MAX_CLUSTERED_PHOTOS + 1
    sample = np.arange(0, len(embeddings), stride)
    clusters = fcluster(linkage(embeddings[sample], "average"), MATCH_DISTANCE, "distance")
    votes = clusters[sample < stored] if stored else clusters
    main_cluster = np.bincount(votes).argmax()
    members = sample[clusters == main_cluster]

    distances = torch.cdist(torch.from_numpy(embeddings), torch.from_numpy(embeddings[members]))
    belongs = distances.mean(1).numpy() <= MATCH_DISTANCE
    belongs[members] = True
    return belongs


def _doubtful_photos(embeddings: np.ndarray, stored: int, belongs: np.ndarray) -> list[int]:
    """The new photos that pass for the subject, but are far from its other photos."""
    is_reference = belongs[:stored] if stored else belongs
    references = np.flatnonzero(is_reference)[:MAX_CLUSTERED_PHOTOS]
    doubtful = []
    for photo in range(stored, len(embeddings)):
        other_photos = references[references != photo]
        if belongs[photo] and len(other_photos):
            distances = np.linalg.norm(embeddings[other_photos] - embeddings[photo], axis=1)
            if distances.mean() > DOUBTFUL_DISTANCE:
                doubtful.append(photo)
    return doubtful


def find_aliases(means: Tensor, photo_counts: Tensor, is_new: Tensor, is_named: Tensor) -> list[tuple[int, int]]:
    """The pairs of subjects that are plainly one person, as rows of their mean embeddings.

    In each pair one subject has new photos, and one `is_named`: somebody has claimed to know who it is.
    """
    max_ratio = _alias_ratio(subject_count=int(is_named.sum()))
    aliases = set()
    for subject, neighbour in _suspect_pairs(means, is_new, max_ratio):
        has_several_photos = max(photo_counts[subject], photo_counts[neighbour]) >= SEVERAL_PHOTOS
        is_plain = has_several_photos or (means[subject] - means[neighbour]).norm() < MAX_ALIAS_DISTANCE_ON_FEW_PHOTOS
        has_new_photos = is_new[subject] or is_new[neighbour]
        if is_plain and is_named[subject] and has_new_photos:
            aliases.add((min(subject, neighbour), max(subject, neighbour)))
    return sorted(aliases)


def _alias_ratio(subject_count: int) -> float:
    """The largest ratio of an alias's distance to that of a subject's other neighbours, among so many subjects.

    Among people scattered in D dimensions, the nearest is r times as far as the fourth with a chance of about 3 r^D.
    So the more subjects there are, the closer chance brings some two, and the plainer the evidence must be.
    """
    return float((FALSE_ALARMS_PER_WORKSPACE / (RANK_GAP * subject_count)) ** (1 / DIMENSION))


def _suspect_pairs(means: Tensor, is_new: Tensor, max_ratio: float) -> Iterator[tuple[int, int]]:
    """The pairs of a subject and a neighbour that stands out, for the new subjects and the stored ones near them."""
    new_subjects = is_new.nonzero().flatten()
    neighbours_of_new = nearest(means, new_subjects, NEIGHBOURS_PER_SUBJECT)
    yield from _neighbours_before_a_gap(new_subjects, neighbours_of_new, max_ratio)

    # A stored subject can stand out among new ones that do not stand out from each other, such as its own photos.
    close_subjects = neighbours_of_new.rows[neighbours_of_new.distances < MAX_ALIAS_DISTANCE].unique()
    stored_subjects = close_subjects[~is_new[close_subjects]]
    neighbours_of_stored = nearest(means, stored_subjects, NEIGHBOURS_PER_SUBJECT)
    yield from _neighbours_before_a_gap(stored_subjects, neighbours_of_stored, max_ratio)


def _neighbours_before_a_gap(subjects: Tensor, neighbours: Neighbours, max_ratio: float) -> Iterator[tuple[int, int]]:
    """Pairs each subject with the neighbours that are far closer than the rest. A person may have several aliases."""
    distances = neighbours.distances[:, :-RANK_GAP]
    later_distances = neighbours.distances[:, RANK_GAP:].clamp(max=USUAL_NEIGHBOUR_DISTANCE)
    is_before_a_gap = (distances < MAX_ALIAS_DISTANCE) & (distances < max_ratio * later_distances)
    for query, last_rank in is_before_a_gap.nonzero().tolist():
        for neighbour in neighbours.rows[query, : last_rank + 1].tolist():
            yield int(subjects[query]), neighbour
