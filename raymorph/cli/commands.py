"""The commands. Each is one record in `COMMANDS`, and no other code knows a command by its name."""

from dataclasses import dataclass, field
from typing import Any, Literal

from raymorph.settings import File

GENERATOR_SECTION = "<generator>"
"""Among a command's sections, this stands for the training settings of the generator that `--generator` names."""


@dataclass(frozen=True)
class Positional:
    """An argument that is known by its position, such as WS."""

    name: str
    """Its name in the code, and for a job its key in the YAML file."""
    metavar: str
    help: str
    is_required: bool = True


@dataclass(frozen=True)
class Option:
    """A flag that is not a setting: no preset or YAML file holds its value."""

    flag: str
    annotation: Any
    help: str
    is_required: bool = False


@dataclass(frozen=True, kw_only=True)
class Command:
    """Everything that the command line knows about a command."""

    summary: str
    example: str
    function: str
    """What it calls, as module:name. The arguments are its positionals, its sections and its options, in that order.
    The result is printed."""
    positionals: tuple[Positional, ...]
    sections: tuple[str, ...] = ()
    """The fields of `Preset` that hold its settings. A command that has any needs `WORKSPACE` among its positionals.
    The flags of all but the first begin with the section's name, as in `--train.steps`."""
    options: tuple[Option, ...] = ()
    exclusive_flags: tuple[str, ...] = ()
    """Flags of which at most one may be given."""
    main_flags: tuple[str, ...] = ()
    """The flags that matter most, which help lists first."""
    flag_groups: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Titles under which help lists more of the settings, if they are many. The rest go under "More settings"."""
    note: str = ""
    """What help says after the flags."""
    is_pipeline: bool = False
    """It runs several stages. Its function takes a whole `Preset`, and every flag begins with its section's name."""
    creates_workspace: bool = False
    """Its function also takes `preset`, the name that a new workspace remembers."""
    offers_json: bool = False
    """Its result is a dataclass, which `--json` prints as JSON."""
    demo_input: Literal["faces", "pairs"] | None = None
    """What a job that is given no workspace first adds to the demo workspace, if that lacks it."""

    @property
    def required_positional_count(self) -> int:
        return sum(positional.is_required for positional in self.positionals)


WORKSPACE = Positional("workspace", "WS", "The workspace: a folder or an s3:// prefix.")
PHOTOS = Positional("photos", "PHOTOS", "The folder or s3:// prefix that holds the photos.")
PIPELINE_SECTIONS = ("prepare", "pairs", GENERATOR_SECTION, "generate", "evaluate")

