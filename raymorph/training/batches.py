"""Training batches. Everything random follows from the seed and the batch's number, so resuming needs no state."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from raymorph.settings import Train
from raymorph.training.losses import partners


@dataclass(frozen=True)
class Batch:
    images: Tensor
    prior: Tensor
    """z_fake."""
    noise: Tensor
    """Added to the encoder's output."""
    alpha: Tensor
    mix: Tensor
    """Where between fake and real the gradient penalties are taken."""


def epoch_members(collections: Sequence[str], balance: bool) -> np.ndarray:
    """The indices of one epoch. With `balance`, a collection k times smaller than the largest appears √k times."""
    sizes = Counter(collections)
    largest = max(sizes.values())
    repeats = [round((largest / sizes[name]) ** 0.5) if balance else 1 for name in collections]
    return np.repeat(np.arange(len(collections)), repeats)


class Batches:
    def __init__(self, images: np.ndarray, members: np.ndarray, settings: Train, device: torch.device) -> None:
        """`images` is (N, 3, side, side) in 8 bits."""
        self.images, self.members, self.settings, self.device = images, members, settings, device
        self._order = lru_cache(maxsize=2)(self._shuffle)

    def _shuffle(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self.settings.seed, 0, epoch]).permutation(self.members)

    def __getitem__(self, number: int) -> Batch:
        settings, count = self.settings, self.settings.batch
        places = (divmod(place, len(self.members)) for place in range(number * count, (number + 1) * count))
        chosen = self.images[[self._order(epoch)[place] for epoch, place in places]]
        random = np.random.default_rng([settings.seed, 1, number])
        prior, noise = self._tensor(random.standard_normal((2, count, settings.latent)))
        alpha, mix = self._tensor(random.random((2, count)))
        images = self._tensor(chosen) / 255
        if settings.collage:
            regions = random.standard_normal((count, 1, 6, 6))
            regions[random.random(count) >= settings.collage] = -10
            images = collage(images, self._tensor(regions))
        if settings.augment:
            images = augment(images, self._tensor(random.uniform(-1, 1, (count, 10))), settings.augment)
        return Batch(images, prior, settings.latent_noise * noise, alpha, mix)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array).to(self.device, torch.float32)


def collage(images: Tensor, regions: Tensor) -> Tensor:
    """Each image fades into its partner where `regions`, a coarse grid (N, 1, k, k), is positive."""
    mask = F.interpolate(regions, images.shape[-2:], mode="bicubic").mul(4).sigmoid()
    return torch.lerp(images, partners(images), mask)


def augment(images: Tensor, draws: Tensor, strength: float) -> Tensor:
    """Mirrors half of the images, then warps and relights them a little. `draws` is (N, 10) in [-1, 1]."""
    mirrored = draws[:, 0].view(-1, 1, 1, 1) < 0
    images = torch.where(mirrored, images.flip(-1), images)
    warp = torch.eye(2, 3, device=images.device) + 0.05 * strength * draws[:, 1:7].view(-1, 2, 3)
    grid = F.affine_grid(warp, list(images.shape), align_corners=False)
    images = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    gain, gamma, slope = (0.15 * strength * draws[:, 7:]).T.reshape(3, -1, 1, 1, 1)
    sideways = torch.linspace(-1, 1, images.shape[-1], device=images.device)
    return (images.pow(gamma.exp()) * (gain + slope * sideways).exp()).clamp(0, 1)
