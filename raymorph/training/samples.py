"""The picture to watch while training."""

import torch
from torch import Tensor
from torchvision.utils import make_grid

from raymorph.training.trainer import Trainer


@torch.no_grad()
def sample_grid(trainer: Trainer, images: Tensor) -> Tensor:
    """Four rows: the images, their reconstructions, each blended with the next, and samples from the prior."""
    latents = trainer.encoder(images)
    prior = torch.randn(latents.shape, generator=torch.Generator().manual_seed(0)).to(latents)
    decoded = trainer.decoder(torch.cat([latents, (latents + latents.roll(-1, 0)) / 2, prior]))
    return make_grid(torch.cat([images, decoded]), nrow=len(images))
