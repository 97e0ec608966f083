"""One step of a VQGAN's training (Esser et al., 2021), on patches and with no pretrained network in the loss."""

from dataclasses import fields
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raymorph.compute.hardware import computing_in
from raymorph.generators.snapshot import vqgan_bytes
from raymorph.generators.vqgan import Shape, networks, patch_critic
from raymorph.training.batches import Patches
from raymorph.training.replicas import ALONE, Replicas
from raymorph.training.stream import Stream
from raymorph.training.trainer import Trainer
from raymorph.training.vqgan_settings import Vqgan

COMMITMENT = 0.25
MEMORY = 0.95  # of the codebook's running means
UNUSED = 0.05  # of an even share, below which a code is moved


class VqganTrainer(Trainer):
    FAMILY = "VQGAN"
    settings: Vqgan

    def __init__(self, settings: Vqgan, steps: int, device: torch.device, replicas: Replicas = ALONE) -> None:
        self.shape = Shape(**{field.name: getattr(settings, field.name) for field in fields(Shape)})
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            self.autoencoder, self.critic = networks(self.shape), patch_critic(settings.width)
        self.encoder, self.decoder = self.autoencoder["encoder"], self.autoencoder["decoder"]
        self.codebook: Any = self.autoencoder["codebook"]
        super().__init__(settings, nn.ModuleDict({**self.autoencoder, "critic": self.critic}), steps, device, replicas)

    def batches(self, stream: Stream) -> Patches:
        return Patches(stream, self.settings, self.device, self.replicas)

    def step(self, number: int, batches: Patches) -> dict[str, float]:
        images, watched = batches[number], {}
        with computing_in(self.dtype, self.device):
            latents = self.encoder(images)
        self._move_unused_codes(latents.detach(), number)
        chosen = self.codebook.nearest(latents)
        codes = self.codebook(latents, chosen)
        with computing_in(self.dtype, self.device):
            made = self.decoder(codes)

        # As a root, the error weighs as much late in training as early.
        error = (made - images).square().mean((1, 2, 3))
        losses = {"commitment": (latents - codes.detach()).square().mean(), "pixel": error.mean()}
        loss = (error + 1e-6).sqrt().mean() + COMMITMENT * losses["commitment"]
        if self.settings.adversarial and number >= round(self.steps * (1 - self.settings.adversarial_share)):
            real, fake = self._score(torch.cat([images, made.detach()])).chunk(2)
            watched["critic"] = F.relu(1 - real).mean() + F.relu(1 + fake).mean()
            self._update(watched["critic"], number, critic=True)
            losses["adversarial"] = -self._score(made).mean()
            loss = loss + self.settings.adversarial * losses["adversarial"]
        self._update(loss, number, critic=False)
        self._move_codes(latents.detach(), chosen)
        return self._reported(losses | watched, number)

    def _score(self, images: Tensor) -> Tensor:
        with computing_in(self.dtype, self.device):
            return self.critic(4 * images - 2).to(images.dtype)

    def _move_codes(self, latents: Tensor, chosen: Tensor) -> None:
        """Each towards the mean of the positions that chose it, on any worker."""
        book, points = self.codebook, F.pad(latents.movedim(1, -1).flatten(0, 2), (0, 1), value=1)
        totals = points.new_zeros(len(book.codes), points.shape[1]).index_add_(0, chosen.flatten(), points)
        totals = (1 - MEMORY) * self.replicas.mean(totals / len(points), self.settings.batch)
        kept = MEMORY * book.shares[:, None]
        book.codes.copy_((kept * book.codes + totals[:, :-1]) / (kept + totals[:, -1:]))
        book.shares.copy_(kept[:, 0] + totals[:, -1])

    def _move_unused_codes(self, latents: Tensor, number: int) -> None:
        """Each to a position in the batch's first group, which the first worker has however many there are."""
        book, points = self.codebook, latents[:4].movedim(1, -1).flatten(0, 2)
        random = np.random.default_rng([self.settings.seed, 3, number])
        picks = points[torch.as_tensor(random.integers(len(points), size=len(book.codes)))]
        picks = picks + 0.01 * points.std() * torch.as_tensor(random.standard_normal(picks.shape)).to(picks)
        unused = book.shares < UNUSED / len(book.codes)
        book.codes.copy_(torch.where(unused[:, None], self.replicas.first_tensor(picks), book.codes))
        book.shares.copy_(torch.where(unused, 4 * UNUSED / len(book.codes), book.shares))

    def samples(self, images: Tensor) -> Tensor:
        """Reconstructions, and each blended with the next."""
        latents = self.encoder(images)
        return self.decoder(self.codebook(torch.cat([latents, (latents + latents.roll(-1, 0)) / 2])))

    def snapshot(self, record: dict[str, Any]) -> bytes:
        return vqgan_bytes(self.autoencoder, self.shape, self.settings.size, self.view, record)
