"""The objective that a sweep maximises. It sees only finished pictures, so the loss weights cannot change its scale."""

import numpy as np

CLEAR_FACE_CONFIDENCE = 0.5
"""The face detector's confidence from which a face counts in full. The detector reports a face from 0 up."""


def likeness(distances: np.ndarray, impostor_distance: float) -> np.ndarray:
    """How much each morph resembles the source that it resembles less: 1 if equal, 0 if no more than a stranger does.

    `distances` is (morphs, 2), from each morph's embedding to its sources'. For unit embeddings this is their cosine.
    """
    larger_distances = distances.max(1)
    return (1 - (larger_distances / impostor_distance) ** 2).clip(min=0)


def faceness(confidences: np.ndarray) -> np.ndarray:
    """How clearly each morph is a face, from 0 to 1, given the face detector's confidences."""
    return (confidences / CLEAR_FACE_CONFIDENCE).clip(0, 1)


def objective(distances: np.ndarray, impostor_distance: float, confidences: np.ndarray) -> dict[str, float]:
    """The mean over morphs of likeness × faceness, and the mean of each factor.

    So a morph in which no face is found scores nothing, however well it matches.
    """
    morph_likeness = likeness(distances, impostor_distance)
    morph_faceness = faceness(confidences)
    return {
        "objective": float((morph_likeness * morph_faceness).mean()),
        "likeness": float(morph_likeness.mean()),
        "faceness": float(morph_faceness.mean()),
    }
