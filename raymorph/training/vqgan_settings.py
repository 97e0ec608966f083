"""The settings of a VQGAN's training."""

from dataclasses import dataclass
from typing import Annotated, Literal

from raymorph.settings import Count, Limits, Natural, Positive, Precision, Share, Weight, strict
from raymorph.training.settings import TrainingSettings


@strict
@dataclass(frozen=True, kw_only=True)
class Vqgan(TrainingSettings):
    """The settings of `raymorph train --generator vqgan`."""

    name: str = "vqgan"
    """The model's name in the workspace."""
    size: Annotated[int, Limits(ge=32, le=1024, multiple_of=4)] = 256
    """The side of the generated images in pixels. The latent's grid is a quarter as wide."""
    view: Literal["tight", "wide"] = "wide"
    """What the images show: `tight` is only the part that FR systems look at, `wide` the whole stored crop."""
    width: Annotated[int, Limits(ge=8)] = 256
    """The number of channels in the networks' widest layers."""
    blocks: Natural = 4
    """The number of residual blocks in the encoder, and again in the decoder."""
    channels: Count = 3
    """The number of channels of the latent."""
    codes: Annotated[int, Limits(ge=2)] = 8192
    """The number of entries in the codebook."""
    steps: Count = 100_000
    """The length of the training in updates."""
    batch: Annotated[int, Limits(ge=4, multiple_of=4)] = 32
    """The number of patches in a batch, over all workers. It must be a multiple of 4."""
    patch: Annotated[int, Limits(ge=16, multiple_of=4)] = 128
    """The side in pixels of the square patches that it learns from."""
    adversarial: Weight = 0.003
    """The weight of the critic's score beside the pixel error. More gives sharper but less faithful images."""
    adversarial_share: Share = 0.5
    """The share of training, at its end, in which the critic takes part."""
    optimiser: Literal["adam", "muon"] = "muon"
    """The optimiser of the encoder and decoder."""
    learning_rate: Positive = 5e-4
    """The optimisers' learning rate."""
    beta1: Annotated[float, Limits(ge=0, lt=1)] = 0.9
    """Adam's momentum."""
    decay_share: Share = 0.6
    """The share of training, at its end, over which the learning rate falls to zero."""
    balance: bool = True
    """Show the photos of small collections more often than those of large ones."""
    precision: Precision = "auto"
    """The number format. `auto` is mixed precision with bfloat16 where the hardware has it, else float32."""
    checkpoint_every: Count = 500
    """The number of steps between checkpoints. Each also saves a grid of sample images."""
    seed: Natural = 0
    """The seed of the first weights and of the batches."""
