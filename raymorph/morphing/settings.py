"""The settings of `generate`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from raymorph.settings import Count, Limits, Natural, Precision, Resources, Share, Weight, strict


@strict
@dataclass(frozen=True, kw_only=True)
class Generate(Resources):
    method: tuple[str, ...] | str = "wali"
    """One or more of wali, landmark, morcode, morcode-plus, stylegan, mipgan and improved-mipgan. METHOD=MODEL gives
    one its own model."""
    pairs: str | None = None
    """The pair set to morph. Default: all of them."""
    model: str | None = None
    """A model's name in the workspace, a model's file, or module:factory. Default: the only one that suits."""
    blend: Annotated[tuple[Share, ...], Limits(min_length=1, max_length=2)] = (0.5,)
    """The first face's share of a morph. With two numbers, each morph draws its own between them."""
    systems: tuple[str, ...] = ("mobilefacenet",)
    """FR systems to optimise against, each NAME or NAME:WEIGHT. A NAME may be module:factory."""
    optimiser: Literal["fast", "paper"] = "paper"
    """`fast` is L-BFGS in low precision. `paper` is Adam at 0.05 in float32, 150 passes in each phase."""
    face_passes: Natural | None = None
    """Network passes for each face (phase 1). Default: the optimiser's own."""
    morph_passes: Natural | None = None
    """Network passes for each morph (phase 2), which trade speed for quality. Default: the optimiser's own."""
    pixel_weight: Weight = 300.0
    """Weight of the mean squared pixel error in phase 1."""
    pull: Weight | None = None
    """How firmly the fast optimiser holds a morph to its start. More is cleaner, but further from the target.
    Default: the optimiser's own."""
    whiten: bool = True
    """For a WALI with the paper's latent: scale the fast optimiser's steps by the FR systems' average response."""
    colour_correction: bool = False
    """For wali: give each photo the mean colour and contrast of the model's training photos before encoding it."""
    splice: Annotated[tuple[Literal["none", "a", "b"], ...], Limits(min_length=1)] = ("none", "a", "b")
    """For landmark, a run each: the full morph, and its face set into the first or the second photo."""
    plus_pull: Weight = 40.0
    """For morcode-plus: how firmly a morph is held to its start."""
    jitter: Annotated[float, Limits(ge=0, le=0.2)] = 0.015
    """For morcode-plus: the largest shift and zoom of what the FR systems see, as a share of the side."""
    precision: Precision = "auto"
    """Of the fast optimiser. `auto` is bfloat16 where the hardware has it."""
    batch: Count | None = None
    """Morphs optimised together. Default: 16 on a CPU and 256 on a GPU, fewer for large images."""
    shard_size: Count | None = None
    """Morphs in a stored part, which is the most that a lost worker loses. Default: a few minutes' work."""
    dry_run: bool = False
    """Time one batch, estimate the time and storage for what is missing, and store nothing."""
    retry_failures: bool = False
    """Try the pairs in failures/ again."""
