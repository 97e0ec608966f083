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
from raymorph.training.batches import Batches
from raymorph.training.stream import Stream
from raymorph.training.wali_settings import Train
from raymorph.training.wali_trainer import WaliTrainer


class Plain(WaliTrainer):
    """Every network is called once for each thing that it makes, as PyTorch builds it, in float32."""

    def __init__(self, settings: Train, systems: Sequence[tuple[System, float]], steps: int, device: torch.device):
        super().__init__(replace(settings, precision="float32"), [], steps, device)
        self.networks.eval().to(memory_format=torch.contiguous_format)
        self.systems = [(system.to(device), weight) for system, weight in systems]

    def step(self, number: int, batches: Batches) -> dict[str, float]:
        for extra in range(self.settings.critic_steps):
            batch = batches[number * self.settings.critic_steps + extra]
            with torch.set_grad_enabled(extra == self.settings.critic_steps - 1):
                latents, fakes = self.encoder(batch.images) + batch.noise, self.decoder(batch.prior)
            real, fake = (batch.images, latents.detach()), (fakes.detach(), batch.prior)
            r_x, r_z = losses.gradient_penalties(self.critic, real, fake, batch.mix)
            gap = self.critic(*real).mean() - self.critic(*fake).mean()
            self._update(losses.critic_loss(gap, r_x, r_z), number, critic=True)

        images, rebuilt, count = batch.images, self.decoder(latents), self.fr_rows
        terms = {
            "adversarial": (self.critic(images, latents).mean() - self.critic(fakes, batch.prior).mean()).abs(),
            "pixel": losses.pixel_loss(images, rebuilt),
            "ffl": losses.focal_frequency_loss(images, rebuilt),
        }
        truths = [system(images[:count], self.view) for system, _ in self.systems]

        def distance(made: Tensor, alpha: Tensor | float) -> Tensor:
            total = made.new_zeros(())
            for (system, weight), own in zip(self.systems, truths, strict=True):
                target = worst_case(own, losses.partners(own), system.comparator, alpha)
                mean = dissimilarity(system(made, self.view), target, system.comparator).mean()
                total = total + weight / system.spread * mean
            return total

        terms["fr"], own = distance(rebuilt[:count], 1), latents[:count]
        for name, alpha in (("fr_morph", torch.tensor(0.5)), ("fr_morph_alpha", batch.alpha[:count, None])):
            terms[name] = distance(self.decoder(alpha * own + (1 - alpha) * losses.partners(own)), alpha)
        self._update(self.generator_loss(terms), number, critic=False)
        return self._reported(terms, number)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=("demo", "small", "paper"), default="paper")
    parser.add_argument("--steps", type=int, default=4, help="Timed on each side, in turns, after one to warm up.")
    given, device = parser.parse_args(), best_device()
    tune_process()
    settings = replace(PRESETS[given.preset].train, finetune_share=1, decay_share=0)
    systems = [
        (mobilefacenet() if name == "mobilefacenet" else find_system(name).load(), 1.0) for name in settings.systems
    ]
    pixels = png.to_bytes(faces(64, settings.size)).numpy()
    batches = Batches(Stream(pixels.__getitem__, np.arange(64), [""] * 64, 64, seed=0), settings, device)
    sides = {
        name: kind(settings, systems, 1000, device) for name, kind in (("raymorph", WaliTrainer), ("plain", Plain))
    }
    first = {name: trainer.step(0, batches) for name, trainer in sides.items()}
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for number in range(1, 1 + given.steps):
        for name, trainer in sides.items():
            start = now(device)
            trainer.step(number, batches)
            seconds[name].append(now(device) - start)
    rates = {name: settings.batch * settings.critic_steps / statistics.median(own) for name, own in seconds.items()}
    same = {name: [own[name] for own in first.values()] for name in first["plain"]}
    print(json.dumps({"images_per_second": rates, "speedup": rates["raymorph"] / rates["plain"], "first_losses": same}))


if __name__ == "__main__":
    main()
