"""The settings of WALI's training. The defaults are the paper's."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Literal

from raymorph.errors import UserError
from raymorph.settings import Count, Limits, Natural, Positive, Precision, Share, Weight, strict
from raymorph.training.settings import TrainingSettings


@strict
@dataclass(frozen=True, kw_only=True)
class Gamma:
    """The weights of the generator's losses (WALI eq. 13)."""

    pixel: Weight = 1.0
    """γ1, the weight of the mean squared error of reconstructions."""
    ffl: Weight = 1.0
    """γ2, the weight of the focal frequency loss of reconstructions."""
    fr: Weight = 1.0
    """γ3, the weight of the FR distance from a reconstruction to its photo."""
    fr_morph: Weight = 1.0
    """γ4, the weight of the FR distance from an even morph to the worst case."""
    fr_morph_alpha: Weight = 1.0
    """γ5, the weight of the FR distance from a morph with a random blend to its worst case."""
    edges: Weight = 0.0
    """The weight of a loss on the differences between neighbouring pixels. It sharpens, and is not in the paper."""
    adversarial: Weight = 1.0
    """The weight of the gap between the critic's scores of real and generated images."""


SWEPT = ("pixel", "ffl", "fr", "fr_morph", "fr_morph_alpha")
"""The weights that a sweep searches for: γ1 to γ5."""

PAPER_EPOCHS = 485
PAPER_FINETUNE_EPOCHS = 85


@strict
@dataclass(frozen=True, kw_only=True)
class Train(TrainingSettings):
    """The settings of `raymorph train`, for WALI."""

    name: str = "wali"
    """The model's name in the workspace."""
    size: Literal[32, 64, 128, 256, 512] = 128
    """The side of the generated images in pixels."""
    view: Literal["tight", "wide"] = "tight"
    """What the images show: `tight` is only the part that FR systems look at, `wide` the whole stored crop."""
    latent: Count = 512
    """The length of the latent vector."""
    grid: Literal[4, 8, 16, 32] | None = None
    """Lay the latent out as a grid over the picture, with this many cells a side. Default: flat, as in the paper."""
    blocks: Natural = 0
    """With a grid: the number of residual blocks in the encoder, and again in the decoder."""
    widths: Annotated[tuple[Count, ...], Limits(min_length=1)] = (512, 512, 256, 128, 64, 32, 16, 16)
    """The numbers of channels at 4, 8, 16… px. Those past --size are unused, and the last repeats if needed."""
    critic_width: Positive = 1.0
    """The critic's numbers of channels, as a share of --widths."""
    steps: Count | None = None
    """The length of the whole training in generator updates. Default: the paper's 485 epochs."""
    epochs: Positive | None = None
    """The length of the whole training in passes over the photos. It overrides --steps."""
    finetune_share: Share = PAPER_FINETUNE_EPOCHS / PAPER_EPOCHS
    """The share of training, at its end, that is fine-tuning with all five losses."""
    reconstruct_from_start: bool = False
    """Use the pixel and frequency losses before fine-tuning too."""
    gamma: Gamma = field(default_factory=Gamma)
    systems: tuple[str, ...] = ("mobilefacenet",)
    """The FR systems in the losses, each as NAME or NAME:WEIGHT. A NAME may be module:factory."""
    batch: Annotated[int, Limits(ge=4, multiple_of=4)] = 32
    """The number of images in a batch, over all workers. It must be a multiple of 4."""
    fr_batch: Annotated[int, Limits(ge=4, multiple_of=4)] | None = None
    """How many images of a batch get the costly FR losses. Each worker takes at least 4. Default: all."""
    critic_batch: Annotated[int, Limits(ge=4, multiple_of=4)] | None = None
    """How many images of a batch the critic sees. Each worker takes at least 4. Default: all."""
    critic_steps: Count = 5
    """The number of critic updates for each generator update."""
    optimiser: Literal["adam", "muon"] = "adam"
    """The optimiser of the encoder and decoder. Muon learns more in a short training."""
    learning_rate: Positive = 1e-4
    """The optimisers' learning rate."""
    beta1: Annotated[float, Limits(ge=0, lt=1)] = 0.5
    """Adam's momentum."""
    decay_share: Share = 0.0
    """The share of training, at its end, over which the learning rate falls to zero."""
    latent_noise: Weight = 0.0
    """The spread of the noise that is added to encoded latents, so that the decoder also learns nearby ones."""
    augment: Weight = 0.0
    """The strength of random mirroring, warps and relighting: 0 is none, 1 is mild."""
    collage: Share = 0.0
    """The share of images into which regions of another face are pasted. It makes up for having few people."""
    bend: Annotated[float, Limits(ge=0, le=0.1)] = 0.0
    """Teach blends to move outlines instead of showing both: every second image must be rebuilt from the blend of two
    copies that were bent in opposite ways, by about this share of the image's side."""
    focus: Share = 0.0
    """How much to discount hair and background in the pixel, frequency and edge losses: 0 is not at all, 1 fully."""
    balance: bool = False
    """Show the photos of small collections more often than those of large ones."""
    precision: Precision = "auto"
    """The number format. `auto` is mixed precision with bfloat16 where the hardware has it, else float32."""
    checkpoint_every: Count = 500
    """The number of steps between checkpoints. Each also saves a grid of sample images."""
    seed: Natural = 0
    """The seed of the first weights and of the batches."""

    def steps_for(self, photos: int) -> int:
        if self.steps and not self.epochs:
            return self.steps
        photos_per_step = self.batch * self.critic_steps  # Every critic update takes a batch of its own.
        return math.ceil((self.epochs or PAPER_EPOCHS) * photos / photos_per_step)

    def fr_systems(self) -> tuple[str, ...]:
        return self.systems

    def check(self) -> None:
        for flag, rows in (("--fr-batch", self.fr_batch), ("--critic-batch", self.critic_batch)):
            if rows and rows > self.batch:
                raise UserError(f"{flag} {rows} is more than --batch {self.batch}; lower it")
        if self.grid is None:
            return
        if self.grid >= self.size:
            raise UserError(f"--grid {self.grid} is not less than --size {self.size}; lower it")
        cells = self.grid**2
        if self.latent % cells:
            raise UserError(
                f"--latent {self.latent} does not fill --grid {self.grid}; use a multiple of {cells}, or --grid None"
            )

    def widths_at_size(self) -> tuple[int, ...]:
        """The numbers of channels from 4 px up to the image's size."""
        levels = self.size.bit_length() - 2
        return (self.widths + self.widths[-1:] * levels)[:levels]
