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


@dataclass(frozen=True)
class Batch:
    images: Tensor
    prior: Tensor
    """z_fake, for the rows that the critic sees."""
    noise: Tensor
    """Added to the encoder's output."""
    alpha: Tensor
    mix: Tensor
    """Where between fake and real the gradient penalties are taken."""
    bent: Tensor | None
    """(2, N/2, ...): the second of every two images, bent one way and the other."""
    critic_weight: float
    """The factor for this worker's means over the rows that the critic sees."""

    def joints(self, latents: Tensor, fakes: Tensor) -> tuple[Joint, Joint]:
        """The real and the fake that the critic sees."""
        return (self.images[: len(fakes)], latents[: len(fakes)]), (fakes, self.prior)


class Batches:
    """One worker's rows of each batch. Its random draws are those that a single worker would make for these rows."""

    def __init__(self, stream: Stream, settings: Train, device: torch.device, replicas: Replicas = ALONE) -> None:
        self.stream, self.settings, self.device, self.rows = stream, settings, device, replicas.rows(settings.batch)
        self.critic_rows, self.critic_weight = replicas.part(settings.critic_batch, settings.batch)

    def __getitem__(self, number: int) -> Batch:
        settings, count, rows = self.settings, self.settings.batch, self.rows
        random = np.random.default_rng([settings.seed, 1, number])
        prior, noise = self._tensor(random.standard_normal((2, count, settings.latent))[:, rows])
        alpha, mix = self._tensor(random.random((2, count))[:, rows])
        images = self._tensor(self.stream.take(number * len(rows), len(rows))) / 255
        if settings.collage:
            regions = random.standard_normal((count, 1, 6, 6))
            regions[random.random(count) >= settings.collage] = -10
            images = collage(images, self._tensor(regions[rows]))
        if settings.augment:
            images = augment(images, self._tensor(random.uniform(-1, 1, (count, 10))[rows]), settings.augment)
        twins = None
        if settings.bend:
            shifts = random.standard_normal((count, 2, 6, 6)) * random.uniform(0, 2 * settings.bend, (count, 1, 1, 1))
            twins = bent(images[1::2], self._tensor(shifts[rows][1::2]))
        prior, mix = prior[: self.critic_rows], mix[: self.critic_rows]
        return Batch(images, prior, settings.latent_noise * noise, alpha, mix, twins, self.critic_weight)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(np.ascontiguousarray(array)).to(self.device, torch.float32)


class Patches:
    """One worker's rows of a VQGAN's batches: a square from anywhere in each face, mirrored and relit."""

    def __init__(self, stream: Stream, settings: Vqgan, device: torch.device, replicas: Replicas = ALONE) -> None:
        self.stream, self.settings, self.device, self.rows = stream, settings, device, replicas.rows(settings.batch)

    def __getitem__(self, number: int) -> Tensor:
        settings, rows, side = self.settings, self.rows, min(self.settings.patch, self.settings.size)
        random = np.random.default_rng([settings.seed, 1, number])
        corners = random.integers(settings.size - side + 1, size=(settings.batch, 2))[rows]
        mirrored, gain = random.uniform(-1, 1, (2, settings.batch, 1, 1, 1)).astype(np.float32)[:, rows]
        faces = self.stream.take(number * len(rows), len(rows))
        patches = np.stack([face[:, y : y + side, x : x + side] for face, (y, x) in zip(faces, corners, strict=True)])
        patches = np.where(mirrored < 0, patches[..., ::-1], patches) * np.exp(0.2 * gain)
        return torch.from_numpy(patches).to(self.device).div(255).clamp(max=1)


def collage(images: Tensor, regions: Tensor) -> Tensor:
    """Each image fades into its partner where `regions`, a coarse grid (N, 1, k, k), is positive."""
    mask = F.interpolate(regions, images.shape[-2:], mode="bicubic").mul(4).sigmoid()
    return torch.lerp(images, partners(images), mask)


def bent(images: Tensor, shifts: Tensor) -> Tensor:
    """The images moved by `shifts`, a coarse grid (N, 2, k, k) in shares of the side, and then by their opposite."""
    field = F.interpolate(2 * shifts, images.shape[-2:], mode="bicubic", align_corners=True).permute(0, 2, 3, 1)
    grid = F.affine_grid(torch.eye(2, 3).to(images)[None], [1, *images.shape[1:]], align_corners=False)
    return torch.stack(
        [F.grid_sample(images, grid + way, padding_mode="border", align_corners=False) for way in (field, -field)]
    )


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
