"""The scaled parts of a photo that a detector looks at. Beyond the photo's border, its edge repeats."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from raymorph.faces.geometry import box_centre, box_size

MARGIN_SHARE = 0.2  # This much is added on every side of a whole photo, so that a face that fills the frame is found.
LARGE_SIDE = 2048
REDUCING_GAP = 2  # Pillow first shrinks a photo cheaply, by a whole factor, to no less than twice the size asked for.


def is_large(photo: Image.Image) -> bool:
    """Whether a photo is so large that it is worked on in parts, which bounds time and memory."""
    return max(photo.size) > LARGE_SIDE


def pad_with_edge(pixels: np.ndarray, margin: int) -> np.ndarray:
    """The pixels (H, W, 3) with their edge repeated `margin` times on every side."""
    return np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)), mode="edge")


@dataclass(frozen=True)
class Window:
    """A scaled part of a photo, which converts points between its coordinates and the photo's."""

    pixels: np.ndarray
    """RGB bytes (H, W, 3)."""
    scale: float
    offset: np.ndarray
    """Where the photo's top left corner lies in the window, as (x, y)."""

    def to_photo(self, points: np.ndarray) -> np.ndarray:
        return (points - self.offset.astype(points.dtype)) / self.scale

    def from_photo(self, points: np.ndarray) -> np.ndarray:
        return points * self.scale + self.offset

    def cropped(self, box: np.ndarray) -> Window:
        """The part of this window within a box of the photo."""
        (left, top), (right, bottom) = self.from_photo(box).round().clip(0).astype(int)
        pixels = np.ascontiguousarray(self.pixels[top : bottom + 1, left : right + 1])
        return Window(pixels, self.scale, self.offset - (left, top))


def whole_photo(photo: Image.Image, side: int) -> Window:
    """The photo with its longer side at `side`, and a margin."""
    scale = side / max(photo.size)
    width = max(1, round(photo.width * scale))
    height = max(1, round(photo.height * scale))
    reducing_gap = REDUCING_GAP if is_large(photo) else None
    scaled = photo.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=reducing_gap)
    margin = round(MARGIN_SHARE * side)
    return Window(pad_with_edge(np.asarray(scaled), margin), scale, offset=np.array([margin, margin]))


def close_up(photo: Image.Image, box: np.ndarray, face_side: int, side: int) -> Window:
    """A square of `side` pixels, with the face in `box` at its middle and `face_side` pixels wide."""
    scale = face_side / max(float(box_size(box).mean()), 1)
    top_left = (box_centre(box) * scale - side / 2).round().astype(int)

    # These are the columns and rows of the scaled photo that the window shows. Clipping them repeats its edge.
    left, top = top_left
    columns = (left + np.arange(side)).clip(0, max(0, int(photo.width * scale) - 1))
    rows = (top + np.arange(side)).clip(0, max(0, int(photo.height * scale) - 1))

    # Only the part that is shown gets scaled.
    part_box = (
        columns[0] / scale,
        rows[0] / scale,
        min((columns[-1] + 1) / scale, photo.width),
        min((rows[-1] + 1) / scale, photo.height),
    )
    part_size = (columns[-1] - columns[0] + 1, rows[-1] - rows[0] + 1)
    part = np.asarray(photo.resize(part_size, Image.Resampling.BICUBIC, part_box, REDUCING_GAP))
    pixels = part[rows - rows[0]].take(columns - columns[0], axis=1)
    return Window(pixels, scale, offset=-top_left)
