"""Checking who is who by dlib's embeddings: one name for two people, and two names for one person."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor

from raymorph.faces.neighbours import nearest

STRANGERS = 0.6
"""dlib's own limit for a match. Its distances are about 0.3 within a person and 0.8 between people."""
DOUBTFUL = 0.5  # Hardly a photo of ORL or FRLL is further from the others of its subject, on average.
MOST_PHOTOS = 200  # of one subject that are clustered. The others are measured against the largest cluster.
ENOUGH_PHOTOS = 4  # With fewer, one hard photo would stop a sound collection.

FARTHEST_ALIAS = 0.4  # between two subjects' mean embeddings. No two people of ORL or FRLL are within 0.44.
FARTHEST_ON_FEW_PHOTOS = 0.33
"""The same where neither subject has `SEVERAL_PHOTOS`. On one photo each, dlib often puts two young children, or two
East Asian women, between these limits."""
SEVERAL_PHOTOS = 3
NEIGHBOURS = 24  # that are looked at for each subject
GAP = 3  # A neighbour is measured against the one so many places after it.
USUAL_NEIGHBOUR = 0.65  # stands in for the neighbours that a small workspace lacks
DIMENSION = 20  # About so many directions separate look-alikes. Synthetic faces give 23, so this errs on the safe side.
FALSE_ALARMS = 0.01  # to be expected in a whole workspace


@dataclass(frozen=True)
class Verdict:
    """Which of a subject's new photos show somebody else."""

    strays: list[int]
    is_mixed: bool = False
    """So many do that the name plainly covers several people."""
    is_undecided: bool = False
    """The photos disagree, and no majority says which are right. All of them count as strays."""


def check_subject(embeddings: np.ndarray, stored: int, distance_to_others: Callable[[np.ndarray], float]) -> Verdict:
    """Judges one subject's photos, of which the first `stored` are in the workspace already and say who it is.

    `distance_to_others` gives the distance from an embedding to the nearest other subject's mean.
    """
    if np.linalg.norm(embeddings - embeddings.mean(0), axis=1).max() <= DOUBTFUL / 2:
        return Verdict([])
    belongs = _main_person(embeddings, stored)
    # A look-alike can pass for the subject. It is still known if it is plainly somebody else in the workspace.
    reference = np.flatnonzero(belongs[:stored] if stored else belongs)[:MOST_PHOTOS]
    for photo in range(stored, len(embeddings)):
        distances = np.linalg.norm(embeddings[reference[reference != photo]] - embeddings[photo], axis=1)
        if belongs[photo] and len(distances) and distances.mean() > DOUBTFUL:
            belongs[photo] = distance_to_others(embeddings[photo]) >= FARTHEST_ALIAS
    new = range(stored, len(embeddings))
    if not stored and 2 * belongs.sum() <= len(embeddings):
        return Verdict(list(new), is_mixed=len(embeddings) >= ENOUGH_PHOTOS, is_undecided=True)
    strays = [photo for photo in new if not belongs[photo]]
    return Verdict(strays, is_mixed=len(strays) > 1 and 3 * len(strays) >= len(embeddings))


def distance_to_others(means: Tensor, subject: int, embedding: np.ndarray) -> float:
    """The distance from an embedding to the nearest of the subjects' means, leaving out that of its own `subject`."""
    distances = torch.cdist(torch.from_numpy(embedding)[None], means, compute_mode="donot_use_mm_for_euclid_dist")[0]
    distances[subject] = torch.inf
    return float(distances.min())


def _main_person(embeddings: np.ndarray, stored: int) -> np.ndarray:
    """Which photos show the person that most of the stored photos show, or without those, most of the new ones."""
    sample = np.arange(0, len(embeddings), len(embeddings) // MOST_PHOTOS + 1)
    clusters = fcluster(linkage(embeddings[sample], "average"), STRANGERS, "distance")
    voters = clusters[sample < stored] if stored else clusters
    members = sample[clusters == np.bincount(voters).argmax()]
    distances = torch.cdist(torch.from_numpy(embeddings), torch.from_numpy(embeddings[members]))
    belongs = distances.mean(1).numpy() <= STRANGERS
    belongs[members] = True
    return belongs


def find_aliases(means: Tensor, photo_counts: Tensor, is_new: Tensor, is_named: Tensor) -> list[tuple[int, int]]:
    """The pairs of subjects that are plainly one person, as rows of their mean embeddings.

    In each pair one subject has new photos, and one `is_named`: somebody has claimed to know who it is.
    """
    limit = alias_ratio(int(is_named.sum()))
    new = is_new.nonzero()[:, 0]
    neighbours = nearest(means, new, NEIGHBOURS)
    pairs = list(_far_closer_than_the_rest(new, *neighbours, limit))
    # A stored subject can stand out among new ones that do not stand out from each other, such as its own photos.
    stored = neighbours.rows[neighbours.distances < FARTHEST_ALIAS].unique()
    stored = stored[~is_new[stored]]
    pairs += _far_closer_than_the_rest(stored, *nearest(means, stored, NEIGHBOURS), limit)
    aliases = set()
    for subject, other in pairs:
        has_several_photos = max(photo_counts[subject], photo_counts[other]) >= SEVERAL_PHOTOS
        is_plain = has_several_photos or (means[subject] - means[other]).norm() < FARTHEST_ON_FEW_PHOTOS
        if is_plain and is_named[subject] and (is_new[subject] or is_new[other]):
            aliases.add((min(subject, other), max(subject, other)))
    return sorted(aliases)


def alias_ratio(subjects: int) -> float:
    """How much closer than its other neighbours a subject's alias must be, if so many subjects are examined.

    Among people scattered in D dimensions, the nearest is r times as far as the fourth with a chance of about 3 r^D.
    So the more subjects there are, the closer chance brings some two, and the plainer the evidence must be.
    """
    return float((FALSE_ALARMS / (GAP * subjects)) ** (1 / DIMENSION))


def _far_closer_than_the_rest(
    subjects: Tensor, rows: Tensor, distances: Tensor, limit: float
) -> Iterator[tuple[int, int]]:
    """Pairs each subject with its neighbours before a gap. There are several if a person has several other names."""
    near = distances[:, :-GAP]
    further = distances[:, GAP:].clamp(max=USUAL_NEIGHBOUR)
    before_a_gap = (near < FARTHEST_ALIAS) & (near < limit * further)
    for subject, last in before_a_gap.nonzero().tolist():
        for neighbour in rows[subject, : last + 1].tolist():
            yield int(subjects[subject]), neighbour
