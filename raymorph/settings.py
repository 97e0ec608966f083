"""Each stage's settings. They give the command's flags and the YAML form, and are stored with what they made.

The defaults here are the paper's; `presets.py` holds the departures from them.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from typing import Annotated, Any, Literal, TypeVar

T = TypeVar("T", bound=type)


class Limits:
    """Bounds that `validation` has pydantic enforce, stated without importing it: training must not need it."""

    def __init__(self, **limits: float) -> None:
        self.limits = limits

    def __get_pydantic_core_schema__(self, kind: type, schema_of: Callable[[type], dict]) -> dict:
        return schema_of(kind) | self.limits


def strict(settings: T) -> T:
    """Makes unknown keys, infinities and NaN errors."""
    settings.__pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # type: ignore[attr-defined]
    return settings


Count = Annotated[int, Limits(ge=1)]
Natural = Annotated[int, Limits(ge=0)]
Positive = Annotated[float, Limits(gt=0)]
Weight = Annotated[float, Limits(ge=0)]
Share = Annotated[float, Limits(ge=0, le=1)]
Rate = Annotated[float, Limits(gt=0, lt=1)]
Medium = Literal["digital", "print-scan", "jpeg", "jpeg2000"]
Precision = Literal["auto", "bfloat16", "float32"]


@strict
@dataclass(frozen=True, kw_only=True)
class Resources:
    """How much of the cluster a stage takes. A rerun may change these."""

    workers: Count | None = None
    """Training's number of workers; for the other stages, the most. Default: what the cluster can hold."""
    gpus_per_worker: Share | None = None
    """A fraction shares a GPU; 0 uses none. Given, the stage waits for GPUs. Default: 1 if the cluster has any."""
    cpus_per_worker: Count | None = None
    """Default: chosen for the cluster."""

    def recorded(self, *others: str) -> dict[str, Any]:
        """The settings that shape the result: all but these and the `others`."""
        left_out = {*others, *(setting.name for setting in fields(Resources))}
        return {name: value for name, value in asdict(self).items() if name not in left_out}


@strict
@dataclass(frozen=True, kw_only=True)
class Prepare(Resources):
    layout: Literal["folders", "frll", "frgc", "feret", "fei", "celeba", "unlabelled"] = "folders"
    """How paths give subjects. `folders` is a folder per subject; `unlabelled` has no identities."""
    pattern: str | None = None
    """Instead of a layout: a regular expression with the group `subject`, and perhaps `sitting`."""
    subjects: str | None = None
    """Instead of a layout: a CSV file with the columns source and subject, and perhaps role, sitting and split."""
    training_only: bool = False
    """Use these photos to train generators and for nothing else. They need no identities."""
    collection: str | None = None
    """The collection's name. Default: the name of the photos' folder."""
    split: tuple[Weight, Weight, Weight] | None = None
    """Shares of subjects for training, validation and test. Default: 65 10 25; for FRLL 40 20 42."""
    same_person: tuple[tuple[str, str], ...] = ()
    """Pairs of names that are one person. The photos go under the stored name, or else under the second."""
    twins: tuple[tuple[str, str], ...] = ()
    """Pairs of subjects who look like one person but are two."""
    check_identities: bool = True
    """Look for one name with two people, and one person with two names. Turn it off only for labels you trust."""
    detector: Literal["dlib", "retinaface"] = "dlib"
    master_size: Annotated[int, Limits(ge=64, le=1024)] = 256
    """Side of the stored crop in pixels, the same throughout a workspace."""
    seed: Natural = 0


@strict
@dataclass(frozen=True, kw_only=True)
class Pairs(Resources):
    choose: Literal["similar", "random"] = "similar"
    """`similar` is the paper's rule: the subjects whose mean embeddings are closest."""
    count: Count = 506
    """Pairs of photos to choose, or as many as there are."""
    per_subject_pair: Count = 7
    """For `similar`: the most pairs of photos to take from one pair of subjects."""
    list: str | None = None
    """Instead of choosing: a file with two photo names on each line."""
    split: Literal["train", "validation", "test"] = "test"
    """The subjects to choose from."""
    collection: str | None = None
    """The collection to choose from, if there are several."""
    system: str = "mobilefacenet"
    """The FR system that judges similarity."""
    attributes: str | None = None
    """A CSV file with a row for each subject, for the next two."""
    same: tuple[str, ...] = ()
    """Its columns in which a pair's subjects must agree, such as gender."""
    where: tuple[str, ...] = ()
    """What both must have, each as COLUMN=VALUE."""
    name: str | None = None
    """The pair set's name. Default: `similar`, `random` or the list's file name."""
    add: bool = False
    """Add the pairs to the set of that name even if it holds others."""
    seed: Natural = 0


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


