"""Boxes and landmarks, as (x, y) points in a picture whose top left pixel covers (0, 0) to (1, 1).

A box (2, 2) is its top left and bottom right corners. A face's landmarks (5, 2) are the eyes' centres, the nose's tip
and the mouth's corners. Left and right are those of the picture, and left comes first.
"""

import numpy as np

# The rows of a face's landmarks.
LEFT_EYE = 0
RIGHT_EYE = 1
EYES = slice(0, 2)
MOUTH_CORNERS = slice(3, 5)

SAME_FACE_OVERLAP = 0.3  # Two boxes with a larger intersection over union frame one face.


def box_width(box: np.ndarray) -> float:
    return box[1, 0] - box[0, 0]


def box_size(box: np.ndarray) -> np.ndarray:
    """The width and the height of a box."""
    return box[1] - box[0]


def box_centre(box: np.ndarray) -> np.ndarray:
    return box.mean(axis=0)


def is_same_face(box: np.ndarray, other_box: np.ndarray) -> bool:
    """Whether two boxes overlap so much that they frame one face."""
    top_left = np.maximum(box[0], other_box[0])
    bottom_right = np.minimum(box[1], other_box[1])
    intersection = (bottom_right - top_left).clip(0).prod()
    union = box_size(box).prod() + box_size(other_box).prod() - intersection
    return float(intersection / max(union, 1e-9)) > SAME_FACE_OVERLAP


def box_around(landmarks: np.ndarray) -> np.ndarray:
    """A square that is in proportion to a face, whether it looks ahead or aside."""
    eye_to_eye = np.linalg.norm(landmarks[RIGHT_EYE] - landmarks[LEFT_EYE])
    eye_to_mouth = np.linalg.norm(landmarks[MOUTH_CORNERS].mean(axis=0) - landmarks[EYES].mean(axis=0))
    half_side = np.maximum(eye_to_eye, eye_to_mouth)
    centre = landmarks.mean(axis=0)
    return np.array([centre - half_side, centre + half_side])
