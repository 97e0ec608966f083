"""The `raymorph` command: flags in, one stage call out. Stages are imported late, so that help is quick."""

import argparse
import atexit
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, make_dataclass, replace
from functools import partial
from importlib import import_module
from typing import Annotated, Any, Literal

import tyro
import yaml

from raymorph.errors import UserError, explain
from raymorph.presets import DEFAULT_PRESET, PRESETS, Preset
from raymorph.storage.paths import to_path
from raymorph.training.wali_settings import Train
from raymorph.validation import check_settings, read_yaml, validated
from raymorph.workspace.workspace import preset_of

COMMANDS = {
    "prepare": "Detect, align and store the faces in a folder of photos, and split them by subject.",
    "pairs": "Choose the pairs of photos to morph: similar subjects, random ones, or your own list.",
    "train": "Train WALI, or with --generator vqgan a VQGAN, on the training split, or go on from its last checkpoint.",
    "sweep": "Search for the loss weights γ1–γ5 that make the best morphs of validation subjects.",
    "generate": "Morph the pairs by one method or several.",
    "import": "Add a folder of morphs that another tool made, with a list of their sources.",
    "evaluate": "Measure the morphs against every installed FR system, and write report.html.",
    "export": "Write morphs and bona fide images as a data set for detectors.",
    "detect": "Train and test reference morph detectors on each method, or measure your own detector's scores.",
    "verify": "Check that every planned morph is there once and every file is sound; --repair mends what it can.",
    "bench": "Time generate against the paper's procedure, and compare their quality.",
    "run": "All of prepare, pairs, train, generate and evaluate on a folder of photos.",
    "demo": "The same on the ORL sample faces.",
}
GENERATORS = ("wali", "vqgan")
PIPELINES = ("run", "demo")
WITH_PHOTOS = ("prepare", "run", "import")


@dataclass
class Call:
    """A command with everything that it was given."""

    command: str
    section: str
    """Of the settings."""
    photos: Any
    workspace: str
    out: str | None
    is_named: bool
    """False if the workspace is a job's default."""
    preset: str
    settings: Preset
    print_settings: bool
    json: bool


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(
        "raymorph",
        description="Labelled face morphs for building and testing morphing-attack defences.",
        epilog="Stages share a workspace, a folder or s3:// prefix, and do only what it lacks. "
        "See: raymorph COMMAND --help",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, text in COMMANDS.items():
        commands.add_parser(name, help=text, add_help=False)
    _add_score(commands)
    _add_weights(commands)
    with one_line_errors():
        if arguments[:1] == ["score"]:  # These two have no workspace and no settings.
            given = parser.parse_args(arguments)
            result = import_module("raymorph.stages.score").score(given.folder, given.thresholds, given.format)
            print(json.dumps(asdict(result)) if given.json else result)
        elif arguments[:1] == ["weights"]:
            given = parser.parse_args(arguments)
            print(import_module("raymorph.stages.weights").weights(given.name, given.download, given.adopt))
        else:
            execute(parse(parser.parse_args(arguments[:1] or ["--help"]).command, arguments[1:]))


def _add_score(commands: Any) -> None:
    text = "Compute the vulnerability metrics from any FR systems' score files."
    parser = commands.add_parser("score", help=text, description=text)
    parser.add_argument("folder", metavar="DIR", help="With SYSTEM.txt (MAP tool) or SYSTEM.csv (dasec/mvr) for each.")
    form = 'JSON of the form {"SYSTEM": [0.5, true]}, with false for a distance.'
    parser.add_argument("--thresholds", metavar="FILE", required=True, help=form)
    parser.add_argument("--format", choices=("map", "mvr"), help="Default: what each file's content shows.")
    parser.add_argument("--json", action="store_true", help="Print the figures as JSON.")


def _add_weights(commands: Any) -> None:
    text = "List the pretrained models with their sources and terms; download one, or adopt a file that you fetched."
    parser = commands.add_parser("weights", help=text, description=text)
    parser.add_argument("name", nargs="?", metavar="MODEL", help="Default: list them all.")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--download", action="store_true", help="Fetch it into the folder that RAYMORPH_WEIGHTS names.")
    how.add_argument("--adopt", metavar="FILE", help="Check this file and copy it there.")


def _repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a destructor, and the command would run on."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
    else:
        sys.__unraisablehook__(lost)


@contextmanager
def one_line_errors() -> Iterator[None]:
    kept, sys.unraisablehook = sys.unraisablehook, _repeat_lost_interrupt
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"raymorph: {explain(error)}")
    except KeyboardInterrupt:
        print("raymorph: interrupted; what was stored is sound, and the same command goes on from it", file=sys.stderr)
        atexit.register(os._exit, 130)  # Threads that Ray leaves in mid-call can crash the interpreter's teardown.
        sys.exit(130)
    finally:
        sys.unraisablehook = kept


