"""What the driver finds out about a user's own FR system, before any worker loads it."""

from functools import partial

import torch

from raymorph.compute.equivalence import response
from raymorph.compute.example_faces import example_faces
from raymorph.compute.layers import Frozen, rewrite
from raymorph.errors import UserError, first_line
from raymorph.recognition.system import System
from raymorph.views import MASTER


def check_embeddings(name: str, system: System) -> None:
    """Refuses a system that does not turn each face into a vector."""
    try:
        embeddings = response(partial(system, view=MASTER), example_faces(2), gradients=False).outputs
    except Exception as error:
        raise UserError(f'"{name}" cannot embed an image ({type(error).__name__}: {first_line(error)})') from None
    if embeddings.shape[:-1] != (2,) or embeddings.shape[-1] < 2:
        raise UserError(f'"{name}" turns 2 images into the shape {tuple(embeddings.shape)}; it must give (2, length)')


def is_differentiable(system: System) -> bool:
    """Whether a gradient that could guide an optimiser reaches the image."""
    try:
        gradients = response(partial(system, view=MASTER), example_faces(2), gradients=True).gradients
    except Exception:  # A user's network can raise anything.
        return False
    return gradients is not None and bool(gradients.isfinite().all() and gradients.any())


def is_changed_by_blind_rewrite(system: System) -> bool:
    """Whether the embeddings change if every layer is rewritten, customised or not, and nothing is checked.

    Release 0.4.0 scored in that way, so what it stored for such a system is wrong. A rewrite that cannot run
    stored nothing.
    """
    faces = example_faces(2)
    plain = response(partial(system, view=MASTER), faces, gradients=False)
    try:
        network = rewrite(system.network.network, torch.float32, spare_customised=False)
        rewritten = response(partial(system.with_network(Frozen(network)), view=MASTER), faces, gradients=False)
    except Exception:
        return False
    return not rewritten.matches(plain)
