"""dlib's 68 points on master crops, for the methods that warp."""

from functools import cached_property
from typing import Any

import dlib
import numpy as np
import torch
from torch import Tensor

from raymorph.faces.detection import DLIB_WEIGHTS
from raymorph.storage import png
from raymorph.views import MASTER, cut

SIDE = 320  # at which a face has the 200 px that suit the predictor
BOXES = [(0.2 + x, 0.32 + y, 0.76 + x, 0.88 + y) for x, y in ((0, 0), (-0.02, 0), (0.02, 0), (0, -0.02), (0, 0.02))]
"""Where dlib's detector puts an aligned face. The median over a few such boxes is steadier than any one."""


class Outlines:
    """It needs no detection, so it has an answer for every face that was prepared."""

    @cached_property
    def predictor(self) -> Any:
        return dlib.shape_predictor(str(DLIB_WEIGHTS.find()))

    def __call__(self, masters: Tensor) -> Tensor:
        pixels = png.to_bytes(cut(masters, MASTER, MASTER, SIDE)).permute(0, 2, 3, 1).contiguous().cpu().numpy()
        boxes = [dlib.rectangle(*(round(edge * SIDE) for edge in box)) for box in BOXES]
        points = [[[(p.x, p.y) for p in self.predictor(image, box).parts()] for box in boxes] for image in pixels]
        return torch.from_numpy((np.median(points, 1) + 0.5) / SIDE).flatten(1).to(masters)
