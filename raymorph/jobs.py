"""The commands as Ray jobs. A job that is given no workspace works on `demo`, and puts the sample faces there."""

import sys
from dataclasses import asdict, replace
from pathlib import Path

from raymorph.cli.commands import PHOTOS, WORKSPACE
from raymorph.cli.configuration import read_config, read_defaults
from raymorph.cli.execution import execute
from raymorph.cli.exits import one_line_errors
from raymorph.cli.flags import CONFIG, PRINT_SETTINGS
from raymorph.cli.parsing import CommandLine, parse_command_line
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.cluster.ray_patches import job_has_working_dir
from raymorph.stages.pairs import pairs
from raymorph.stages.pipeline import sample_photos
from raymorph.stages.prepare import prepare
from raymorph.stages.progress import note
from raymorph.workspace.workspace import Workspace

DEMO_WORKSPACE = "demo"
LASTING_FOLDER = "raymorph-workspaces"
"""The folder in the home directory that holds the relative workspaces of jobs with a working directory."""


def main(name: str) -> None:
    """Runs the command of that name on the process's arguments. Its positional arguments may be in the YAML file."""
    with one_line_errors():
        line = parse_command_line(name, _with_config_flag(sys.argv[1:]), positionals_are_optional=True)
        positionals = _positionals_with_config(line)
        uses_demo = WORKSPACE.name not in positionals
        positionals[WORKSPACE.name] = _lasting_location(positionals.get(WORKSPACE.name, DEMO_WORKSPACE))
        line = replace(line, positionals=positionals)
        if line.wants_help or line.values.get(PRINT_SETTINGS):
            execute(line)
            return
        with shared_cluster():
            if uses_demo:
                _supply_demo_input(line)
            _execute_with_photos(line)


def _with_config_flag(words: list[str]) -> list[str]:
    """Puts `--config` before a last word that names a YAML file. `ray job submit` would take that flag for its own."""
    ends_with_yaml = bool(words) and words[-1].lower().endswith((".yaml", ".yml"))
    has_config_flag = any(word.startswith(CONFIG) for word in words)
    if ends_with_yaml and not has_config_flag:
        return [*words[:-1], CONFIG, words[-1]]
    return words


def _positionals_with_config(line: CommandLine) -> dict[str, str]:
    """The positional arguments that the command line gives, or else its YAML file."""
    header = asdict(read_config(line).header)
    positionals = {}
    for positional in line.command.positionals:
        if value := line.positionals.get(positional.name) or header.get(positional.name):
            positionals[positional.name] = value
    return positionals


def _lasting_location(workspace: str) -> str:
    """Where the workspace outlasts the job. With `--working-dir`, a job runs in a copy that Ray deletes afterwards."""
    is_url = ":/" in workspace
    if is_url or not job_has_working_dir():
        return workspace
    return str(Path.home() / LASTING_FOLDER / Path(workspace).expanduser())  # An absolute path stays as it is.


def _supply_demo_input(line: CommandLine) -> None:
    """Adds the faces or the pairs that the command needs to the demo workspace, if it lacks them."""
    location = line.positionals[WORKSPACE.name]
    workspace = Workspace.find(location)
    if line.command.demo_input == "faces" and not (workspace and workspace.parts("faces")):
        with sample_photos() as photos:
            note(prepare(photos, location, preset=read_defaults(line).preset).summary)
    if line.command.demo_input == "pairs" and workspace and not workspace.parts("pairs"):
        note(pairs(location).summary)


def _execute_with_photos(line: CommandLine) -> None:
    """Runs the command. If it takes photos and was given none, it gets the sample faces."""
    if PHOTOS in line.command.positionals and PHOTOS.name not in line.positionals:
        with sample_photos() as photos:
            execute(replace(line, positionals=line.positionals | {PHOTOS.name: str(photos)}))
    else:
        execute(line)
