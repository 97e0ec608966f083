"""Keeping a few rows of a long stream, for plots and galleries. No metric is computed from them."""

import numpy as np


class LowestRows:
    """The `size` rows with the lowest keys so far, lowest first. Rows come and are kept as columns of equal length."""

    def __init__(self, size: int) -> None:
        self.columns: list[np.ndarray] = []
        self._size = size
        self._keys = np.empty(0)

    def offer(self, keys: np.ndarray, *columns: np.ndarray) -> None:
        """Keeps those of the new rows whose keys are low enough. On equal keys the earlier row wins."""
        all_keys = np.concatenate([self._keys, keys])
        if self.columns:
            columns = tuple(np.concatenate([old, new]) for old, new in zip(self.columns, columns, strict=True))
        kept_rows = all_keys.argsort(kind="stable")[: self._size]
        self._keys = all_keys[kept_rows]
        self.columns = [column[kept_rows] for column in columns]


class RandomRows(LowestRows):
    """A uniform sample of `size` rows. Each row gets a random key, so the first few kept are a uniform sample too."""

    def __init__(self, size: int, seed: int) -> None:
        super().__init__(size)
        self._random = np.random.default_rng(seed)

    def add(self, *columns: np.ndarray) -> None:
        """Gives each of the new rows its chance to be in the sample."""
        row_count = len(columns[0])
        self.offer(self._random.random(row_count), *columns)
