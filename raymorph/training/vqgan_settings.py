"""The settings of a VQGAN's training."""

from dataclasses import dataclass
from typing import Annotated, Literal

from raymorph.settings import Count, Limits, Natural, Positive, Precision, Resources, Share, Weight, strict


@strict
@dataclass(frozen=True, kw_only=True)
class Vqgan(Resources):
    name: str = "vqgan"
    """The model's name in the workspace."""
    size: Annotated[int, Limits(ge=32, le=1024, multiple_of=4)] = 256
    """Side of the generated images in pixels. The latent has a quarter of it."""
    view: Literal["tight", "wide"] = "wide"
    """`tight` is just what FR systems look at; `wide` is the whole master crop."""
    width: Annotated[int, Limits(ge=8)] = 256
    """Channels of the networks at the latent's size."""
    blocks: Natural = 4
    """Residual blocks in the encoder, and in the decoder."""
    channels: Count = 3
    """Numbers at each position of the latent."""
    codes: Annotated[int, Limits(ge=2)] = 8192
    """Entries in the codebook."""
    steps: Count = 100_000
    batch: Annotated[int, Limits(ge=4, multiple_of=4)] = 32
    """Patches in a batch over all workers, a multiple of 4."""
    patch: Annotated[int, Limits(ge=16, multiple_of=4)] = 128
    """Side of the squares that it learns from."""
    adversarial: Weight = 0.003
    """Weight of the patch critic's score beside the root mean squared pixel error. More is sharper but less true."""
    adversarial_share: Share = 0.5
    """The share of training, at its end, that has the critic."""
    optimiser: Literal["adam", "muon"] = "muon"
    learning_rate: Positive = 5e-4
    beta1: Annotated[float, Limits(ge=0, lt=1)] = 0.9
    """Adam's momentum."""
    decay_share: Share = 0.6
    """The share of training, at its end, over which the learning rate falls to zero."""
    balance: bool = True
    """Show small collections more often than their size would."""
    precision: Precision = "auto"
    """`auto` is mixed precision with bfloat16 where the hardware has it."""
    checkpoint_every: Count = 500
    """Steps between checkpoints and sample grids."""
    seed: Natural = 0
