"""Training batches. Everything random follows from the seed and the batch's number, so resuming needs no state."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from raymorph.training.losses import Joint, partners
from raymorph.training.replicas import ALONE, Replicas
from raymorph.training.stream import Stream
from raymorph.training.vqgan_settings import Vqgan
from raymorph.training.wali_settings import Train

_BATCH_KEY = 1
"""It follows the seed in a random generator's key, and keeps these draws apart from the stream's."""

COARSE_GRID = 6
"""The side of the random grids that are enlarged into a collage's mask or a bend's field."""
MASK_SHARPNESS = 4
NO_COLLAGE = -10
"""A grid that has this value everywhere leaves its image alone."""

AUGMENT_DRAWS = 10
"""The random numbers for each image: one to mirror it, six to warp it and three to relight it."""
MAX_WARP = 0.05
MAX_RELIGHTING = 0.15
MAX_PATCH_RELIGHTING = 0.2


@dataclass(frozen=True)
class WaliBatch:
    """One worker's rows of a WALI training batch: the images, and every random draw that goes with them."""

    images: Tensor
    prior: Tensor
    """Latents from the prior (the paper's z_fake), for the rows that the critic sees."""
    noise: Tensor
    """Noise that is added to the encoder's output."""
    alpha: Tensor
    """Each image's weight in its training morph."""
    mix: Tensor
    """Where between fake and real the gradient penalties are taken."""
    bent: Tensor | None
    """The second of every two images, bent one way and the other: (2, N/2, ...)."""
    critic_weight: float
    """The factor for this worker's means over the rows that the critic sees."""

    def joints(self, latents: Tensor, fakes: Tensor) -> tuple[Joint, Joint]:
        """What the critic sees: real images with their encoded `latents`, and `fakes` with the prior's latents."""
        count = len(fakes)
        real = (self.images[:count], latents[:count])
        fake = (fakes, self.prior)
        return real, fake


class WaliBatches:
    """One worker's rows of each WALI batch, by the batch's number.

    Every worker draws for the whole batch and keeps its rows, so the draws do not depend on the number of workers.
    """

    def __init__(self, stream: Stream, settings: Train, device: torch.device, replicas: Replicas = ALONE) -> None:
        self.stream = stream
        self.settings = settings
        self.device = device
        self.rows = replicas.rows(settings.batch)
        self.critic_rows, self.critic_weight = replicas.loss_rows(settings.critic_batch, settings.batch)

    def __getitem__(self, number: int) -> WaliBatch:
        settings = self.settings
        random = np.random.default_rng([settings.seed, _BATCH_KEY, number])
        prior, noise = self._tensor(random.standard_normal((2, settings.batch, settings.latent))[:, self.rows])
        alpha, mix = self._tensor(random.random((2, settings.batch))[:, self.rows])

        images = self._tensor(self.stream.take(number * len(self.rows), len(self.rows))) / 255
        if settings.collage:
            images = collage(images, self._draw_regions(random))
        if settings.augment:
            draws = random.uniform(-1, 1, (settings.batch, AUGMENT_DRAWS))
            images = augment(images, self._tensor(draws[self.rows]), settings.augment)
        bent_images = bent(images[1::2], self._draw_shifts(random)) if settings.bend else None

        return WaliBatch(
            images=images,
            prior=prior[: self.critic_rows],
            noise=settings.latent_noise * noise,
            alpha=alpha,
            mix=mix[: self.critic_rows],
            bent=bent_images,
            critic_weight=self.critic_weight,
        )

    def _draw_regions(self, random: np.random.Generator) -> Tensor:
        """The grids for `collage`. Only the share `settings.collage` of them change their image."""
        count = self.settings.batch
        regions = random.standard_normal((count, 1, COARSE_GRID, COARSE_GRID))
        is_left_alone = random.random(count) >= self.settings.collage
        regions[is_left_alone] = NO_COLLAGE
        return self._tensor(regions[self.rows])

    def _draw_shifts(self, random: np.random.Generator) -> Tensor:
        """The grids for `bent`, for the second of every two rows. Their mean strength is `settings.bend`."""
        count = self.settings.batch
        directions = random.standard_normal((count, 2, COARSE_GRID, COARSE_GRID))
        strengths = random.uniform(0, 2 * self.settings.bend, (count, 1, 1, 1))
        shifts = directions * strengths
        return self._tensor(shifts[self.rows][1::2])

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(np.ascontiguousarray(array)).to(self.device, torch.float32)


