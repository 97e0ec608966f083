"""A toy family of generators: one convolution down and one up."""

from dataclasses import dataclass

import torch
from torch import nn

from raymorph.families.family import Family, TrainedGenerator, Training
from raymorph.generators.generator import Generator
from raymorph.settings import Count, strict
from raymorph.training.settings import TrainingSettings
from raymorph.training.trainer import Trainer
from raymorph.views import View


@strict
@dataclass(frozen=True, kw_only=True)
class ToyTraining(TrainingSettings):
    name: str = "toy"
    """The model's name in the workspace."""
    size: Count = 64
    """The side of the generated images in pixels."""
    steps: Count = 3
    """The length of the training."""
    channels: Count = 4
    """The number of channels of the latent."""


def autoencoder(channels):
    return nn.ModuleDict({"encoder": nn.Conv2d(3, channels, 4, 4), "decoder": nn.ConvTranspose2d(channels, 3, 4, 4)})


class ToyTrainer(Trainer):
    FAMILY = "Toy"

    def new_networks(self):
        return autoencoder(self.settings.channels)

    def architecture(self):
        return {"channels": self.settings.channels, "size": self.settings.size}

    def batches(self, stream):
        return stream

    def step(self, number, batches):
        pixels = batches.take(number * self.settings.batch, self.settings.batch)
        images = torch.from_numpy(pixels).to(self.device) / 255
        loss = (self.samples(images) - images).square().mean()
        self.update_generator(loss, number)
        return self.report({"pixel": loss}, number)

    def samples(self, images):
        return self.decoder(self.encoder(images))


def read_snapshot(tensors, record):
    networks = autoencoder(record["channels"])
    networks.load_state_dict(tensors)
    return TrainedGenerator(Generator(networks["encoder"], networks["decoder"], View(*record["view"]), record["size"]))


TOY = Family(
    name="toy",
    title=ToyTrainer.FAMILY,
    training=Training(section="toy", settings=ToyTraining, trainer=ToyTrainer, read_snapshot=read_snapshot),
)
