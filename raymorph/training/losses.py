"""WALI's losses, named and numbered as in the paper. Each is a mean over the batch."""

from collections.abc import Callable

import torch
from torch import Tensor

from raymorph.views import View

PENALTY_WEIGHT = 10  # λ in eq. 3
GROUP = 4  # Training pairs are formed inside consecutive groups of this many images.
FACE_CENTRE, FACE_RADII = (0.5, 0.622), (0.227, 0.253)  # brows to chin, in shares of the master crop

Joint = tuple[Tensor, Tensor]  # images and their latents


def gradient_penalties(
    critic: Callable[[Tensor, Tensor], Tensor], real: Joint, fake: Joint, mix: Tensor
) -> tuple[Tensor, Tensor]:
    """R_x and R_z (eqs. 7 and 8), at the share `mix` (N,) of the way from fake to real."""
    images = torch.lerp(fake[0], real[0], mix.view(-1, 1, 1, 1)).detach().requires_grad_()
    latents = torch.lerp(fake[1], real[1], mix.view(-1, 1)).detach().requires_grad_()
    slopes = torch.autograd.grad(critic(images, latents).sum(), (images, latents), create_graph=True)
    r_x, r_z = ((slope.flatten(1).norm(dim=1) - 1).square().mean() for slope in slopes)
    return r_x, r_z


def critic_loss(gap: Tensor, r_x: Tensor, r_z: Tensor) -> Tensor:
    """Eq. 3, where `gap` is s_real − s_fake."""
    return PENALTY_WEIGHT * (r_x + r_z) - gap


def pixel_loss(images: Tensor, reconstructions: Tensor) -> Tensor:
    return (images - reconstructions).square().mean()


def edge_loss(images: Tensor, reconstructions: Tensor) -> Tensor:
    error = images - reconstructions
    return error.diff(dim=-1).square().mean() + error.diff(dim=-2).square().mean()


def face_weights(view: View, size: int, focus: float) -> Tensor:
    """Factors (size, size) for an error, whose squares average 1 and are `focus` lower outside the face."""
    along = view.width * (torch.arange(size) + 0.5) / size
    (x, y), (wide, high) = FACE_CENTRE, FACE_RADII
    reach = ((view.left + along - x) / wide).square() + ((view.top + along[:, None] - y) / high).square()
    weights = 1 - focus * torch.sigmoid(4 * (reach - 1))
    return (weights / weights.mean()).sqrt()


def focal_frequency_loss(images: Tensor, reconstructions: Tensor) -> Tensor:
    """Jiang et al. (2021): squared error per frequency, weighted by that error's share of the channel's largest."""
    power = torch.view_as_real(torch.fft.fft2(images - reconstructions, norm="ortho")).square().sum(-1)
    error = power.detach().sqrt()
    return (power * error / error.amax((-2, -1), keepdim=True).clamp(min=1e-12)).mean()


def partners(batch: Tensor) -> Tensor:
    """Each sample's partner in a training morph: the next one in its group."""
    return batch.unflatten(0, (-1, GROUP)).roll(-1, 1).flatten(0, 1)
