"""One step of WALI's Algorithm 1."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from raymorph.compute.hardware import computing_in
from raymorph.generators.snapshot import snapshot_bytes
from raymorph.generators.wali import Critic, Shape
from raymorph.recognition.system import System, dissimilarity, worst_case
from raymorph.training.batches import Batch, Batches
from raymorph.training.losses import (
    Joint,
    critic_loss,
    edge_loss,
    face_weights,
    focal_frequency_loss,
    gradient_penalties,
    partners,
    pixel_loss,
)
from raymorph.training.replicas import ALONE, Replicas
from raymorph.training.stream import Stream
from raymorph.training.trainer import Trainer
from raymorph.training.wali_settings import Train


class WaliTrainer(Trainer):
    """The three networks and the schedule: the baseline stage, then fine-tuning."""

    FAMILY = "WALI"
    settings: Train

    def __init__(
        self,
        settings: Train,
        systems: Sequence[tuple[System, float]],
        steps: int,
        device: torch.device,
        replicas: Replicas = ALONE,
    ) -> None:
        self.fr_rows, self.fr_weight = replicas.part(settings.fr_batch, settings.batch)
        self.baseline_steps = round(steps * (1 - settings.finetune_share))
        self.shape = Shape(settings.latent, settings.widths_at_size(), settings.grid, settings.blocks)
        narrow = tuple(math.ceil(width * settings.critic_width) for width in self.shape.widths)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            self.encoder, self.decoder = self.shape.autoencoder()
            self.critic = Critic(Shape(settings.latent, narrow))
        networks = nn.ModuleDict({"encoder": self.encoder, "decoder": self.decoder, "critic": self.critic})
        super().__init__(settings, networks, steps, device, replicas)
        self.systems = [(system.to(device).fast(self.dtype), weight) for system, weight in systems]
        self.pixel_weights = face_weights(self.view, settings.size, settings.focus).to(device)

    def batches(self, stream: Stream) -> Batches:
        return Batches(stream, self.settings, self.device, self.replicas)

    def step(self, number: int, batches: Batches) -> dict[str, float]:
        """Updates the critic `critic_steps` times, each on its own batch, and the generator on the last of them."""
        first = number * self.settings.critic_steps
        *critic_only, last = (batches[first + extra] for extra in range(self.settings.critic_steps))
        for batch in critic_only:
            with torch.no_grad(), computing_in(self.dtype, self.device):
                latents, fakes = self._encoded(batch, len(batch.prior)), self.decoder(batch.prior)
            self._train_critic(number, batch, latents, fakes)

        latents, fakes, losses = self.reconstruction_losses(last, finetune=number >= self.baseline_steps)
        watched = self._train_critic(number, last, latents.detach(), fakes.detach())
        gap = last.critic_weight * self._gap(*last.joints(latents, fakes))
        losses["adversarial"] = gap * self.replicas.mean(gap, self.settings.batch).sign()  # eq. 4, of the whole batch
        self._update(self.generator_loss(losses), number, critic=False)
        return self._reported(losses | watched, number)

    def generator_loss(self, losses: dict[str, Tensor]) -> Tensor:
        """Eq. 13, with the adversarial term kept in as in Algorithm 1."""
        return torch.stack([getattr(self.settings.gamma, name) * loss for name, loss in losses.items()]).sum()

    def reconstruction_losses(self, batch: Batch, finetune: bool) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """z_real, x_fake, and those of the five losses that this stage uses."""
        with computing_in(self.dtype, self.device):
            latents = self._encoded(batch, len(batch.images))
        inputs, count = {"fake": batch.prior}, self.fr_rows
        if finetune or self.settings.reconstruct_from_start:
            inputs["reconstruction"] = latents
        alphas = {"fr_morph": torch.tensor(0.5), "fr_morph_alpha": batch.alpha[:count, None]}
        with_fr = finetune and bool(self.systems)
        if with_fr:
            for name, alpha in alphas.items():  # eqs. 11 and 12
                inputs[name] = alpha * latents[:count] + (1 - alpha) * partners(latents[:count])
        with computing_in(self.dtype, self.device):
            outputs = self.decoder(torch.cat(list(inputs.values())))
        decoded = dict(zip(inputs, outputs.split([len(part) for part in inputs.values()]), strict=True))

        losses = dict[str, Tensor]()
        if "reconstruction" in decoded:
            both = self.pixel_weights * batch.images, self.pixel_weights * decoded["reconstruction"]
            losses |= {"pixel": pixel_loss(*both), "ffl": focal_frequency_loss(*both)}
            if self.settings.gamma.edges:
                losses["edges"] = edge_loss(*both)
        if with_fr:
            made = torch.cat([decoded["reconstruction"][:count], *(decoded[name] for name in alphas)])
            distances = self._fr_distances(batch.images[:count], made, list(alphas.values()))
            losses |= dict(zip(("fr", *alphas), self.fr_weight * distances, strict=True))
        return latents, decoded["fake"], losses

    def _encoded(self, batch: Batch, rows: int) -> Tensor:
        images, noise = batch.images[:rows], batch.noise[:rows]
        if batch.bent is None:
            return self.encoder(images) + noise
        plain, one_way, other_way = self.encoder(torch.cat([images[::2], *batch.bent[:, : rows // 2]])).chunk(3)
        return torch.stack([plain, (one_way + other_way) / 2], 1).flatten(0, 1) + noise

    def _fr_distances(self, images: Tensor, made: Tensor, alphas: list[Tensor]) -> Tensor:
        """Eqs. 9 and 10. `made` is the reconstructions, then the morphs for each of `alphas`."""
        total = images.new_zeros(1 + len(alphas))
        for system, weight in self.systems:
            real = system(images, self.view)
            targets = [real, *(worst_case(real, partners(real), system.comparator, alpha) for alpha in alphas)]
            distances = dissimilarity(system(made, self.view), torch.cat(targets), system.comparator)
            total = total + weight / system.spread * distances.view(len(targets), -1).mean(1)
        return total

    def _score(self, images: Tensor, latents: Tensor) -> Tensor:
        with computing_in(self.dtype, self.device):
            return self.critic(images, latents)

    def _gap(self, real: Joint, fake: Joint) -> Tensor:
        """s_real − s_fake (eqs. 5 and 6)."""
        s_real, s_fake = self._score(torch.cat([real[0], fake[0]]), torch.cat([real[1], fake[1]])).view(2, -1).mean(1)
        return s_real - s_fake

    def _train_critic(self, number: int, batch: Batch, latents: Tensor, fakes: Tensor) -> dict[str, Tensor]:
        (real, fake), weight = batch.joints(latents, fakes), batch.critic_weight
        r_x, r_z = gradient_penalties(self._score, real, fake, batch.mix)
        loss = weight * critic_loss(self._gap(real, fake), r_x, r_z)
        self._update(loss, number, critic=True)
        return {"critic": loss, "r_x": weight * r_x, "r_z": weight * r_z}

    def samples(self, images: Tensor) -> Tensor:
        """Reconstructions, each blended with the next, and samples from the prior."""
        latents = self.encoder(images)
        prior = torch.randn(latents.shape, generator=torch.Generator().manual_seed(0)).to(latents)
        return self.decoder(torch.cat([latents, (latents + latents.roll(-1, 0)) / 2, prior]))

    def snapshot(self, record: dict[str, Any]) -> bytes:
        return snapshot_bytes(self.encoder, self.decoder, self.shape, self.view, record)
