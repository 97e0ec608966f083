"""The stages' settings, and the types that they are made of. Those of `train` and `generate` are beside their code.

A field gives a flag and a key of the YAML file, and its docstring is the flag's help. A docstring may end with
"Default: ...", which says what happens while the setting is unset. The defaults here are the WALI paper's;
`presets.py` holds the departures from them. Settings are stored with what they made, so their names are a format.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from typing import Annotated, Any, Literal


class Limits:
    """The bounds of a setting, in pydantic's keywords. It does not import pydantic, which training must not need."""

    def __init__(self, **limits: float) -> None:
        self.limits = limits

    def __get_pydantic_core_schema__(self, annotation: type, schema_of: Callable[[type], dict]) -> dict:
        return schema_of(annotation) | self.limits


@dataclass(frozen=True)
class Metavar:
    """What stands for a setting's value in help, where N, X or NAME would say too little."""

    text: str


def strict[SettingsClass: type](settings_class: SettingsClass) -> SettingsClass:
    """Makes validation refuse unknown keys, infinities and NaN in a settings dataclass."""
    settings_class.__pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # type: ignore[attr-defined]
    return settings_class


Count = Annotated[int, Limits(ge=1)]
Natural = Annotated[int, Limits(ge=0)]
Positive = Annotated[float, Limits(gt=0)]
Weight = Annotated[float, Limits(ge=0)]
Share = Annotated[float, Limits(ge=0, le=1)]
Rate = Annotated[float, Limits(gt=0, lt=1)]
File = Annotated[str, Metavar("FILE")]
Folder = Annotated[str, Metavar("DIR")]
Column = Annotated[str, Metavar("COLUMN")]
Medium = Literal["digital", "print-scan", "jpeg", "jpeg2000"]
Precision = Literal["auto", "bfloat16", "float32"]


@strict
@dataclass(frozen=True, kw_only=True)
class Resources:
    """How much of the cluster a stage takes. A rerun may change these."""

    workers: Count | None = None
    """The number of workers: exactly this many in training, and at most this many in other stages.
    Default: as many as the cluster can hold."""
    gpus_per_worker: Share | None = None
    """GPUs for each worker: 0 for none, or a fraction to share one. If you give this, the stage waits until the
    cluster has the GPUs. Default: 1 if the cluster has a GPU."""
    cpus_per_worker: Count | None = None
    """CPU cores for each worker. Default: chosen from the sizes of the cluster's nodes."""

    def recorded(self, *also_left_out: str) -> dict[str, Any]:
        """The settings that shape a stage's result: all but the resources and the named ones."""
        left_out = {*also_left_out, *(resource.name for resource in fields(Resources))}
        return {name: value for name, value in asdict(self).items() if name not in left_out}


@strict
@dataclass(frozen=True, kw_only=True)
class Prepare(Resources):
    """The settings of `prepare`."""

    layout: Literal["folders", "frll", "frgc", "feret", "fei", "celeba", "unlabelled"] = "folders"
    """How the photos' paths tell who is in them. `folders` is one folder for each subject, `unlabelled` has no
    identities, and the others are the layouts of those data sets."""
    pattern: Annotated[str, Metavar("REGEX")] | None = None
    """Instead of a layout, a regular expression for the photos' paths. Its group `subject` gives the person, and its
    optional group `sitting` the photo session."""
    subjects: File | None = None
    """Instead of a layout, a CSV file with a row for each photo. It needs the columns source and subject, and may have
    role, sitting and split."""
    training_only: bool = False
    """Use these photos only to train generators. They then need no identities."""
    collection: str | None = None
    """The name of this collection of photos in the workspace. Default: the name of the photos' folder."""
    split: Annotated[tuple[Weight, Weight, Weight], Metavar("TRAIN VALIDATION TEST")] | None = None
    """The proportions in which subjects are dealt into the three splits. Default: 65 10 25, or 40 20 42 for FRLL."""
    same_person: tuple[tuple[str, str], ...] = ()
    """Pairs of names that are one person. The photos are stored under the name that the workspace already has, or else
    under the second."""
    twins: tuple[tuple[str, str], ...] = ()
    """Pairs of subjects who look like one person but are two."""
    check_identities: bool = True
    """Check that no name covers two people and no person has two names. Turn it off only for labels that you trust."""
    detector: Literal["dlib", "retinaface"] = "dlib"
    """The face detector that finds the face in each photo."""
    master_size: Annotated[int, Limits(ge=64, le=1024)] = 256
    """The side of each stored face in pixels. It is the same throughout a workspace."""
    seed: Natural = 0
    """The random seed for dealing subjects into splits."""


