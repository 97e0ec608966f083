"""Cutting the master crop out of a photo, by the eyes and the mouth, as FFHQ does (Karras et al., 2019, appendix A).

Points and vectors are complex numbers here, x + iy, so that a product is a rotation with a scaling.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from raymorph.faces.detection import FACE_DETECTORS, NO_FACE
from raymorph.faces.geometry import EYES, LEFT_EYE, MOUTH_CORNERS, RIGHT_EYE
from raymorph.faces.photos import UnusablePhoto
from raymorph.faces.windows import is_large, pad_with_edge
from raymorph.storage.contents import FileContents

Align = Callable[[Image.Image], tuple[Image.Image, np.ndarray]]
"""A function from a photo to the crop of its main face, and the landmarks in that crop."""

# FFHQ's proportions. The frame's side is the larger of the first two.
SIDE_IN_EYE_DISTANCES = 4
SIDE_IN_EYE_TO_MOUTH_DISTANCES = 3.6
CENTRE_BELOW_EYES = 0.1  # as a share of the way to the mouth


@dataclass(frozen=True)
class Aligner:
    """What a worker needs to crop a collection's photos, including the detector's weights."""

    detector: str
    master_size: int
    weights: FileContents

    @classmethod
    def from_settings(cls, prepared: Mapping[str, Any]) -> Aligner:
        """The aligner for the recorded settings of `prepare`."""
        detector = prepared["detector"]
        return cls(detector, prepared["master_size"], FACE_DETECTORS[detector].weights.read_verified())

    def load(self) -> Align:
        """Loads the detector, and returns the function that crops a photo.

        That function raises `UnusablePhoto` if the photo has no face, or no single main one.
        """
        with self.weights.on_disk() as path:
            find_landmarks = FACE_DETECTORS[self.detector].load(path)

        def align_main_face(photo: Image.Image) -> tuple[Image.Image, np.ndarray]:
            landmarks = find_landmarks(photo)
            if landmarks is None:
                raise UnusablePhoto(NO_FACE)
            return align(photo, landmarks, self.master_size)

        return align_main_face


@dataclass(frozen=True)
class _CropFrame:
    """The square of a photo, perhaps tilted, that becomes the crop."""

    top_left: complex
    top_edge: complex
    """The vector from the top left corner to the top right one."""
    side: float

    def corners(self) -> np.ndarray:
        return self.top_left + self.top_edge * np.array([0, 1, 1j, 1 + 1j])


def align(photo: Image.Image, landmarks: np.ndarray, size: int) -> tuple[Image.Image, np.ndarray]:
    """The crop, and the landmarks in its pixels. Where the frame leaves the photo, the photo's edge repeats."""
    points = landmarks @ np.array([1, 1j])
    frame = _frame_around(points)
    points_in_crop = (points - frame.top_left) / frame.top_edge * size
    landmarks_in_crop = np.stack([points_in_crop.real, points_in_crop.imag], axis=1)

    if is_large(photo):
        photo, frame = _surroundings(photo, frame, size)
    return _cut_out(photo, frame, size), landmarks_in_crop


def _frame_around(landmarks: np.ndarray) -> _CropFrame:
    """FFHQ's frame for five complex landmarks."""
    between_eyes = landmarks[EYES].mean()
    eye_to_eye = landmarks[RIGHT_EYE] - landmarks[LEFT_EYE]
    eye_to_mouth = landmarks[MOUTH_CORNERS].mean() - between_eyes
    rightward = eye_to_eye - 1j * eye_to_mouth
    if not abs(rightward) > 0:  # The landmarks coincide, or are NaN.
        raise UnusablePhoto(NO_FACE)

    side = max(SIDE_IN_EYE_DISTANCES * abs(eye_to_eye), SIDE_IN_EYE_TO_MOUTH_DISTANCES * abs(eye_to_mouth))
    top_edge = side * rightward / abs(rightward)
    centre = between_eyes + CENTRE_BELOW_EYES * eye_to_mouth
    diagonal = (1 + 1j) * top_edge
    return _CropFrame(centre - diagonal / 2, top_edge, side)


def _surroundings(photo: Image.Image, frame: _CropFrame, size: int) -> tuple[Image.Image, _CropFrame]:
    """The part of a photo that a frame covers, at no more than four times the crop's detail, and the frame in it."""
    reduction = max(1, int(abs(frame.top_edge) / (2 * size)))
    corners = frame.corners()
    border = 4 * reduction  # The bicubic filter reads beyond the frame.
    left = int(np.clip(corners.real.min() - border, 0, photo.width - 1))
    top = int(np.clip(corners.imag.min() - border, 0, photo.height - 1))
    right = int(np.clip(corners.real.max() + border, left + 1, photo.width))
    bottom = int(np.clip(corners.imag.max() + border, top + 1, photo.height))
    part = photo.reduce(reduction, (left, top, right, bottom))

    top_left = (frame.top_left - complex(left, top)) / reduction
    top_edge = frame.top_edge / reduction
    return part, _CropFrame(top_left, top_edge, side=abs(top_edge))


def _cut_out(photo: Image.Image, frame: _CropFrame, size: int) -> Image.Image:
    """What a frame holds, upright and `size` pixels wide."""
    margin = int(_overhang(photo, frame)) + 2  # The bicubic filter reads two pixels further.
    padded = Image.fromarray(pad_with_edge(np.asarray(photo), margin))

    # An affine transform does not filter, so it makes a larger crop, which a filtering resize then reduces.
    larger_size = size * int(np.ceil(frame.side / size))
    pixel_step = frame.top_edge / larger_size
    origin = frame.top_left + margin * (1 + 1j)
    matrix = (pixel_step.real, -pixel_step.imag, origin.real, pixel_step.imag, pixel_step.real, origin.imag)
    larger_crop = padded.transform((larger_size, larger_size), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)
    return larger_crop.resize((size, size), Image.Resampling.LANCZOS)


def _overhang(photo: Image.Image, frame: _CropFrame) -> float:
    """How many pixels a frame reaches beyond the photo, on the side where it reaches furthest."""
    corners = frame.corners()
    xs = corners.real
    ys = corners.imag
    return max(0, -xs.min(), -ys.min(), xs.max() - photo.width, ys.max() - photo.height)
