"""Fine-tuning against a plain float32 version of WALI's Algorithm 1: python -m benchmarks.training [--preset small]

Both sides start from the same weights, and have the same batches, losses and optimisers. Like benchmarks.device, it
needs neither Ray nor a download: the pictures are blots, and MobileFaceNet has seeded weights unless it is installed.
"""

import argparse
import json
import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from benchmarks.seeded import faces, mobilefacenet
from raymorph.compute.hardware import best_device, now, tune_process
from raymorph.presets import PRESETS
from raymorph.recognition.catalog import find_system
from raymorph.recognition.system import System, dissimilarity, worst_case
from raymorph.storage import png
from raymorph.training import losses
from raymorph.training.batches import WaliBatches
from raymorph.training.stream import Stream
from raymorph.training.wali_settings import Train
from raymorph.training.wali_trainer import WaliTrainer


class Plain(WaliTrainer):
    """Every network is called once for each thing that it makes, as PyTorch builds it, in float32."""

    def __init__(self, settings: Train, systems: Sequence[tuple[System, float]], steps: int, device: torch.device):
        super().__init__(replace(settings, precision="float32"), [], steps, device)
        self.networks.eval().to(memory_format=torch.contiguous_format)
        self.systems = [(system.to(device), weight) for system, weight in systems]

    def step(self, number: int, batches: WaliBatches) -> dict[str, float]:
        for critic_step in range(self.settings.critic_steps):
            batch = batches[number * self.settings.critic_steps + critic_step]
            with torch.set_grad_enabled(critic_step == self.settings.critic_steps - 1):
                latents = self.encoder(batch.images) + batch.noise
                fakes = self.decoder(batch.prior)
            real = batch.images, latents.detach()
            fake = fakes.detach(), batch.prior
            r_x, r_z = losses.gradient_penalties(self.critic, real, fake, batch.mix)
            gap = self.critic(*real).mean() - self.critic(*fake).mean()
            self.update_critic(losses.critic_loss(gap, r_x, r_z), number)

        images = batch.images
        reconstructions = self.decoder(latents)
        terms = {
            "adversarial": (self.critic(images, latents).mean() - self.critic(fakes, batch.prior).mean()).abs(),
            "pixel": losses.pixel_loss(images, reconstructions),
            "ffl": losses.focal_frequency_loss(images, reconstructions),
        }
        rows = self.fr_rows
        real_embeddings = [system(images[:rows], self.view) for system, _ in self.systems]

        def fr_distance(generated: Tensor, alpha: Tensor | float) -> Tensor:
            total = generated.new_zeros(())
            for (system, weight), embeddings in zip(self.systems, real_embeddings, strict=True):
                target = worst_case(embeddings, losses.partners(embeddings), system.comparator, alpha)
                mean = dissimilarity(system(generated, self.view), target, system.comparator).mean()
                total = total + weight / system.spread * mean
            return total

        terms["fr"] = fr_distance(reconstructions[:rows], 1)
        for name, alpha in (("fr_morph", torch.tensor(0.5)), ("fr_morph_alpha", batch.alpha[:rows, None])):
            blends = alpha * latents[:rows] + (1 - alpha) * losses.partners(latents[:rows])
            terms[name] = fr_distance(self.decoder(blends), alpha)
        self.update_generator(self.generator_loss(terms), number)
        return self.report(terms, number)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=("demo", "small", "paper"), default="paper")
    parser.add_argument("--steps", type=int, default=4, help="Timed on each side, in turns, after one to warm up.")
    arguments = parser.parse_args()
    device = best_device()
    tune_process()
    settings = replace(PRESETS[arguments.preset].train, finetune_share=1, decay_share=0)
    systems = [
        (mobilefacenet() if name == "mobilefacenet" else find_system(name).load(), 1.0) for name in settings.systems
    ]
    pixels = png.to_uint8(faces(64, settings.size)).numpy()
    batches = WaliBatches(Stream(pixels.__getitem__, np.arange(64), [""] * 64, 64, seed=0), settings, device)
    trainers = {
        "raymorph": WaliTrainer(settings, systems, 1000, device),
        "plain": Plain(settings, systems, 1000, device),
    }
    first_losses = {side: trainer.step(0, batches) for side, trainer in trainers.items()}
    seconds: dict[str, list[float]] = {side: [] for side in trainers}
    for number in range(1, 1 + arguments.steps):
        for side, trainer in trainers.items():
            start = now(device)
            trainer.step(number, batches)
            seconds[side].append(now(device) - start)

    images_per_step = settings.batch * settings.critic_steps
    rates = {side: images_per_step / statistics.median(times) for side, times in seconds.items()}
    compared = {name: [first_losses[side][name] for side in trainers] for name in first_losses["plain"]}
    speedup = rates["raymorph"] / rates["plain"]
    print(json.dumps({"images_per_second": rates, "speedup": speedup, "first_losses": compared}))


if __name__ == "__main__":
    main()
