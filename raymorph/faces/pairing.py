"""Choosing pairs of source photos. Each function takes the photos grouped by subject."""

import itertools
import random
from bisect import bisect_right
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from raymorph.recognition.system import Comparator

T = TypeVar("T")
_CELLS = 1 << 24  # of the distance matrix held at once


def closest_subjects(means: Tensor, comparator: Comparator, count: int) -> list[tuple[int, int]]:
    """The `count` pairs of rows that are most alike, best first."""
    if comparator == "cosine":
        means = torch.nn.functional.normalize(means)
    total, rows = len(means), max(1, _CELLS // len(means))
    count = min(count, total * (total - 1) // 2)
    best, places = means.new_empty(0), torch.empty(0, dtype=torch.long)
    for start in range(0, total, rows):
        distances = torch.cdist(means[start : start + rows], means)
        distances.masked_fill_(torch.ones_like(distances, dtype=torch.bool).tril(start), torch.inf)
        near = distances.flatten().topk(min(count, distances.numel()), largest=False)
        best, order = torch.cat([best, near.values]).sort(stable=True)
        best, places = best[:count], torch.cat([places, near.indices + start * total])[order[:count]]
    return [divmod(place, total) for place in places.tolist()]


def similar_pairs(
    subjects: Sequence[Sequence[T]], means: Tensor, comparator: Comparator, count: int, each: int, seed: int
) -> list[tuple[T, T]]:
    """WALI's rule: the most similar subjects first, and a seeded sample of up to `each` photo pairs from them."""
    pairs: list[tuple[T, T]] = []
    draw = random.Random(seed)
    for first, second in closest_subjects(means, comparator, count):
        a, b = subjects[first], subjects[second]
        chosen = draw.sample(range(len(a) * len(b)), min(each, len(a) * len(b), count - len(pairs)))
        pairs += [(a[place // len(b)], b[place % len(b)]) for place in chosen]
    return pairs


def random_pairs(subjects: Sequence[Sequence[T]], count: int, seed: int) -> list[tuple[T, T]]:
    """A uniform sample, without repeats, of all pairs of photos of two different subjects."""
    photos = [photo for subject in subjects for photo in subject]
    # Pairs are numbered photo by photo, each with all photos of later subjects.
    ends = itertools.accumulate(map(len, subjects))
    later = [end for subject, end in zip(subjects, ends, strict=True) for _ in subject]
    firsts = [0, *itertools.accumulate(len(photos) - start for start in later)]
    pairs = []
    for number in random.Random(seed).sample(range(firsts[-1]), min(count, firsts[-1])):
        a = bisect_right(firsts, number) - 1
        pairs.append((photos[a], photos[later[a] + number - firsts[a]]))
    return pairs