@strict
@dataclass(frozen=True, kw_only=True)
class Pairs(Resources):
    """The settings of `pairs`."""

    choose: Literal["similar", "random"] = "similar"
    """How to pair subjects. `similar` takes those who look most alike to an FR system, by their mean embeddings, as
    the WALI paper does."""
    count: Count = 506
    """How many pairs of photos to choose. If there are fewer, all are taken."""
    per_subject_pair: Count = 7
    """With --choose similar, the most pairs of photos to take from the same two subjects."""
    list: File | None = None
    """Instead of choosing, take the pairs from this file, which names two photos on each line."""
    split: Literal["train", "validation", "test"] = "test"
    """The split whose subjects are paired."""
    collection: str | None = None
    """The collection of photos to choose from, if the workspace has several."""
    system: str = "mobilefacenet"
    """The FR system that judges which subjects are similar."""
    attributes: File | None = None
    """A CSV file with a row for each subject, whose columns --same and --where use."""
    same: tuple[Column, ...] = ()
    """Pair only subjects who agree in these columns of --attributes, such as gender."""
    where: tuple[Annotated[str, Metavar("COLUMN=VALUE")], ...] = ()
    """Pair only subjects who have these values in --attributes."""
    name: str | None = None
    """The name of the pair set in the workspace. Default: `similar`, `random`, or the name of the --list file."""
    add: bool = False
    """Add these pairs to the pair set of that name even if it already holds other pairs."""
    seed: Natural = 0
    """The random seed for choosing pairs."""


@strict
@dataclass(frozen=True, kw_only=True)
class Evaluate(Resources):
    """The settings of `evaluate`."""

    systems: tuple[str, ...] = ()
    """The FR systems to attack with the morphs, each a name or module:factory. Default: every installed one."""
    fmr: Annotated[tuple[Rate, ...], Limits(min_length=1)] | Rate = (0.001, 0.01)
    """False match rates. For each, every system gets a threshold that keeps it under that rate. The report's headline
    figures use the first."""
    media: Annotated[tuple[Medium, ...], Limits(min_length=1)] = ("digital", "print-scan")
    """What the morphs and their source photos go through before they are compared. `digital` leaves them unchanged, and
    the others are simulated. The report's headline figures use the first."""
    probes: Annotated[int, Limits(ge=1, le=50)] = 10
    """How many other photos of each subject a morph is compared with. It is lowered to the number that every subject of
    the pair set has."""
    deployed: bool = False
    """Detect and align the face in each stored morph again, as a deployed system would."""
    attributes: File | None = None
    """A CSV file with a row for each subject. The results are broken down by its columns."""
    by: tuple[Column, ...] = ()
    """Break the results down by only these columns of --attributes."""
    scores: Folder | None = None
    """Also write every comparison's score into this new folder, in the MAP tool's format."""
    thresholds: tuple[Annotated[str, Metavar("SYSTEM:VALUE")], ...] = ()
    """Use your own thresholds for these systems, each on the scale of that system's own score."""
    max_impostors: Count = 1_000_000
    """The most comparisons between different people that a threshold is set from. More than that are sampled."""
    detect_every: Count = 1
    """Check only one morph in N for a detectable face. The check runs on the CPU and takes about 4 ms a morph."""
    seed: Natural = 0
    """The random seed for sampling comparisons and for the confidence intervals."""

    def fmrs(self) -> list[float]:
        """The false match rates as a list, in order and without repeats."""
        return list(dict.fromkeys(self.fmr)) if isinstance(self.fmr, tuple) else [self.fmr]


@strict
@dataclass(frozen=True, kw_only=True)
class Import(Resources):
    """The settings of `import`."""

    list: File | None = None
    """A file with a line for each morph, which names its two source photos and its own file. It is required."""
    method: str | None = None
    """A name for the tool that made the morphs. Default: the name of their folder."""
    systems: tuple[str, ...] = ()
    """The FR systems that the tool used to make the morphs. Their results are labelled white box."""


