"""One step of a VQGAN's training (Esser et al., 2021), on patches and with no pretrained network in the loss."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raymorph.compute.hardware import computing_in
from raymorph.generators.vqgan import VqganShape, build_autoencoder, build_patch_critic
from raymorph.training.batches import VqganBatches
from raymorph.training.losses import GROUP_SIZE
from raymorph.training.stream import Stream
from raymorph.training.trainer import Trainer
from raymorph.training.vqgan_settings import Vqgan

COMMITMENT_WEIGHT = 0.25
CODEBOOK_DECAY = 0.95
"""The share of its running means that the codebook keeps at each step."""
UNUSED_SHARE = 0.05
"""A code that is chosen less often than this, as a share of an even part, counts as unused."""


class VqganTrainer(Trainer):
    """Trains the encoder and decoder by gradients, and the codebook by running means."""

    FAMILY = "VQGAN"
    settings: Vqgan

    @property
    def shape(self) -> VqganShape:
        settings = self.settings
        return VqganShape(
            width=settings.width, blocks=settings.blocks, channels=settings.channels, codes=settings.codes
        )

    @property
    def codebook(self) -> Any:
        return self.networks["codebook"]

    def new_networks(self) -> nn.ModuleDict:
        autoencoder = build_autoencoder(self.shape)
        return nn.ModuleDict({**autoencoder, "critic": build_patch_critic(self.settings.width)})

    def architecture(self) -> dict[str, Any]:
        return {"shape": asdict(self.shape), "size": self.settings.size}

    def batches(self, stream: Stream) -> VqganBatches:
        return VqganBatches(stream, self.settings, self.device, self.replicas)

    def step(self, number: int, batches: VqganBatches) -> dict[str, float]:
        images = batches[number]
        with computing_in(self.dtype, self.device):
            latents = self.encoder(images)
        self._move_unused_codes(latents.detach(), number)
        code_indices = self.codebook.nearest(latents)
        codes = self.codebook(latents, code_indices)
        with computing_in(self.dtype, self.device):
            reconstructions = self.decoder(codes)

        squared_errors = (reconstructions - images).square().mean((1, 2, 3))
        losses = {"commitment": (latents - codes.detach()).square().mean(), "pixel": squared_errors.mean()}
        # As a root, the error weighs as much late in training as early.
        loss = (squared_errors + 1e-6).sqrt().mean() + COMMITMENT_WEIGHT * losses["commitment"]
        if self._has_critic(number):
            critic_loss = self._train_critic(images, reconstructions.detach(), number)
            losses["adversarial"] = -self._score(reconstructions).mean()
            losses["critic"] = critic_loss
            loss = loss + self.settings.adversarial * losses["adversarial"]
        self.update_generator(loss, number)
        self._move_codes(latents.detach(), code_indices)
        return self.report(losses, number)

    def _has_critic(self, number: int) -> bool:
        first_step = round(self.steps * (1 - self.settings.adversarial_share))
        return bool(self.settings.adversarial) and number >= first_step

    def _train_critic(self, images: Tensor, reconstructions: Tensor, number: int) -> Tensor:
        """Updates the critic, and returns its hinge loss."""
        real_scores, fake_scores = self._score(torch.cat([images, reconstructions])).chunk(2)
        loss = F.relu(1 - real_scores).mean() + F.relu(1 + fake_scores).mean()
        self.update_critic(loss, number)
        return loss

    def _score(self, images: Tensor) -> Tensor:
        with computing_in(self.dtype, self.device):
            return self.networks["critic"](4 * images - 2).to(images.dtype)

    def _move_codes(self, latents: Tensor, code_indices: Tensor) -> None:
        """Moves each code towards the mean of the vectors that chose it, on any worker."""
        codebook = self.codebook
        # With a 1 after each vector, one sum gives both the total of a code's vectors and their number.
        vectors = F.pad(_as_vectors(latents), (0, 1), value=1)
        totals = vectors.new_zeros(len(codebook.codes), vectors.shape[1])
        totals.index_add_(0, code_indices.flatten(), vectors)
        totals = (1 - CODEBOOK_DECAY) * self.replicas.mean(totals / len(vectors), self.settings.batch)
        new_sums, new_shares = totals[:, :-1], totals[:, -1:]
        old_shares = CODEBOOK_DECAY * codebook.shares[:, None]
        codebook.codes.copy_((old_shares * codebook.codes + new_sums) / (old_shares + new_shares))
        codebook.shares.copy_((old_shares + new_shares)[:, 0])

    def _move_unused_codes(self, latents: Tensor, number: int) -> None:
        """Moves each unused code next to a vector of the batch.

        The vectors come from the batch's first group, which the first worker has however many workers there are.
        """
        codebook = self.codebook
        code_count = len(codebook.codes)
        vectors = _as_vectors(latents[:GROUP_SIZE])
        random = np.random.default_rng([self.settings.seed, 3, number])
        new_codes = vectors[torch.as_tensor(random.integers(len(vectors), size=code_count))]
        noise = torch.as_tensor(random.standard_normal(new_codes.shape)).to(new_codes)
        new_codes = self.replicas.broadcast_tensor(new_codes + 0.01 * vectors.std() * noise)
        is_unused = codebook.shares < UNUSED_SHARE / code_count
        codebook.codes.copy_(torch.where(is_unused[:, None], new_codes, codebook.codes))
        codebook.shares.copy_(torch.where(is_unused, 4 * UNUSED_SHARE / code_count, codebook.shares))

    def samples(self, images: Tensor) -> Tensor:
        """A row of reconstructions, and a row in which each is blended with the next."""
        latents = self.encoder(images)
        blends = (latents + latents.roll(-1, 0)) / 2
        return self.decoder(self.codebook(torch.cat([latents, blends])))


def _as_vectors(latents: Tensor) -> Tensor:
    """Latents (N, C, H, W) as one vector for each position, (N·H·W, C)."""
    return latents.movedim(1, -1).flatten(0, 2)