class VqganBatches:
    """One worker's rows of a VQGAN's batches: a square from anywhere in each face, mirrored and relit."""

    def __init__(self, stream: Stream, settings: Vqgan, device: torch.device, replicas: Replicas = ALONE) -> None:
        self.stream = stream
        self.settings = settings
        self.device = device
        self.rows = replicas.rows(settings.batch)

    def __getitem__(self, number: int) -> Tensor:
        settings = self.settings
        side = min(settings.patch, settings.size)
        random = np.random.default_rng([settings.seed, _BATCH_KEY, number])
        corners = random.integers(settings.size - side + 1, size=(settings.batch, 2))[self.rows]
        draws = random.uniform(-1, 1, (2, settings.batch, 1, 1, 1)).astype(np.float32)
        mirror_draws, gain_draws = draws[:, self.rows]

        faces = self.stream.take(number * len(self.rows), len(self.rows))
        patches = np.stack([face[:, y : y + side, x : x + side] for face, (y, x) in zip(faces, corners, strict=True)])
        patches = np.where(mirror_draws < 0, patches[..., ::-1], patches)
        patches = patches * np.exp(MAX_PATCH_RELIGHTING * gain_draws)
        return torch.from_numpy(patches).to(self.device).div(255).clamp(max=1)


def collage(images: Tensor, regions: Tensor) -> Tensor:
    """The images, each faded into its partner where `regions`, a coarse grid (N, 1, k, k), is positive."""
    mask = F.interpolate(regions, images.shape[-2:], mode="bicubic").mul(MASK_SHARPNESS).sigmoid()
    return torch.lerp(images, partners(images), mask)


def bent(images: Tensor, shifts: Tensor) -> Tensor:
    """The images moved by `shifts` and by their opposite, as (2, N, ...).

    `shifts` is a coarse grid (N, 2, k, k), in shares of the side.
    """
    grid_shifts = 2 * shifts  # A sampling grid runs from −1 to 1.
    field = F.interpolate(grid_shifts, images.shape[-2:], mode="bicubic", align_corners=True).permute(0, 2, 3, 1)
    identity = torch.eye(2, 3).to(images)[None]
    grid = F.affine_grid(identity, [1, *images.shape[1:]], align_corners=False)
    return torch.stack([_resample(images, grid + field), _resample(images, grid - field)])


def augment(images: Tensor, draws: Tensor, strength: float) -> Tensor:
    """Mirrors half of the images, then warps and relights them a little. `draws` is (N, 10) in [-1, 1]."""
    is_mirrored = draws[:, 0].view(-1, 1, 1, 1) < 0
    images = torch.where(is_mirrored, images.flip(-1), images)

    warp = torch.eye(2, 3, device=images.device) + MAX_WARP * strength * draws[:, 1:7].view(-1, 2, 3)
    images = _resample(images, F.affine_grid(warp, list(images.shape), align_corners=False))

    lighting = MAX_RELIGHTING * strength * draws[:, 7:]
    log_gain, log_gamma, side_light = lighting.T.reshape(3, -1, 1, 1, 1)
    x = torch.linspace(-1, 1, images.shape[-1], device=images.device)
    gain = (log_gain + side_light * x).exp()
    return (images.pow(log_gamma.exp()) * gain).clamp(0, 1)


def _resample(images: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
