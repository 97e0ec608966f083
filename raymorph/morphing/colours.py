"""WALI's colour correction, for photos that are lit unlike those that a generator learned from."""

from collections.abc import Sequence

from torch import Tensor

MIN_SPREAD = 1e-3
"""A channel with less contrast than this is not stretched any further."""


def colours_of(images: Tensor) -> list[list[float]]:
    """The three channels' means, then their standard deviations, each averaged over the images."""
    means = images.mean((2, 3)).mean(0)
    spreads = images.std((2, 3)).mean(0)
    return [means.tolist(), spreads.tolist()]


def recoloured(images: Tensor, colours: Sequence[Sequence[float]]) -> Tensor:
    """The images with each channel shifted and scaled to the mean and the standard deviation in `colours`."""
    target_mean, target_spread = images.new_tensor(colours).view(2, 3, 1, 1)
    centred = images - images.mean((2, 3), keepdim=True)
    spread = images.std((2, 3), keepdim=True).clamp(min=MIN_SPREAD)
    return (target_mean + centred * target_spread / spread).clamp(0, 1)
