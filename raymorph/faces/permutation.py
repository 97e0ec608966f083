"""A seeded shuffle of a range of numbers that is too long to list."""

import numpy as np

ROUNDS = 8
MIN_HALF_BITS = 4
# Two constants of SplitMix64, which spread each bit of a number over the higher ones.
FIRST_MULTIPLIER = 0x9E3779B97F4A7C15
SECOND_MULTIPLIER = 0xBF58476D1CE4E5B9


def permute(numbers: np.ndarray, total: int, seed: int) -> np.ndarray:
    """Where a seeded permutation of range(total) takes the numbers.

    A Feistel network permutes the range up to the next power of four. It is repeated on what lands beyond `total`.
    """
    half_bits = max(MIN_HALF_BITS, (total.bit_length() + 1) // 2)
    round_keys = np.random.default_rng(seed).integers(1 << 63, size=ROUNDS, dtype=np.uint64)
    values = numbers.astype(np.uint64)
    pending = np.arange(len(numbers))
    while len(pending):
        values[pending] = _feistel(values[pending], round_keys, half_bits)
        pending = pending[values[pending] >= total]
    return values.astype(np.int64)


def _feistel(values: np.ndarray, round_keys: np.ndarray, half_bits: int) -> np.ndarray:
    """Permutes numbers of 2 × `half_bits` bits. Each round mixes a hash of one half into the other, and swaps them."""
    left = values >> half_bits
    right = values & ((1 << half_bits) - 1)
    for key in round_keys:
        hashed = (right + key) * FIRST_MULTIPLIER
        hashed = (hashed ^ (hashed >> 31)) * SECOND_MULTIPLIER
        top_bits = hashed >> (64 - half_bits)
        left, right = right, left ^ top_bits
    return left << half_bits | right
