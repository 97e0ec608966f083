"""The settings of WALI's training. The defaults are the paper's."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Literal

from raymorph.settings import Count, Limits, Natural, Positive, Precision, Resources, Share, Weight, strict


@strict
@dataclass(frozen=True, kw_only=True)
class Gamma:
    """Weights of the generator's losses (WALI eq. 13)."""

    pixel: Weight = 1.0
    """γ1: mean squared error of reconstructions."""
    ffl: Weight = 1.0
    """γ2: focal frequency loss of reconstructions."""
    fr: Weight = 1.0
    """γ3: FR distance from a reconstruction to its photo."""
    fr_morph: Weight = 1.0
    """γ4: FR distance from an even morph to the worst case."""
    fr_morph_alpha: Weight = 1.0
    """γ5: the same at a random blend."""
    edges: Weight = 0.0
    """Not in the paper: squared error of the steps between neighbouring pixels, which sharpens reconstructions."""
    adversarial: Weight = 1.0
    """The critic's gap between real and generated."""


SWEPT = ("pixel", "ffl", "fr", "fr_morph", "fr_morph_alpha")  # γ1 to γ5


@strict
@dataclass(frozen=True, kw_only=True)
class Train(Resources):
    name: str = "wali"
    """The model's name in the workspace."""
    size: Literal[32, 64, 128, 256, 512] = 128
    """Side of the generated images in pixels."""
    view: Literal["tight", "wide"] = "tight"
    """`tight` is just what FR systems look at; `wide` is the whole master crop."""
    latent: Count = 512
    """Length of the latent vector."""
    grid: Literal[4, 8, 16, 32] | None = None
    """Lay the latent out over the picture, in this many cells a side. Default: none, as in the paper."""
    blocks: Natural = 0
    """Residual blocks on either side of such a latent."""
    widths: Annotated[tuple[Count, ...], Limits(min_length=1)] = (512, 512, 256, 128, 64, 32, 16, 16)
    """Channels at 4, 8, 16… px. Those past the size are unused; the last repeats if there are too few."""
    critic_width: Positive = 1.0
    """The critic's widths as a share of those."""
    steps: Count | None = None
    """Length of training in generator updates, both stages together. Default: the paper's 485 epochs."""
    epochs: Positive | None = None
    """The length in passes over the photos instead. It overrides the steps."""
    finetune_share: Share = 85 / 485
    """The share of training, at its end, that uses all five losses."""
    reconstruct_from_start: bool = False
    """Use the pixel and frequency losses in the baseline stage too."""
    gamma: Gamma = field(default_factory=Gamma)
    systems: tuple[str, ...] = ("mobilefacenet",)
    """FR systems in the losses, each NAME or NAME:WEIGHT. A NAME may be module:factory."""
    batch: Annotated[int, Limits(ge=4, multiple_of=4)] = 32
    """Images in a batch over all workers, a multiple of 4."""
    fr_batch: Annotated[int, Limits(ge=4, multiple_of=4)] | None = None
    """How many of them get the costly FR losses, and at least 4 on each worker. Default: all."""
    critic_batch: Annotated[int, Limits(ge=4, multiple_of=4)] | None = None
    """The same for the critic."""
    critic_steps: Count = 5
    """Critic updates for each generator update."""
    optimiser: Literal["adam", "muon"] = "adam"
    """Of the encoder and decoder. Muon learns more in a short training."""
    learning_rate: Positive = 1e-4
    beta1: Annotated[float, Limits(ge=0, lt=1)] = 0.5
    """Adam's momentum."""
    decay_share: Share = 0.0
    """The share of training, at its end, over which the learning rate falls to zero."""
    latent_noise: Weight = 0.0
    """Spread of the noise on encoded latents, which teaches the decoder their surroundings."""
    augment: Weight = 0.0
    """Strength of mirroring, warps and relighting: 0 is none, 1 is mild."""
    collage: Share = 0.0
    """The share of images that get regions of another face. It makes up for having few people."""
    bend: Annotated[float, Limits(ge=0, le=0.1)] = 0.0
    """Every other image is decoded from the blend of two copies bent opposite ways, by about this share of the side.
    That teaches blends to move outlines, not to show both."""
    focus: Share = 0.0
    """How much less than the face the hair and background count in the pixel, frequency and edge losses."""
    balance: bool = False
    """Show small collections more often than their size would."""
    precision: Precision = "auto"
    """`auto` is mixed precision with bfloat16 where the hardware has it."""
    checkpoint_every: Count = 500
    """Steps between checkpoints and sample grids."""
    seed: Natural = 0

    def steps_for(self, photos: int) -> int:
        """Every critic update takes a batch of its own."""
        if self.steps and not self.epochs:
            return self.steps
        return math.ceil((self.epochs or 485) * photos / (self.batch * self.critic_steps))

    def widths_at_size(self) -> tuple[int, ...]:
        levels = self.size.bit_length() - 2
        return (self.widths + self.widths[-1:] * levels)[:levels]
