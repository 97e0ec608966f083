"""The `raymorph` command: flags in, one stage call out. Stages are imported late, so that help is quick."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, make_dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
import yaml

from raymorph.errors import UserError
from raymorph.presets import DEFAULT_PRESET, PRESETS, Preset
from raymorph.validation import checked, read_yaml, validated
from raymorph.workspace.workspace import preset_of

COMMANDS = {
    "prepare": "Detect, align and store the faces in a folder of photos, and split them by subject.",
    "pairs": "Choose the pairs of photos to morph: similar subjects, random ones, or your own list.",
    "train": "Train WALI on the training split, or go on from its last checkpoint.",
    "generate": "Morph the pairs, optimising each towards the worst case for face recognition.",
    "evaluate": "Measure the morphs against every installed FR system, and write report.html.",
    "bench": "Time generate against the paper's procedure, and compare their quality.",
    "run": "All of prepare, pairs, train, generate and evaluate on a folder of photos.",
    "demo": "The same on the ORL sample faces.",
}
PIPELINES = ("run", "demo")
WITH_PHOTOS = ("prepare", "run")


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except (UserError, OSError) as error:
        sys.exit(f"raymorph: {' '.join(str(error).splitlines())}")
    except KeyboardInterrupt:
        print("raymorph: interrupted; what was stored is sound, and the same command goes on from it", file=sys.stderr)
        sys.exit(130)


def _dispatch(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "raymorph",
        description="Labelled face morphs for building and testing morphing-attack defences.",
        epilog="Stages share a workspace folder, and do only what it lacks. See: raymorph COMMAND --help",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, text in COMMANDS.items():
        commands.add_parser(name, help=text, add_help=False)
    command = parser.parse_args(arguments[:1] or ["--help"]).command
    given, preset = _parse(command, arguments[1:])
    settings = checked(given.settings)
    if given.print_settings:
        print(
            yaml.safe_dump(asdict(settings) if command in PIPELINES else {command: asdict(settings)}, sort_keys=False)
        )
        return

    stage = getattr(import_module(f"raymorph.stages.{'pipeline' if command in PIPELINES else command}"), command)
    places = (given.photos, given.workspace) if command in WITH_PHOTOS else (given.workspace,)
    creates = {"preset": preset} if command in (*PIPELINES, "prepare") else {}
    result = stage(*places, settings, **creates)
    print(json.dumps(asdict(result)) if getattr(given, "json", False) else result)


def _parse(command: str, arguments: list[str]) -> tuple[Any, str]:
    """Flags override the YAML file, which overrides the preset. A first reading finds out which those are."""
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--preset", choices=list(PRESETS))
    early.add_argument("-h", "--help", action="store_true")
    wishes = early.parse_known_args(arguments)[0]
    if wishes.help:
        _read(command, ["--help"], wishes.preset or DEFAULT_PRESET, None)
    first = _read(command, arguments, DEFAULT_PRESET, None)
    preset = first.preset or preset_of(first.workspace)
    return _read(command, arguments, preset, first.config), preset


def _read(command: str, arguments: list[str], preset: str, config: str | None) -> Any:
    everything = PRESETS[preset]
    if config is not None:
        everything = validated(Preset, _merged(asdict(everything), read_yaml(Path(config))), config)
    defaults: Any = everything if command in PIPELINES else getattr(everything, command)

    def flag(kind: object, text: str, **more: Any) -> object:
        return Annotated[kind, tyro.conf.arg(help=text, **more)]

    fields: list[Any] = []
    if command in WITH_PHOTOS:
        fields.append(("photos", flag(tyro.conf.Positional[str], "The folder of photos.", metavar="PHOTOS")))
    fields += [
        ("workspace", flag(tyro.conf.Positional[str], "The workspace folder.", metavar="WS")),
        ("settings", Annotated[type(defaults), tyro.conf.arg(name="")], defaults),
        ("preset", flag(Literal[tuple(PRESETS)] | None, "Default: the workspace's; for a new one, demo."), None),
        ("config", flag(str | None, "A YAML file of settings, by stage.", metavar="FILE"), None),
        ("print_settings", flag(tyro.conf.FlagCreatePairsOff[bool], "Print the settings as YAML and stop."), False),
    ]
    if command == "bench":
        fields.append(("json", flag(tyro.conf.FlagCreatePairsOff[bool], "Print the figures as JSON."), False))
    description = f"{COMMANDS[command]}\n\nThe defaults shown are those of the {preset} preset."
    return tyro.cli(
        make_dataclass("Command", fields), prog=f"raymorph {command}", description=description, args=arguments
    )


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    nested = {key for key in changes if isinstance(changes[key], dict) and isinstance(base.get(key), dict)}
    return base | changes | {key: _merged(base[key], changes[key]) for key in nested}
