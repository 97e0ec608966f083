"""The closest pairs among any number of points, in bounded memory.

A pair is a cell above the diagonal of the N × N matrix of squared distances, numbered row × N + column. Pairs are
ordered by their distance and then by that number, so a search can go on exactly where the one before it stopped.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

DISTANCES_AT_ONCE = 1 << 22
PAIRS_PER_SEARCH = 1 << 19  # Each search goes through the whole matrix.
PAIRS_PER_LIST = 4096  # Python's numbers take more memory than NumPy's, so few are converted at a time.


class _ScoredPair(NamedTuple):
    distance: float
    cell: int


class _ScoredPairs(NamedTuple):
    distances: np.ndarray
    cells: np.ndarray


def closest_pairs(points: Tensor, class_ends: np.ndarray, count: int) -> Iterator[tuple[int, int]]:
    """The `count` closest pairs of rows, closest first. A row pairs with the later ones before its class's end."""
    partner_counts = class_ends - 1 - np.arange(len(points))
    remaining = min(count, int(partner_counts.sum()))
    last_pair = _ScoredPair(distance=-np.inf, cell=-1)
    while remaining:
        pairs = _search(points, class_ends, after=last_pair, count=min(remaining, PAIRS_PER_SEARCH))
        for start in range(0, len(pairs.cells), PAIRS_PER_LIST):
            for cell in pairs.cells[start : start + PAIRS_PER_LIST].tolist():
                yield divmod(cell, len(points))
        remaining -= len(pairs.cells)
        last_pair = _ScoredPair(pairs.distances[-1], pairs.cells[-1])


def _search(points: Tensor, class_ends: np.ndarray, after: _ScoredPair, count: int) -> _ScoredPairs:
    """The first `count` pairs that come after the pair `after`, in order."""
    candidates: list[_ScoredPairs] = []
    limit = np.inf  # Once there are enough candidates, only a closer pair than the farthest of them matters.
    for first_row, block in _distance_blocks(points, class_ends):
        has_limit = limit != np.inf
        block_limit = limit if has_limit else _limit_within(block, after, count)
        candidates.append(_pairs_in_block(block, first_row, after, block_limit))

        candidate_count = sum(len(pairs.cells) for pairs in candidates)
        if candidate_count >= (2 * count if has_limit else count):
            closest = _closest(candidates, count)
            candidates = [closest]
            limit = closest.distances[-1]
    return _closest(candidates, count)


def _distance_blocks(points: Tensor, class_ends: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The matrix a few rows at a time, each block with the index of its first row, which is also its first column.

    A cell that is no pair holds infinity.
    """
    squared_lengths = points.square().sum(1)
    rows_per_block = max(1, DISTANCES_AT_ONCE // len(points))
    for first_row in range(0, len(points), rows_per_block):
        rows = slice(first_row, first_row + rows_per_block)
        # This is |a|² + |b|² − 2ab. torch.cdist would copy all the later rows for each block.
        length_sums = squared_lengths[rows, None] + squared_lengths[first_row:]
        block = length_sums.addmm_(points[rows], points[first_row:].T, alpha=-2).numpy()
        block[np.tril_indices(len(block))] = np.inf
        for class_end in np.unique(class_ends[rows]):
            is_in_class = class_ends[rows] == class_end
            block[is_in_class, class_end - first_row :] = np.inf
        yield first_row, block


def _limit_within(block: np.ndarray, after: _ScoredPair, count: int) -> float:
    """A distance below which this block alone has enough new pairs, or infinity if it has too few."""
    new_distances = block[block > after.distance]
    if new_distances.size <= count:
        return np.inf
    return np.nextafter(np.partition(new_distances, count)[count], np.inf)


def _pairs_in_block(block: np.ndarray, first_row: int, after: _ScoredPair, limit: float) -> _ScoredPairs:
    """The pairs of a block that come after the pair `after` and are closer than `limit`."""
    block_width = block.shape[1]
    matrix_width = first_row + block_width
    is_in_range = (block < limit) & (block >= after.distance)
    rows, columns = np.divmod(np.flatnonzero(is_in_range), block_width)
    distances = block[rows, columns]
    cells = (first_row + rows) * matrix_width + first_row + columns
    is_new = (distances > after.distance) | (cells > after.cell)
    return _ScoredPairs(distances[is_new], cells[is_new])


def _closest(candidates: list[_ScoredPairs], count: int) -> _ScoredPairs:
    """The first `count` of all the candidates, in order."""
    distances = np.concatenate([pairs.distances for pairs in candidates])
    cells = np.concatenate([pairs.cells for pairs in candidates])
    order = distances.argsort(kind="stable")[:count]  # Ties are already in the order of their cells.
    return _ScoredPairs(distances[order], cells[order])
