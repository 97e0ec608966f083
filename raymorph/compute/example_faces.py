"""Drawn faces, on which two forms of a network are compared.

Noise would not do: it leaves a trained network's face detectors idle, so a fault among them would not show.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from raymorph.views import MASTER, View, cut

SIDE = 128
GRAIN = 0.02
"""Without grain, neighbouring pixels would tie in a max-pooling layer, and rounding would decide its gradient."""
EDGE_SHARPNESS = 20
SHADE = 0.2
"""How much darker a face's right edge is than its left."""

# The colours of the background, the hair and the skin. They span the range from black to white.
PALETTES = (
    ((0.80, 0.85, 0.90), (0.25, 0.15, 0.10), (0.85, 0.65, 0.55)),
    ((0.02, 0.02, 0.02), (0.10, 0.08, 0.08), (0.40, 0.26, 0.20)),
    ((1.00, 1.00, 1.00), (0.80, 0.70, 0.40), (0.98, 0.85, 0.78)),
)


class _Ellipse(NamedTuple):
    """A patch of colour, in shares of the image's side."""

    centre_x: float
    centre_y: float
    half_width: float
    half_height: float
    colour: Tensor


def example_faces(count: int, view: View = MASTER, size: int = SIDE) -> Tensor:
    """Up to three faces (count, 3, size, size) that show `view`, RGB in [0, 1]. They are the same at every call."""
    faces = torch.stack([_draw_face(*torch.tensor(palette)) for palette in PALETTES[:count]])
    faces = cut(faces, MASTER, view, size)
    grain = GRAIN * torch.randn(faces.shape, generator=torch.Generator().manual_seed(0))
    return (faces + grain).clamp(0, 1)


def _draw_face(background: Tensor, hair: Tensor, skin: Tensor) -> Tensor:
    """A face in the master crop's framing, made of soft ellipses and lit from one side."""
    x = torch.linspace(0, 1, SIDE)
    y = x[:, None]
    face = background[:, None, None].expand(3, SIDE, SIDE)
    for centre_x, centre_y, half_width, half_height, colour in _facial_features(hair, skin):
        radius = torch.hypot((x - centre_x) / half_width, (y - centre_y) / half_height)
        coverage = torch.sigmoid(EDGE_SHARPNESS * (1 - radius))
        face = face.lerp(colour[:, None, None], coverage)
    return face * (1 - SHADE * x)


def _facial_features(hair: Tensor, skin: Tensor) -> list[_Ellipse]:
    """The ellipses of a face, from the back to the front."""
    white = torch.full((3,), 0.9)
    lips = skin * torch.tensor([0.85, 0.55, 0.6])
    ellipses = [
        _Ellipse(0.50, 0.42, 0.33, 0.36, hair),
        _Ellipse(0.50, 1.00, 0.18, 0.25, 0.8 * skin),  # neck
        _Ellipse(0.50, 0.56, 0.27, 0.35, skin),
        _Ellipse(0.50, 0.60, 0.05, 0.04, 0.75 * skin),  # nose
        _Ellipse(0.50, 0.72, 0.10, 0.03, lips),
    ]
    for eye_x in (0.38, 0.62):
        ellipses.append(_Ellipse(eye_x, 0.41, 0.07, 0.015, hair))  # brow
        ellipses.append(_Ellipse(eye_x, 0.47, 0.05, 0.02, white))
        ellipses.append(_Ellipse(eye_x, 0.47, 0.02, 0.02, 0.3 * hair))  # iris
    return ellipses
