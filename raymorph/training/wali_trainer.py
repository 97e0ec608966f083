"""One step of WALI's Algorithm 1."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from raymorph.compute.hardware import computing_in
from raymorph.generators.wali import Critic, WaliShape
from raymorph.recognition.system import System, dissimilarity, worst_case
from raymorph.training.batches import WaliBatch, WaliBatches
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
    """Trains WALI's encoder, decoder and critic: first the baseline stage, then fine-tuning with all five losses."""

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
        self.shape = WaliShape(settings.latent, settings.widths_at_size(), settings.grid, settings.blocks)
        super().__init__(settings, systems, steps, device, replicas)
        self.critic = self.networks["critic"]
        self.fr_rows, self.fr_weight = replicas.loss_rows(settings.fr_batch, settings.batch)
        self.baseline_steps = round(steps * (1 - settings.finetune_share))
        self.pixel_weights = face_weights(self.view, settings.size, settings.focus).to(device)

    def new_networks(self) -> nn.ModuleDict:
        encoder, decoder = self.shape.build_autoencoder()
        critic_widths = tuple(math.ceil(width * self.settings.critic_width) for width in self.shape.widths)
        critic = Critic(WaliShape(self.shape.latent, critic_widths))
        return nn.ModuleDict({"encoder": encoder, "decoder": decoder, "critic": critic})

    def architecture(self) -> dict[str, Any]:
        return {"shape": asdict(self.shape)}

    def batches(self, stream: Stream) -> WaliBatches:
        return WaliBatches(stream, self.settings, self.device, self.replicas)

    def step(self, number: int, batches: WaliBatches) -> dict[str, float]:
        """Updates the critic `critic_steps` times, each on its own batch, and the generator on the last of them."""
        first_batch = number * self.settings.critic_steps
        last_batch = first_batch + self.settings.critic_steps - 1
        for batch_number in range(first_batch, last_batch):
            batch = batches[batch_number]
            with torch.no_grad(), computing_in(self.dtype, self.device):
                latents = self._encode(batch, len(batch.prior))
                fakes = self.decoder(batch.prior)
            self._train_critic(number, batch, latents, fakes)

        batch = batches[last_batch]
        latents, fakes, losses = self.reconstruction_losses(batch, finetune=number >= self.baseline_steps)
        critic_losses = self._train_critic(number, batch, latents.detach(), fakes.detach())
        gap = batch.critic_weight * self._gap(*batch.joints(latents, fakes))
        # Eq. 4 takes the absolute gap of the whole batch, so the sign comes from all workers.
        losses["adversarial"] = gap * self.replicas.mean(gap, self.settings.batch).sign()
        self.update_generator(self.generator_loss(losses), number)
        return self.report(losses | critic_losses, number)

    def generator_loss(self, losses: dict[str, Tensor]) -> Tensor:
        """The weighted sum of eq. 13, with the adversarial term kept in as in Algorithm 1."""
        return torch.stack([getattr(self.settings.gamma, name) * loss for name, loss in losses.items()]).sum()

    def reconstruction_losses(self, batch: WaliBatch, finetune: bool) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Returns z_real, x_fake, and those of the five losses that this stage of training uses."""
        with computing_in(self.dtype, self.device):
            latents = self._encode(batch, len(batch.images))
        to_decode = {"fake": batch.prior}
        if finetune or self.settings.reconstruct_from_start:
            to_decode["reconstruction"] = latents
        rows = self.fr_rows
        alphas = {"fr_morph": torch.tensor(0.5), "fr_morph_alpha": batch.alpha[:rows, None]}
        has_fr_losses = finetune and bool(self.systems)
        if has_fr_losses:
            for name, alpha in alphas.items():  # eqs. 11 and 12
                to_decode[name] = alpha * latents[:rows] + (1 - alpha) * partners(latents[:rows])
        decoded = self._decode_together(to_decode)

        losses: dict[str, Tensor] = {}
        if "reconstruction" in decoded:
            losses |= self._image_losses(batch.images, decoded["reconstruction"])
        if has_fr_losses:
            generated = torch.cat([decoded["reconstruction"][:rows], *(decoded[name] for name in alphas)])
            distances = self._fr_distances(batch.images[:rows], generated, list(alphas.values()))
            losses |= dict(zip(("fr", *alphas), self.fr_weight * distances, strict=True))
        return latents, decoded["fake"], losses

    def _encode(self, batch: WaliBatch, rows: int) -> Tensor:
        """The noisy latents of the batch's first rows. With `bend`, every second one is a blend of two bent copies."""
        images = batch.images[:rows]
        noise = batch.noise[:rows]
        if batch.bent is None:
            return self.encoder(images) + noise
        inputs = torch.cat([images[::2], *batch.bent[:, : rows // 2]])
        straight, bent_one_way, bent_other_way = self.encoder(inputs).chunk(3)
        blended = (bent_one_way + bent_other_way) / 2
        return torch.stack([straight, blended], 1).flatten(0, 1) + noise

    def _decode_together(self, latents: dict[str, Tensor]) -> dict[str, Tensor]:
        """The images of several groups of latents, from one call of the decoder."""
        with computing_in(self.dtype, self.device):
            images = self.decoder(torch.cat(list(latents.values())))
        group_sizes = [len(group) for group in latents.values()]
        return dict(zip(latents, images.split(group_sizes), strict=True))

    def _image_losses(self, images: Tensor, reconstructions: Tensor) -> dict[str, Tensor]:
        images = self.pixel_weights * images
        reconstructions = self.pixel_weights * reconstructions
        losses = {"pixel": pixel_loss(images, reconstructions), "ffl": focal_frequency_loss(images, reconstructions)}
        if self.settings.gamma.edges:
            losses["edges"] = edge_loss(images, reconstructions)
        return losses

    def _fr_distances(self, images: Tensor, generated: Tensor, alphas: list[Tensor]) -> Tensor:
        """The mean distances of eqs. 9 and 10. `generated` is the reconstructions, then the morphs for each alpha."""
        total = images.new_zeros(1 + len(alphas))
        for system, weight in self.systems:
            real = system(images, self.view)
            targets = [real, *(worst_case(real, partners(real), system.comparator, alpha) for alpha in alphas)]
            distances = dissimilarity(system(generated, self.view), torch.cat(targets), system.comparator)
            total = total + weight / system.spread * distances.view(len(targets), -1).mean(1)
        return total

    def _score(self, images: Tensor, latents: Tensor) -> Tensor:
        with computing_in(self.dtype, self.device):
            return self.critic(images, latents)

    def _gap(self, real: Joint, fake: Joint) -> Tensor:
        """The critic's mean score of the real less that of the fake: s_real − s_fake (eqs. 5 and 6)."""
        real_images, real_latents = real
        fake_images, fake_latents = fake
        scores = self._score(torch.cat([real_images, fake_images]), torch.cat([real_latents, fake_latents]))
        s_real, s_fake = scores.view(2, -1).mean(1)
        return s_real - s_fake

    def _train_critic(self, number: int, batch: WaliBatch, latents: Tensor, fakes: Tensor) -> dict[str, Tensor]:
        """Updates the critic, and returns its loss and its two gradient penalties."""
        real, fake = batch.joints(latents, fakes)
        weight = batch.critic_weight
        r_x, r_z = gradient_penalties(self._score, real, fake, batch.mix)
        loss = weight * critic_loss(self._gap(real, fake), r_x, r_z)
        self.update_critic(loss, number)
        return {"critic": loss, "r_x": weight * r_x, "r_z": weight * r_z}

    def samples(self, images: Tensor) -> Tensor:
        """A row of reconstructions, a row in which each is blended with the next, and a row drawn from the prior."""
        latents = self.encoder(images)
        blends = (latents + latents.roll(-1, 0)) / 2
        prior = torch.randn(latents.shape, generator=torch.Generator().manual_seed(0)).to(latents)
        return self.decoder(torch.cat([latents, blends, prior]))
