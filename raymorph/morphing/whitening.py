"""A change of coordinates in which the FR systems respond about equally to every direction of the latent.

Without it, they respond a thousand times more to some directions than to others. L-BFGS would spend passes on learning
that anew for each morph, so what all faces have in common is measured once.
"""

from collections.abc import Callable

import torch
from torch import Tensor

BATCH = 16
PROBES = 4
"""The number of gradients that are taken from each forward pass."""
DAMPING = 0.3
"""A share of the mean response. Without it, steps run far along directions that training never used."""


def whitening_matrix(embed: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
    """The symmetric (D, D) matrix (E[JᵀJ] + damping)^-½ for `embed`'s Jacobian J, over latents from N(0, I).

    `like` is any latents (N, D); only their length, type and device count.
    """
    gradients = _sample_gradients(embed, like).double().nan_to_num(0, 0, 0)
    responses, directions = torch.linalg.eigh(gradients.T @ gradients)
    relative_responses = responses / responses.mean().clamp(min=1e-30)
    scales = (relative_responses + DAMPING).rsqrt()
    rms_scale = scales.square().mean().sqrt()
    return ((directions * scales / rms_scale) @ directions.T).to(like)


def _sample_gradients(embed: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
    """About 2 D rows vᵀJ, for random directions v of the embedding at random latents.

    The draws are seeded, so every worker finds the same rows.
    """
    random = torch.Generator().manual_seed(0)
    latent_length = like.shape[1]
    latent_count = max(BATCH, 2 * latent_length // PROBES)
    all_latents = torch.randn(latent_count, latent_length, generator=random).to(like)
    gradients = []
    for latents in all_latents.split(BATCH):
        with torch.enable_grad():
            embeddings = embed(latents.requires_grad_())
        probes = torch.randn(PROBES, *embeddings.shape, generator=random).to(like)
        for probe in probes:
            (gradient,) = torch.autograd.grad(embeddings, latents, probe, retain_graph=True)
            gradients.append(gradient)
    return torch.cat(gradients)