def execute(call: Call) -> None:
    command, everything = call.command, check_settings(call.settings)
    sections = (
        asdict(everything) if command in PIPELINES else [call.section, *(["train"] if command == "sweep" else [])]
    )
    if call.print_settings:
        print(yaml.safe_dump({name: asdict(getattr(everything, name)) for name in sections}, sort_keys=False))
        return
    name = "import_morphs" if command == "import" else command
    stage = getattr(import_module(f"raymorph.stages.{'pipeline' if command in PIPELINES else name}"), name)
    places = [call.photos] * (command in WITH_PHOTOS) + [call.workspace] + [call.out] * (command == "export")
    if None in places:
        raise UserError(f"{command} needs one more folder; see --help")
    settings = [everything] if command in PIPELINES else [getattr(everything, name) for name in sections]
    creates = {"preset": call.preset} if command in (*PIPELINES, "prepare") else {}
    result = stage(*places, *settings, **creates)
    print(json.dumps(asdict(result)) if call.json else result)


def parse(command: str, arguments: list[str], locate: Callable[[str | None], str] | None = None) -> Call:
    """Flags override the YAML file, which overrides the preset. A first reading finds out which those are.

    A job gives `locate`, which settles the workspace. Its places may then be in the YAML file, or left out.
    """
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--preset", choices=list(PRESETS))
    early.add_argument("-h", "--help", action="store_true")
    early.add_argument("--generator", choices=GENERATORS)
    resources = early.parse_known_args(arguments)[0]
    section = "vqgan" if (command, resources.generator) == ("train", "vqgan") else command
    section = "imported" if command == "import" else section
    read = partial(_read, command, section, optional=locate is not None)
    if resources.help:
        read(["--help"], resources.preset or DEFAULT_PRESET, PRESETS[resources.preset or DEFAULT_PRESET])
    first = read(arguments, DEFAULT_PRESET, PRESETS[DEFAULT_PRESET])
    config = read_yaml(to_path(first.config)) if first.config else {}
    top = validated(_Top, {name: config.pop(name) for name in vars(_Top()) if name in config}, first.config)
    named = first.workspace or top.workspace
    workspace = locate(named) if locate else first.workspace
    if top.preset not in (None, *PRESETS):
        raise UserError(f'{first.config}: no preset "{top.preset}"; use one of {", ".join(PRESETS)}')
    preset = first.preset or top.preset or preset_of(workspace)
    defaults = validated(Preset, _merged(asdict(PRESETS[preset]), config), first.config)
    given = read(arguments, preset, defaults)
    if command in PIPELINES:
        settings = check_settings(given.settings)
    else:
        changed = {command: given.settings, "train": given.train} if command == "sweep" else {section: given.settings}
        settings = replace(defaults, **{name: check_settings(own) for name, own in changed.items()})
    photos, as_json = getattr(given, "photos", None) or top.photos, getattr(given, "json", False)
    places = photos, workspace, getattr(given, "out", None) or top.out
    return Call(command, section, *places, named is not None, preset, settings, given.print_settings, as_json)


@dataclass
class _Top:
    """What a YAML file may hold besides the stages' settings."""

    workspace: str | None = None
    photos: str | None = None
    out: str | None = None
    preset: str | None = None


def _read(command: str, section: str, arguments: list[str], preset: str, everything: Preset, optional: bool) -> Any:
    defaults: Any = everything if command in PIPELINES else getattr(everything, section)

    def flag(kind: object, text: str, **more: Any) -> object:
        return Annotated[kind, tyro.conf.arg(help=text, **more)]

    def positional(name: str, text: str, metavar: str) -> tuple[Any, ...]:
        return name, flag(tyro.conf.Positional[str], text, metavar=metavar), *([""] if optional else [])

    fields: list[Any] = []
    if command in WITH_PHOTOS:
        what = "morphs" if command == "import" else "photos"
        fields.append(positional("photos", f"The folder or s3:// prefix of the {what}.", what.upper()))
    fields.append(positional("workspace", "The workspace: a folder or an s3:// prefix.", "WS"))
    if command == "export":
        fields.append(positional("out", "A new folder or s3:// prefix for the data set.", "OUT"))
    fields += [
        ("settings", Annotated[type(defaults), tyro.conf.arg(name="")], defaults),
        ("preset", flag(Literal[tuple(PRESETS)] | None, "Default: the workspace's; for a new one, demo."), None),
        ("config", flag(str | None, "A YAML file of settings, by stage.", metavar="FILE"), None),
        ("print_settings", flag(tyro.conf.FlagCreatePairsOff[bool], "Print the settings as YAML and stop."), False),
    ]
    if command == "train":
        fields.append(("generator", flag(Literal[GENERATORS], "What to train. Each has its own flags."), "wali"))
    if command == "sweep":
        fields.append(("train", flag(Train, "The training whose γ is sought."), everything.train))
    if command == "bench":
        fields.append(("json", flag(tyro.conf.FlagCreatePairsOff[bool], "Print the figures as JSON."), False))
    description = f"{COMMANDS[command]}\n\nThe defaults shown are those of the {preset} preset."
    return tyro.cli(
        make_dataclass("Command", fields), prog=f"raymorph {command}", description=description, args=arguments
    )


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    lone = {key for key in changes if isinstance(changes[key], str | float | int) and isinstance(base.get(key), tuple)}
    nested = {key for key in changes if isinstance(changes[key], dict) and isinstance(base.get(key), dict)}
    changes = changes | {key: [changes[key]] for key in lone}  # `blend: 0.3` is a list of one.
    return base | changes | {key: _merged(base[key], changes[key]) for key in nested}
