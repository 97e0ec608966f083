"""Choosing the pairs of source photos to morph, in bounded memory. A longer choice begins with a shorter one.

Photos come grouped by subject. Subjects may come in classes, such as women and then men, and no pair crosses two
classes. `classes` is then the number of subjects in each.
"""

import itertools
import random
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor
from torch.nn.functional import normalize

from raymorph.faces.closest_pairs import closest_pairs
from raymorph.faces.permutation import permute
from raymorph.recognition.system import Comparator

RANDOM_PAIRS_AT_ONCE = 1 << 16


def similar_pairs[Photo](
    subjects: Sequence[Sequence[Photo]],
    means: Tensor,
    comparator: Comparator,
    count: int,
    per_subject_pair: int,
    seed: int,
    classes: Sequence[int] | None = None,
) -> Iterator[tuple[Photo, Photo]]:
    """Pairs of photos by WALI's rule: a seeded sample from the two most similar subjects, then from the next two.

    `means` has the mean embedding of each subject.
    """
    generator = random.Random(seed)
    samples = (
        _sample_photo_pairs(subjects[first], subjects[second], per_subject_pair, generator)
        for first, second in closest_subjects(means, comparator, count, classes)
    )
    return itertools.islice(itertools.chain.from_iterable(samples), count)


def closest_subjects(
    means: Tensor, comparator: Comparator, count: int, classes: Sequence[int] | None = None
) -> Iterator[tuple[int, int]]:
    """The `count` pairs of subjects that are most alike, best first, as rows of their mean embeddings."""
    if comparator == "cosine":
        means = normalize(means)  # On the unit sphere, distances and cosines give one order.
    return closest_pairs(means, _class_ends(classes, len(means)), count)


def _sample_photo_pairs[Photo](
    photos_a: Sequence[Photo], photos_b: Sequence[Photo], count: int, generator: random.Random
) -> Iterator[tuple[Photo, Photo]]:
    """Up to `count` different pairs of a photo of one subject and a photo of another."""
    possible_pairs = len(photos_a) * len(photos_b)
    for pair_number in generator.sample(range(possible_pairs), min(count, possible_pairs)):
        index_a, index_b = divmod(pair_number, len(photos_b))
        yield photos_a[index_a], photos_b[index_b]


def random_pairs[Photo](
    subjects: Sequence[Sequence[Photo]], count: int, seed: int, classes: Sequence[int] | None = None
) -> Iterator[tuple[Photo, Photo]]:
    """A uniform sample, without repeats, of all pairs of photos of two subjects."""
    photos = list(itertools.chain.from_iterable(subjects))
    photo_counts = [len(subject) for subject in subjects]
    for block in random_index_pairs(photo_counts, count, seed, classes):
        for index_a, index_b in block.tolist():
            yield photos[index_a], photos[index_b]


def random_index_pairs(
    photo_counts: Sequence[int], count: int, seed: int, classes: Sequence[int] | None = None
) -> Iterator[np.ndarray]:
    """The sample of `random_pairs` in blocks (N, 2) of indices, where photos are numbered subject by subject."""
    # A photo's partners are the photos from the end of its subject to the end of its class.
    subject_ends = np.cumsum(photo_counts, dtype=np.int64)
    last_subjects_of_class = _class_ends(classes, len(photo_counts)) - 1
    partners_start = np.repeat(subject_ends, photo_counts)
    partners_end = np.repeat(subject_ends[last_subjects_of_class], photo_counts)

    # Pairs are numbered photo by photo, each with all its partners. Those numbers are then shuffled.
    first_pair_numbers = np.concatenate([[0], np.cumsum(partners_end - partners_start)])
    possible_pairs = int(first_pair_numbers[-1])
    count = min(count, possible_pairs)
    for start in range(0, count, RANDOM_PAIRS_AT_ONCE):
        stop = min(start + RANDOM_PAIRS_AT_ONCE, count)
        pair_numbers = permute(np.arange(start, stop), possible_pairs, seed)
        photos = np.searchsorted(first_pair_numbers, pair_numbers, side="right") - 1
        partners = partners_start[photos] + pair_numbers - first_pair_numbers[photos]
        yield np.stack([photos, partners], axis=1)


def _class_ends(classes: Sequence[int] | None, subject_count: int) -> np.ndarray:
    """For each subject, the index after the last subject of its class."""
    class_sizes = classes or [subject_count]
    return np.repeat(np.cumsum(class_sizes), class_sizes)