COMMANDS = {
    "demo": Command(
        summary="Try raymorph: go from the ORL sample faces to a report, as run does with your photos.",
        example="raymorph demo ws",
        function="raymorph.stages.pipeline:demo",
        positionals=(WORKSPACE,),
        sections=PIPELINE_SECTIONS,
        main_flags=("--generate.method", "--pairs.count", "--train.steps"),
        is_pipeline=True,
        creates_workspace=True,
    ),
    "run": Command(
        summary="Go from a folder of photos to a report: prepare, pairs, train, generate and evaluate.",
        example="raymorph run photos ws --prepare.layout frll --train.steps 500",
        function="raymorph.stages.pipeline:run",
        positionals=(PHOTOS, WORKSPACE),
        sections=PIPELINE_SECTIONS,
        main_flags=("--prepare.layout", "--pairs.count", "--train.steps", "--generate.method", "--evaluate.systems"),
        is_pipeline=True,
        creates_workspace=True,
    ),
    "prepare": Command(
        summary="Detect, align and store the faces in a folder of photos, and split them by subject.",
        example="raymorph prepare photos ws --layout frll --preset small",
        function="raymorph.stages.prepare:prepare",
        positionals=(PHOTOS, WORKSPACE),
        sections=("prepare",),
        main_flags=("--layout", "--pattern", "--subjects", "--training-only", "--split"),
        creates_workspace=True,
    ),
    "pairs": Command(
        summary="Choose the pairs of photos to morph: similar subjects, random ones, or your own list.",
        example="raymorph pairs ws --choose random --count 200 --split train --name train",
        function="raymorph.stages.pairs:pairs",
        positionals=(WORKSPACE,),
        sections=("pairs",),
        main_flags=("--choose", "--count", "--list", "--split", "--name"),
        demo_input="faces",
    ),
    "train": Command(
        summary="Train a generator on the training split, or resume from its last checkpoint.",
        example="raymorph train ws --name longer --steps 5000",
        function="raymorph.stages.train:train",
        positionals=(WORKSPACE,),
        sections=(GENERATOR_SECTION,),
        main_flags=("--generator", "--name", "--steps", "--size", "--batch", "--systems"),
        flag_groups={
            "The network": ("--view", "--latent", "--grid", "--blocks", "--width", "--widths", "--channels", "--codes"),
            "The critic": ("--critic-width", "--critic-steps", "--adversarial", "--adversarial-share"),
            "The optimiser": ("--optimiser", "--learning-rate", "--beta1", "--decay-share", "--precision"),
            "The training images": ("--patch", "--balance", "--augment", "--collage", "--bend"),
        },
        demo_input="faces",
    ),
    "sweep": Command(
        summary="Search for WALI's loss weights γ1–γ5 that make the best morphs of validation subjects.",
        example="raymorph sweep ws --trials 24 --train.batch 16",
        function="raymorph.stages.sweep:sweep",
        positionals=(WORKSPACE,),
        sections=("sweep", "train"),
        main_flags=("--trials", "--steps", "--name"),
        demo_input="faces",
    ),
    "generate": Command(
        summary="Morph the chosen pairs by one method or several.",
        example="raymorph generate ws --pairs random --blend 0.3 0.7",
        function="raymorph.stages.generate:generate",
        positionals=(WORKSPACE,),
        sections=("generate",),
        main_flags=("--method", "--pairs", "--model", "--blend", "--systems", "--optimiser", "--dry-run"),
        note="You may leave the method's name out of a flag, as in --morph-passes 8, if only one of the chosen methods "
        "has that setting.",
        demo_input="pairs",
    ),
    "import": Command(
        summary="Add a folder of morphs that another tool made, with a list of their source photos.",
        example="raymorph import their_morphs ws --list sources.csv --method amsl",
        function="raymorph.stages.import_morphs:import_morphs",
        positionals=(Positional("photos", "MORPHS", "The folder or s3:// prefix that holds the morphs."), WORKSPACE),
        sections=("imported",),
        main_flags=("--list", "--method", "--systems"),
    ),
    "evaluate": Command(
        summary="Measure how often the morphs fool face recognition (FR) systems, and write report.html.",
        example="raymorph evaluate ws --fmr 0.001 --media digital jpeg",
        function="raymorph.stages.evaluate:evaluate",
        positionals=(WORKSPACE,),
        sections=("evaluate",),
        main_flags=("--systems", "--fmr", "--media", "--attributes", "--by"),
    ),
    "score": Command(
        summary="Compute the vulnerability metrics from the score files of any FR systems.",
        example="raymorph score scores --thresholds FRS_Info.json",
        function="raymorph.stages.score:score",
        positionals=(
            Positional(
                "folder",
                "DIR",
                "A folder with each system's scores: SYSTEM.txt in the MAP tool's format, or SYSTEM.csv in mvr's.",
            ),
        ),
        options=(
            Option(
                "--thresholds",
                File,
                'A JSON file with each system\'s threshold, as {"SYSTEM": [0.5, true]}. Write false if its scores are '
                "distances.",
                is_required=True,
            ),
            Option("--format", Literal["map", "mvr"], "The files' format. Default: told from each file's content."),
        ),
        offers_json=True,
    ),
    "export": Command(
        summary="Write the morphs and bona fide images as a labelled data set for morph detectors.",
        example="raymorph export ws dataset --format webdataset --medium print-scan",
        function="raymorph.stages.export:export",
        positionals=(WORKSPACE, Positional("out", "OUT", "A new or empty folder, or s3:// prefix, for the data set.")),
        sections=("export",),
        main_flags=("--format", "--methods", "--medium", "--size"),
    ),
    "detect": Command(
        summary="Train and test reference morph detectors on each method, or measure your own detector.",
        example="raymorph detect ws --medium print-scan",
        function="raymorph.stages.detect:detect",
        positionals=(WORKSPACE,),
        sections=("detect",),
        main_flags=("--detectors", "--methods", "--medium", "--scores"),
    ),
    "verify": Command(
        summary="Check that every planned morph is stored once and that no file is damaged or missing.",
        example="raymorph verify ws --repair",
        function="raymorph.stages.verify:verify",
        positionals=(WORKSPACE,),
        sections=("verify",),
        main_flags=("--repair", "--accept-losses"),
    ),
    "bench": Command(
        summary="Time generate against the WALI paper's procedure, and compare their quality.",
        example="raymorph bench ws --baseline-pairs 48",
        function="raymorph.stages.bench:bench",
        positionals=(WORKSPACE,),
        sections=("bench",),
        main_flags=("--baseline-pairs", "--model", "--systems"),
        offers_json=True,
    ),
    "weights": Command(
        summary="List the pretrained models with their sources and terms, or install one.",
        example="raymorph weights mobilefacenet --download",
        function="raymorph.stages.weights:weights",
        positionals=(Positional("name", "MODEL", "A model's name. Default: list them all.", is_required=False),),
        options=(
            Option("--download", bool, "Download the model into the folder that RAYMORPH_WEIGHTS names."),
            Option("--adopt", File, "Check a file that you fetched yourself, and copy it into that folder."),
        ),
        exclusive_flags=("--download", "--adopt"),
    ),
}
