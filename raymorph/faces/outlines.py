"""dlib's 68 points on master crops, for the methods that warp."""

from functools import cached_property

import dlib
import numpy as np
import torch
from torch import Tensor

from raymorph.faces.detection import DLIB_WEIGHTS, predict_68_points
from raymorph.storage import png
from raymorph.views import MASTER, cut

CROP_SIDE = 320  # At this size, a face has the 200 px that suit the predictor.
# The box that dlib's detector puts on an aligned face, in shares of the crop's side.
FACE_BOX = np.array([(0.2, 0.32), (0.76, 0.88)])
# The median over a few slightly shifted boxes is steadier than the points from any one.
BOX_SHIFTS = ((0, 0), (-0.02, 0), (0.02, 0), (0, -0.02), (0, 0.02))


class Outlines:
    """A finder of the 68 points on master crops. It needs no detection, so it has an answer for every stored face."""

    @cached_property
    def predictor(self) -> dlib.shape_predictor:
        return dlib.shape_predictor(str(DLIB_WEIGHTS.find()))

    def __call__(self, masters: Tensor) -> Tensor:
        """The points (N, 136) of each crop: x and y in turn, in shares of the crop's side."""
        crops = png.to_uint8(cut(masters, MASTER, MASTER, CROP_SIDE))
        channels_last = crops.permute(0, 2, 3, 1).contiguous().cpu().numpy()
        points = np.stack([self._median_points(pixels) for pixels in channels_last])
        return torch.from_numpy(points / CROP_SIDE).flatten(1).to(masters)

    def _median_points(self, pixels: np.ndarray) -> np.ndarray:
        boxes = [(FACE_BOX + shift) * CROP_SIDE for shift in BOX_SHIFTS]
        return np.median([predict_68_points(self.predictor, pixels, box) for box in boxes], axis=0)
