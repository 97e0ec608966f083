"""The nearest neighbours among any number of embeddings, in bounded memory."""

from typing import NamedTuple

import torch
from torch import Tensor

DISTANCES_AT_ONCE = 1 << 24
MIN_QUERIES_AT_ONCE = 16


class Neighbours(NamedTuple):
    """For each query, its neighbours from the nearest on. Where there are too few, the distance is infinite."""

    rows: Tensor
    distances: Tensor


def nearest(embeddings: Tensor, queries: Tensor, count: int, earlier_only: bool = False) -> Neighbours:
    """The `count` nearest other rows for each of the rows `queries`, which must be in ascending order.

    With `earlier_only`, a row's neighbours are sought among the rows before it.
    """
    rows = torch.zeros(len(queries), count, dtype=torch.long)
    distances = torch.full((len(queries), count), torch.inf)
    squared_lengths = embeddings.square().sum(1)
    block_size = max(MIN_QUERIES_AT_ONCE, DISTANCES_AT_ONCE // max(1, len(embeddings)))
    for start in range(0, len(queries), block_size):
        block = slice(start, start + block_size)
        query_rows = queries[block]
        end = int(query_rows[-1]) + 1 if earlier_only else len(embeddings)

        # A score is the squared distance less the query's squared length, which does not change the order.
        scores = torch.addmm(squared_lengths[:end], embeddings[query_rows], embeddings[:end].T, alpha=-2)
        if earlier_only:
            first = int(query_rows[0])
            is_not_earlier = torch.arange(first, end) >= query_rows[:, None]
            scores[:, first:].masked_fill_(is_not_earlier, torch.inf)
        else:
            scores[torch.arange(len(query_rows)), query_rows] = torch.inf  # No row is its own neighbour.

        available = min(count, end)
        closest = scores.topk(available, largest=False)
        squared_distances = closest.values + squared_lengths[query_rows, None]
        rows[block, :available] = closest.indices
        distances[block, :available] = squared_distances.clamp(min=0).sqrt()
    return Neighbours(rows, distances)
