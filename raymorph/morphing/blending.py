"""Ways to blend two tensors. `alpha`, here and throughout raymorph, is the share of the first."""

import torch
from torch import Tensor


def lerp(a: Tensor, b: Tensor, alpha: Tensor) -> Tensor:
    """The blend along the straight line from b to a."""
    return alpha * a + (1 - alpha) * b


def slerp(a: Tensor, b: Tensor, alpha: Tensor) -> Tensor:
    """The blend of flat latents along their great circle (MorCode eq. 3).

    Where the two are parallel or opposed there is no such circle, and the blend is the straight one.
    """
    unit_a = a / a.norm(dim=1, keepdim=True)
    unit_b = b / b.norm(dim=1, keepdim=True)
    angle = 2 * torch.atan2((unit_a - unit_b).norm(dim=1, keepdim=True), (unit_a + unit_b).norm(dim=1, keepdim=True))
    on_circle = ((alpha * angle).sin() * a + ((1 - alpha) * angle).sin() * b) / angle.sin()
    return torch.where(angle.sin() > 1e-3, on_circle, lerp(a, b, alpha))
