"""Does what a command line asks: shows help, prints the settings, or calls the command's function."""

import json
from dataclasses import asdict
from pkgutil import resolve_name
from typing import Any

from raymorph.cli.exits import print_and_exit
from raymorph.cli.flags import GENERATOR, JSON, PRINT_SETTINGS, chosen_sections
from raymorph.cli.help import command_help
from raymorph.cli.parsing import CommandLine
from raymorph.cli.syntax import Syntax
from raymorph.errors import UserError


def execute(line: CommandLine) -> None:
    """Runs the command and prints its result, unless the command line asks only for its help or its settings."""
    if line.wants_help:
        print_and_exit(command_help(line))
    if line.command.sections:
        _execute_with_settings(line)
    else:
        _call_and_print(line, settings_arguments=[], keywords={})


def _execute_with_settings(line: CommandLine) -> None:
    from raymorph.cli.configuration import apply_flags, read_defaults, to_yaml

    command = line.command
    defaults = read_defaults(line)
    settings = apply_flags(defaults.settings, line)
    sections = chosen_sections(command, line.values.get(GENERATOR))
    if line.values.get(PRINT_SETTINGS):
        print(to_yaml(settings, sections))
        return
    settings_arguments = [settings] if command.is_pipeline else [getattr(settings, section) for section in sections]
    keywords = {"preset": defaults.preset} if command.creates_workspace else {}
    _call_and_print(line, settings_arguments, keywords)


def _call_and_print(line: CommandLine, settings_arguments: list[Any], keywords: dict[str, str]) -> None:
    """Imports the command's function, calls it and prints its result."""
    arguments = [*_positional_arguments(line), *settings_arguments, *_option_arguments(line)]
    function = resolve_name(line.command.function)
    result = function(*arguments, **keywords)
    print(json.dumps(asdict(result)) if line.values.get(JSON) else result)


def _positional_arguments(line: CommandLine) -> list[str | None]:
    """The value of each positional argument, or None for an optional one that was left out."""
    for positional in line.command.positionals:
        # A job may leave one out, and an unset variable of the shell makes one empty.
        if positional.is_required and not line.positionals.get(positional.name):
            raise UserError(f"{positional.metavar} is missing; see: raymorph {line.name} --help")
    return [line.positionals.get(positional.name) for positional in line.command.positionals]


def _option_arguments(line: CommandLine) -> list[Any]:
    """The value of each option. One that was left out is False if it is a switch, and otherwise None."""
    arguments = []
    for option in line.command.options:
        default = False if Syntax.of(option.annotation).is_switch else None
        arguments.append(line.values.get(option.flag, default))
    return arguments
