"""The `raymorph` command: a command line in, one call of a stage out.

`commands` has a record for each command. `flags` makes a command's flags from its settings, and `parsing` reads a
command line with them. `configuration` joins the preset, the YAML file and the flags, and `execution` calls the stage.
Stages and settings are imported late, so `raymorph --help` and `raymorph --version` answer at once.
"""

import sys
from collections.abc import Sequence
from importlib.metadata import version

from raymorph.cli.commands import COMMANDS
from raymorph.cli.execution import execute
from raymorph.cli.exits import UsageError, one_line_errors, print_and_exit
from raymorph.cli.help import program_help
from raymorph.cli.parsing import HELP_FLAGS, parse_command_line
from raymorph.errors import suggest


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command that the arguments name. By default they are the process's own."""
    if arguments is None:
        arguments = sys.argv[1:]
    with one_line_errors():
        if not arguments or arguments[0] in HELP_FLAGS:
            print_and_exit(program_help())
        name, *words = arguments
        if name == "--version":
            print_and_exit(f"raymorph {version('raymorph')}")
        if name not in COMMANDS:
            raise UsageError(f'no command "{name}"{suggest(name, COMMANDS)}\nSee: raymorph --help')
        execute(parse_command_line(name, words))