@strict
@dataclass(frozen=True, kw_only=True)
class DatasetChoice(Resources):
    """The settings that `export` and `detect` share: which images make a data set for detectors."""

    methods: tuple[str, ...] = ()
    """The morphs to use: methods, or single runs by their names in the report. Default: every finished run."""
    pairs: tuple[str, ...] = ()
    """The pair sets whose morphs are used. Default: all of them."""
    medium: Medium = "digital"
    """What morphs and bona fide images alike go through. `digital` leaves them unchanged; the others are simulated."""
    size: Annotated[int, Limits(ge=16, le=1024)] | None = None
    """The side of the images in pixels. Default: the smallest size among the chosen methods, or a passport photo's
    scale after a medium other than digital."""
    seed: Natural = 0
    """The random seed for simulating the medium, and for anything that is sampled."""


@strict
@dataclass(frozen=True, kw_only=True)
class Export(DatasetChoice):
    """The settings of `export`."""

    format: Literal["folders", "revelio", "webdataset"] = "folders"
    """How the data set is laid out: a folder for each method, the Revelio framework's layout, or tar shards."""
    codec: Literal["png", "jpeg"] = "png"
    """The file format of the images."""
    quality: Annotated[int, Limits(ge=1, le=100)] = 95
    """With --codec jpeg, the JPEG quality from 1 to 100."""
    terms: tuple[Annotated[str, Metavar("NAME=TEXT")], ...] = ()
    """The terms of use of a collection or an imported method, for the data card."""


@strict
@dataclass(frozen=True, kw_only=True)
class Detect(DatasetChoice):
    """The settings of `detect`."""

    detectors: tuple[str, ...] = ()
    """The reference detectors to train. Default: all of them, except those whose weights are not installed."""
    system: str = "mobilefacenet"
    """The FR system of a detector that compares an image with a live photo of the person."""
    folds: Count | None = None
    """Deal the subjects of each tested split into this many folds. A fold is tested by detectors that were trained on
    the other people. Default: 1 if several splits have morphs, and otherwise 2."""
    most: Annotated[int, Limits(ge=10)] = 1000
    """The most bona fide images, and the most morphs of each run, in a fold. If there are more, they are sampled."""
    steps: Count = 200
    """Training steps, of 32 images each, for a detector that fine-tunes a network."""
    reconstructions: Natural = 100
    """How many faces each run morphs with themselves. They show whether a detector notices the morphing, or only the
    generator's traces."""
    scores: File | None = None
    """Instead of training detectors, measure yours. Each line of this file names an exported image and its score."""
    revelio: Annotated[tuple[str, str], Metavar("BONA_FIDE MORPHS")] | None = None
    """Instead of training detectors, measure yours from Revelio's two files, which have one score on each line."""


@strict
@dataclass(frozen=True, kw_only=True)
class Sweep(Resources):
    """The settings of `sweep`."""

    name: str = "gamma"
    """The name of the sweep in the workspace."""
    trials: Count = 32
    """How many sets of loss weights to try. Raise it to extend a finished sweep."""
    steps: Count | None = None
    """Fine-tuning steps in each trial, unless it is stopped early. Default: as many as a training fine-tunes for."""
    base: str | None = None
    """A finished model that every trial starts from. It must have been trained without FR losses.
    Default: the sweep trains one."""
    judge: str | None = None
    """The FR system that scores each trial's morphs. Default: an installed one that the training loss does not use."""
    pairs: Count = 256
    """How many pairs of validation subjects each trial is scored on."""
    fresh_seeds: Natural = 3
    """At the end, compare the winner with the paper's weights (γ = 1) on this many new seeds."""
    seed: Natural = 0
    """The random seed for the search, its trials and their pairs."""


@strict
@dataclass(frozen=True, kw_only=True)
class Verify(Resources):
    """The settings of `verify`."""

    repair: bool = False
    """Move damaged files to damaged/, restore or remake what can be, and say how to get the rest back."""
    accept_losses: bool = False
    """Give up on missing files. The pair sets and runs that need them are moved to damaged/."""


@strict
@dataclass(frozen=True, kw_only=True)
class Bench:
    """The settings of `bench`."""

    baseline_pairs: Annotated[int, Limits(ge=12, le=400)] = 12
    """How many pairs the paper's procedure morphs. Use 48 or more for a figure that you publish."""
    model: str | None = None
    """The WALI model to time: its name in the workspace, its file, or module:factory. Default: the only one."""
    systems: tuple[str, ...] = ()
    """The FR systems to optimise against. Default: those that generate uses."""
