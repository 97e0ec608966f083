"""WALI's losses, named and numbered as in the paper. Each is a mean over the batch."""

from collections.abc import Callable

import torch
from torch import Tensor

from raymorph.views import View

PENALTY_WEIGHT = 10
"""λ in eq. 3."""
GROUP_SIZE = 4
"""Training pairs are formed inside consecutive groups of this many images."""

# The ellipse that holds a face from the brows to the chin: x and y, in shares of the master crop.
FACE_CENTRE = (0.5, 0.622)
FACE_RADII = (0.227, 0.253)
FACE_EDGE_SHARPNESS = 4

Joint = tuple[Tensor, Tensor]
"""Images and their latents, which the critic scores together."""


def gradient_penalties(
    critic: Callable[[Tensor, Tensor], Tensor], real: Joint, fake: Joint, mix: Tensor
) -> tuple[Tensor, Tensor]:
    """The penalties R_x and R_z (eqs. 7 and 8), at the share `mix` (N,) of the way from fake to real."""
    real_images, real_latents = real
    fake_images, fake_latents = fake
    images = torch.lerp(fake_images, real_images, mix.view(-1, 1, 1, 1)).detach().requires_grad_()
    latents = torch.lerp(fake_latents, real_latents, mix.view(-1, 1)).detach().requires_grad_()
    total_score = critic(images, latents).sum()
    image_gradients, latent_gradients = torch.autograd.grad(total_score, (images, latents), create_graph=True)
    return _unit_norm_penalty(image_gradients), _unit_norm_penalty(latent_gradients)


def _unit_norm_penalty(gradients: Tensor) -> Tensor:
    return (gradients.flatten(1).norm(dim=1) - 1).square().mean()


def critic_loss(gap: Tensor, r_x: Tensor, r_z: Tensor) -> Tensor:
    """The critic's loss (eq. 3), where `gap` is s_real − s_fake and `r_x` and `r_z` are the gradient penalties."""
    return PENALTY_WEIGHT * (r_x + r_z) - gap


def pixel_loss(images: Tensor, reconstructions: Tensor) -> Tensor:
    """The mean squared error."""
    return (images - reconstructions).square().mean()


def edge_loss(images: Tensor, reconstructions: Tensor) -> Tensor:
    """The mean squared error of the steps between neighbouring pixels, across plus down."""
    error = images - reconstructions
    return error.diff(dim=-1).square().mean() + error.diff(dim=-2).square().mean()


def face_weights(view: View, size: int, focus: float) -> Tensor:
    """Factors (size, size) for an error, whose squares average 1 and are `focus` lower outside the face."""
    centre_x, centre_y = FACE_CENTRE
    radius_x, radius_y = FACE_RADII
    offsets = view.width * (torch.arange(size) + 0.5) / size
    x = view.left + offsets
    y = view.top + offsets[:, None]
    squared_radius = ((x - centre_x) / radius_x).square() + ((y - centre_y) / radius_y).square()
    outside = torch.sigmoid(FACE_EDGE_SHARPNESS * (squared_radius - 1))
    weights = 1 - focus * outside
    return (weights / weights.mean()).sqrt()


def focal_frequency_loss(images: Tensor, reconstructions: Tensor) -> Tensor:
    """The squared error at each frequency, weighted by its share of the channel's largest (Jiang et al., 2021)."""
    spectrum = torch.fft.fft2(images - reconstructions, norm="ortho")
    power = torch.view_as_real(spectrum).square().sum(-1)
    amplitude = power.detach().sqrt()
    largest_amplitude = amplitude.amax((-2, -1), keepdim=True).clamp(min=1e-12)
    return (power * amplitude / largest_amplitude).mean()


def partners(batch: Tensor) -> Tensor:
    """Each sample's partner in a training morph: the next one in its group."""
    return batch.unflatten(0, (-1, GROUP_SIZE)).roll(-1, 1).flatten(0, 1)
