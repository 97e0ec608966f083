"""The scaled parts of a photo that a detector looks at. Beyond the photo's border, its edge repeats."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

MARGIN = 0.2  # added on every side of a whole photo, so that a face that fills the frame is found
LARGE_SIDE = 2048


def is_large(photo: Image.Image) -> bool:
    """Whether a photo is worked on in parts, which bounds time and memory."""
    return max(photo.size) > LARGE_SIDE


@dataclass(frozen=True)
class Window:
    """A scaled part of a photo, with the way between its coordinates and the photo's."""

    pixels: np.ndarray
    """RGB bytes (H, W, 3)."""
    scale: float
    offset: np.ndarray
    """Where the photo's top left corner lies in the window, as (x, y)."""

    def to_photo(self, points: np.ndarray) -> np.ndarray:
        return (points - self.offset.astype(points.dtype)) / self.scale

    def from_photo(self, points: np.ndarray) -> np.ndarray:
        return points * self.scale + self.offset

    def cropped(self, box: np.ndarray) -> "Window":
        """The part of this window within a box of the photo."""
        (left, top), (right, bottom) = self.from_photo(box).round().clip(0).astype(int)
        pixels = np.ascontiguousarray(self.pixels[top : bottom + 1, left : right + 1])
        return Window(pixels, self.scale, self.offset - (left, top))


def whole_photo(photo: Image.Image, side: int) -> Window:
    """The photo with its longer side at `side`, and a margin."""
    scale = side / max(photo.size)
    margin = round(MARGIN * side)
    size = max(1, round(photo.width * scale)), max(1, round(photo.height * scale))
    scaled = photo.resize(size, Image.Resampling.BICUBIC, reducing_gap=2 if is_large(photo) else None)
    pixels = np.pad(np.asarray(scaled), ((margin, margin), (margin, margin), (0, 0)), mode="edge")
    return Window(pixels, scale, np.array([margin, margin]))


def close_up(photo: Image.Image, box: np.ndarray, face_side: int, side: int) -> Window:
    """A square of `side` pixels, in whose middle the face in `box` has `face_side` of them."""
    scale = face_side / max(float((box[1] - box[0]).mean()), 1)
    corner = (box.mean(axis=0) * scale - side / 2).round().astype(int)
    columns = (corner[0] + np.arange(side)).clip(0, max(0, int(photo.width * scale) - 1))
    rows = (corner[1] + np.arange(side)).clip(0, max(0, int(photo.height * scale) - 1))
    right = min((columns[-1] + 1) / scale, photo.width)
    bottom = min((rows[-1] + 1) / scale, photo.height)
    size = columns[-1] - columns[0] + 1, rows[-1] - rows[0] + 1
    part = photo.resize(size, Image.Resampling.BICUBIC, (columns[0] / scale, rows[0] / scale, right, bottom), 2)
    return Window(np.asarray(part)[rows - rows[0]].take(columns - columns[0], axis=1), scale, -corner)
