"""Weights and pictures that follow from names and shapes alone, so that other code can be given the same."""

import hashlib
import math
import zlib

import numpy as np
import torch

_POOL = torch.tensor(np.random.RandomState(0).uniform(-1, 1, 1_000_003), dtype=torch.float32)


def _uniform(name, shape):
    """In −1 to 1. Going round one pool is much quicker than drawing a hundred million numbers."""
    count = math.prod(shape)
    start = zlib.crc32(name.encode()) % len(_POOL)
    if start + count <= len(_POOL):
        return _POOL[start : start + count].clone().view(shape)
    return _POOL.roll(-start).repeat(count // len(_POOL) + 1).resize_(shape)


def weights(layout):
    state = {}
    for name, shape in layout.items():
        values = _uniform(name, shape)
        layer, _, kind = name.rpartition(".")
        if len(shape) > 1:
            values *= math.sqrt(4.5 / math.prod(shape[1:]))
        elif kind in ("bias", "running_mean"):
            values *= 0.02
        elif f"{layer}.running_var" in layout:
            values = 1 + 0.4 * values
            if f"{layer}.weight" in layout:  # A few small variances make BatchNorm's epsilon count.
                values[::16] *= 1e-2 if kind == "weight" else 1e-4
        else:  # PReLU's slopes
            values = 0.3 + 0.2 * values
        if kind == "running_mean":
            values[::16] *= 1e-2
        state[name] = values
    return state


def pictures(size):
    """Two, as bytes (2, size, size, RGB): coloured patches of different sizes, with noise."""
    patches = [torch.nn.functional.interpolate(_uniform(f"{n}", (1, 3, n, n)), size) for n in (2, 9)]
    pixels = 128 + 100 * torch.cat(patches) + 27 * _uniform("noise", (2, 3, size, size))
    return pixels.to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def summary(embeddings):
    """Two projections of each. They move about as far as the whole embedding does."""
    return (embeddings @ (3**0.5 * _uniform("summary", (embeddings.shape[1], 2)))).flatten().tolist()


def layout_digest(layout):
    return hashlib.sha256(repr(sorted((name, *shape) for name, shape in layout.items())).encode()).hexdigest()[:12]
