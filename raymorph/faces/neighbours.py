"""The nearest neighbours among any number of embeddings, in bounded memory."""

from typing import NamedTuple

import torch
from torch import Tensor

BLOCK = 1 << 24  # distances that are held at once


class Neighbours(NamedTuple):
    """For each query, its neighbours from the nearest on. Where there are too few, the distance is infinite."""

    rows: Tensor
    distances: Tensor


def nearest(embeddings: Tensor, queries: Tensor, count: int, earlier_only: bool = False) -> Neighbours:
    """The `count` nearest other rows for each of the rows `queries`, which are sorted.

    With `earlier_only`, a row's neighbours are sought among the rows before it.
    """
    rows = torch.zeros(len(queries), count, dtype=torch.long)
    distances = torch.full((len(queries), count), torch.inf)
    squared_lengths = embeddings.square().sum(1)
    step = max(16, BLOCK // max(1, len(embeddings)))
    for start in range(0, len(queries), step):
        block = queries[start : start + step]
        first, last = int(block[0]), int(block[-1])
        end = last + 1 if earlier_only else len(embeddings)
        # This is the squared distance less the query's squared length, which does not change the order.
        partial = torch.addmm(squared_lengths[:end], embeddings[block], embeddings[:end].T, alpha=-2)
        if earlier_only:
            partial[:, first:].masked_fill_(torch.arange(first, end) >= block[:, None], torch.inf)
        else:
            partial[torch.arange(len(block)), block] = torch.inf
        closest = partial.topk(min(count, end), largest=False)
        filled = slice(start, start + step), slice(min(count, end))
        rows[filled] = closest.indices
        distances[filled] = (closest.values + squared_lengths[block, None]).clamp(min=0).sqrt()
    return Neighbours(rows, distances)
