"""Each stage's settings. They give the command's flags and the YAML form, and are stored with what they made.

The defaults here are the paper's; `presets.py` holds the departures from them.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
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
    detectors: tuple[str, ...] = ()
    """The reference detectors to train. Default: every one whose weights, if it needs any, are installed."""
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