@strict
@dataclass(frozen=True, kw_only=True)
class Evaluate(Resources):
    systems: tuple[str, ...] = ()
    """FR systems to measure, by name or as module:factory. Default: every installed one."""
    fmr: Annotated[tuple[Rate, ...], Limits(min_length=1)] | Rate = (0.001, 0.01)
    """The false match rates that thresholds stay under. The first leads the report."""
    media: Annotated[tuple[Medium, ...], Limits(min_length=1)] = ("digital", "print-scan")
    """What morphs and source photos go through first. All but digital are simulated. The first leads the report."""
    probes: Annotated[int, Limits(ge=1, le=50)] = 10
    """Probe photos for each subject, or as many as every subject of the pair set has."""
    deployed: bool = False
    """Detect and align each stored morph afresh, as a deployed system would."""
    attributes: str | None = None
    """A CSV file with a row for each subject. Results are broken down by its columns."""
    by: tuple[str, ...] = ()
    """Only by these columns."""
    scores: str | None = None
    """A new folder for every score, in the MAP tool's format."""
    thresholds: tuple[str, ...] = ()
    """Your own thresholds instead, each NAME:VALUE in that system's own score."""
    max_impostors: Count = 1_000_000
    """Impostor comparisons beyond this many are sampled."""
    detect_every: Count = 1
    """Look for a face in one of this many morphs. The detector runs on the CPU and takes some 4 ms a morph."""
    seed: Natural = 0

    def fmrs(self) -> list[float]:
        return list(dict.fromkeys(self.fmr)) if isinstance(self.fmr, tuple) else [self.fmr]


@strict
@dataclass(frozen=True, kw_only=True)
class Import(Resources):
    list: str | None = None
    """A file with a line for each morph: the names of its two source photos, and its own."""
    method: str | None = None
    """What to call the tool that made them. Default: the name of their folder."""
    systems: tuple[str, ...] = ()
    """FR systems that took part in making them, which are then white box."""


@strict
@dataclass(frozen=True, kw_only=True)
class DatasetChoice(Resources):
    """Which images make a data set for detectors."""

    methods: tuple[str, ...] = ()
    """Methods, or runs by a name such as landmark-splice-a. Default: all that are finished."""
    pairs: tuple[str, ...] = ()
    """Pair sets. Default: all."""
    medium: Medium = "digital"
    """What the images of both labels go through. All but digital are simulated."""
    size: Annotated[int, Limits(ge=16, le=1024)] | None = None
    """Side of the images in pixels. Default: the smallest among the methods; after a medium, a passport's scale."""
    seed: Natural = 0


@strict
@dataclass(frozen=True, kw_only=True)
class Export(DatasetChoice):
    format: Literal["folders", "revelio", "webdataset"] = "folders"
    codec: Literal["png", "jpeg"] = "png"
    quality: Annotated[int, Limits(ge=1, le=100)] = 95
    """Of JPEG."""
    terms: tuple[str, ...] = ()
    """For the data card, the terms of a collection or an imported method, each as NAME=TEXT."""


@strict
@dataclass(frozen=True, kw_only=True)
class Detect(DatasetChoice):
    detectors: tuple[Literal["lbp", "differential", "resnet18"], ...] = ()
    """Default: the first two, and resnet18 if its weights are installed."""
    system: str = "mobilefacenet"
    """The FR system of the differential detector."""
    folds: Count | None = None
    """Parts that each tested split is dealt into. Default: 1 if several splits have morphs, else 2."""
    most: Annotated[int, Limits(ge=10)] = 1000
    """Bona fide images, and morphs of each run, in a fold. More are sampled."""
    steps: Count = 200
    """Of fine-tuning resnet18, on 32 images each."""
    reconstructions: Natural = 100
    """Faces that each run morphs with themselves, to show its generator's trace."""
    scores: str | None = None
    """Instead of training: your detector's file, with the name of an exported image and its score on each line."""
    revelio: tuple[str, str] | None = None
    """Or Revelio's two files, with one score a line: of bona fide images, and of morphs."""


@strict
@dataclass(frozen=True, kw_only=True)
class Sweep(Resources):
    name: str = "gamma"
    """The sweep's name in the workspace."""
    trials: Count = 32
    """Sets of γ to try. Raise it to go on with a finished sweep."""
    steps: Count | None = None
    """Fine-tuning steps of a trial that is not stopped early. Default: as many as training has."""
    base: str | None = None
    """The finished model that all trials start from; it must have seen no FR loss. Default: one is trained."""
    judge: str | None = None
    """The FR system of the objective. Default: an installed one outside the training loss."""
    pairs: Count = 256
    """Pairs of validation subjects that the objective is measured on."""
    fresh_seeds: Natural = 3
    """Seeds on which the winner and γ = 1 are then compared."""
    seed: Natural = 0


@strict
@dataclass(frozen=True, kw_only=True)
class Verify(Resources):
    repair: bool = False
    """Move unsound files to damaged/, restore or remake what can be, and say how to get the rest back."""
    accept_losses: bool = False
    """Stop expecting what is missing, and move the pair sets and runs that cannot be whole without it to damaged/."""


@strict
@dataclass(frozen=True, kw_only=True)
class Bench:
    baseline_pairs: Annotated[int, Limits(ge=12, le=400)] = 12
    """Pairs that the paper's procedure makes. Use 48 or more for a figure you publish."""
    model: str | None = None
    """As for generate."""
    systems: tuple[str, ...] = ()
    """FR systems to optimise against. Default: those that generate uses."""
