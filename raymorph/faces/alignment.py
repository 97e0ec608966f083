"""The master crop: FFHQ's framing (Karras et al., 2019, appendix A), from the eyes and the mouth."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from raymorph.faces.detection import DETECTORS, NO_FACE
from raymorph.faces.photos import UnusablePhoto
from raymorph.faces.windows import is_large
from raymorph.storage.contents import FileContents

Align = Callable[[Image.Image], tuple[Image.Image, np.ndarray]]
UNIT_SQUARE = np.array([0, 1, 1j, 1 + 1j])


@dataclass(frozen=True)
class Aligner:
    """A collection's way from photo to crop. It takes its detector's weights along to a worker."""

    detector: str
    master_size: int
    weights: FileContents

    @classmethod
    def of(cls, prepared: Mapping[str, Any]) -> "Aligner":
        """`prepared` has the settings of `prepare`."""
        return cls(prepared["detector"], prepared["master_size"], DETECTORS[prepared["detector"]][0].read_verified())

    def load(self) -> Align:
        """The function that aligns a photo's main face. A photo with none, or with a toss-up, is `UnusablePhoto`."""
        with self.weights.on_disk() as path:
            detect = DETECTORS[self.detector][1](path)

        def aligned(photo: Image.Image) -> tuple[Image.Image, np.ndarray]:
            if (landmarks := detect(photo)) is None:
                raise UnusablePhoto(NO_FACE)
            return align(photo, landmarks, self.master_size)

        return aligned


def align(photo: Image.Image, landmarks: np.ndarray, size: int) -> tuple[Image.Image, np.ndarray]:
    """The crop, and the landmarks in its pixels. Where the frame leaves the photo, the photo's edge repeats."""
    points = landmarks @ np.array([1, 1j])  # As complex numbers, a product is a rotation with a scaling.
    eyes = points[:2].mean()
    eye_to_eye, eye_to_mouth = points[1] - points[0], points[3:].mean() - eyes
    rightward = eye_to_eye - 1j * eye_to_mouth
    side = max(4 * abs(eye_to_eye), 3.6 * abs(eye_to_mouth))
    if not abs(rightward) > 0:  # The landmarks coincide, or are NaN.
        raise UnusablePhoto(NO_FACE)
    across = side * rightward / abs(rightward)
    corner = eyes + 0.1 * eye_to_mouth - (1 + 1j) * across / 2
    moved = (points - corner) / across * size

    if is_large(photo):
        photo, corner, across = _surroundings(photo, corner, across, size)
        side = abs(across)
    # An affine transform does not filter, so it makes a larger crop, which a filtering resize then reduces.
    large = size * int(np.ceil(side / size))
    corners = corner + across * UNIT_SQUARE
    outside = max(0, -corners.real.min(), -corners.imag.min())
    margin = int(max(outside, corners.real.max() - photo.width, corners.imag.max() - photo.height)) + 2
    padded = Image.fromarray(np.pad(np.asarray(photo), ((margin, margin), (margin, margin), (0, 0)), mode="edge"))
    step, origin = across / large, corner + margin * (1 + 1j)
    matrix = (step.real, -step.imag, origin.real, step.imag, step.real, origin.imag)
    crop = padded.transform((large, large), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)
    return crop.resize((size, size), Image.Resampling.LANCZOS), np.stack([moved.real, moved.imag], axis=1)


def _surroundings(
    photo: Image.Image, corner: complex, across: complex, size: int
) -> tuple[Image.Image, complex, complex]:
    """The part of a photo that a frame covers, at no more than four times the crop's detail, and the frame in it."""
    reduction = max(1, int(abs(across) / (2 * size)))
    corners = corner + across * UNIT_SQUARE
    border = 4 * reduction  # for the bicubic filter
    left = int(np.clip(corners.real.min() - border, 0, photo.width - 1))
    top = int(np.clip(corners.imag.min() - border, 0, photo.height - 1))
    right = int(np.clip(corners.real.max() + border, left + 1, photo.width))
    bottom = int(np.clip(corners.imag.max() + border, top + 1, photo.height))
    part = photo.reduce(reduction, (left, top, right, bottom))
    return part, (corner - complex(left, top)) / reduction, across / reduction
