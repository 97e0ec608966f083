"""The coordinates that warping and splicing share: (x, y) in shares of the picture's side."""

import numpy as np
from torch import Tensor


def pixel_centres(side: int) -> np.ndarray:
    """The centre of each pixel of a square picture, (side, side, 2)."""
    steps = (np.arange(side) + 0.5) / side
    return np.stack(np.meshgrid(steps, steps), -1)


def outline_points(outlines: Tensor) -> np.ndarray:
    """Flat outlines as points (N, 68, 2), kept just inside the picture."""
    return outlines.view(len(outlines), -1, 2).clamp(0.005, 0.995).cpu().double().numpy()
