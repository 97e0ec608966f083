"""What the driver finds out about a user's own FR system, before any worker loads it."""

from functools import partial

import torch

from raymorph.compute.equivalence import Response, measure_response
from raymorph.compute.example_faces import example_faces
from raymorph.compute.frozen import Frozen
from raymorph.compute.rewriting import rewrite
from raymorph.errors import UserError, first_line
from raymorph.recognition.system import System
from raymorph.views import MASTER

FACE_COUNT = 2


def _embed_examples(system: System, *, gradients: bool = False) -> Response:
    return measure_response(partial(system, view=MASTER), example_faces(FACE_COUNT), gradients=gradients)


def check_embeddings(name: str, system: System) -> None:
    """Refuses a system that does not turn each face into a vector."""
    try:
        shape = tuple(_embed_examples(system).outputs.shape)
    except Exception as error:
        raise UserError(f'"{name}" cannot embed an image ({type(error).__name__}: {first_line(error)})') from None
    if shape[:-1] != (FACE_COUNT,) or shape[-1] < 2:
        raise UserError(
            f'"{name}" turns {FACE_COUNT} images into the shape {shape}; it must give ({FACE_COUNT}, length)'
        )


def is_differentiable(system: System) -> bool:
    """Whether a gradient that could guide an optimiser reaches the image."""
    try:
        gradients = _embed_examples(system, gradients=True).gradients
    except Exception:  # A user's network can raise anything.
        return False
    return gradients is not None and bool(gradients.isfinite().all() and gradients.any())


def is_changed_by_blind_rewrite(system: System) -> bool:
    """Whether the embeddings change if every layer is rewritten, customised or not, and nothing is checked.

    Release 0.4.0 scored in that way, so what it stored for such a system is wrong. A rewrite that cannot run
    stored nothing.
    """
    plain = _embed_examples(system)
    try:
        network = rewrite(system.network.network, torch.float32, spare_customised=False)
        rewritten = _embed_examples(system.with_network(Frozen(network)))
    except Exception:
        return False
    return not rewritten.matches(plain)
