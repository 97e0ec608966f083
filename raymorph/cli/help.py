"""The text of `raymorph --help` and of each command's help."""

import re
import shlex
import shutil
import textwrap
from dataclasses import replace
from functools import reduce
from pkgutil import resolve_name
from typing import Any, NamedTuple

from raymorph.cli.commands import COMMANDS, GENERATOR_SECTION, Command
from raymorph.cli.flags import (
    CLUSTER_GROUP,
    GENERATOR,
    MAIN_GROUP,
    OTHER_GROUP,
    SOURCES_GROUP,
    Flag,
    dashed,
    generator_sections,
)
from raymorph.cli.parsing import CommandLine
from raymorph.cli.syntax import Syntax
from raymorph.errors import UserError, explain

MIN_WIDTH = 80
MAX_WIDTH = 100
INDENT = "  "
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
FLAG_COLUMN_WIDTH = 26
COMMAND_COLUMN_WIDTH = 14
DESCRIBED_DEFAULT = re.compile(r"\s*\bDefault: .*")
"""The end of a setting's docstring that says what happens while the setting is unset."""
KNOWN_NAMES = {
    ("generate", "method"): "raymorph.morphing.methods:METHODS",
    ("detect", "detectors"): "raymorph.mad.detectors:DETECTORS",
}
"""The settings whose values are the keys of a dict, and where that dict is. Help lists the keys."""


class HelpRow(NamedTuple):
    """A line of a two-column list: what to type, and what it means."""

    term: str
    text: str


def program_help() -> str:
    """The text of `raymorph --help`."""
    commands = [HelpRow(name, command.summary) for name, command in COMMANDS.items()]
    flags = [HelpRow("-h, --help", "Show this help."), HelpRow("--version", "Show raymorph's version.")]
    return "\n\n".join(
        [
            "Usage: raymorph COMMAND [ARGUMENTS]",
            _wrap("Labelled face morphs for building and testing morphing-attack defences."),
            _format_list("Commands", commands, COMMAND_COLUMN_WIDTH),
            _format_list("Flags", flags, COMMAND_COLUMN_WIDTH),
            _wrap(
                "Commands share a workspace (WS), which is a folder or an s3:// prefix. Each does only what the "
                "workspace lacks, so it is safe to run one again."
            ),
            "For a command's arguments and flags, see: raymorph COMMAND --help",
        ]
    )


def command_help(line: CommandLine) -> str:
    """The text of `raymorph COMMAND --help`, with the defaults that this command line would start from."""
    command = line.command
    arguments = [HelpRow(positional.metavar, positional.help) for positional in command.positionals]
    paragraphs = [
        _usage(line),
        _wrap(command.summary),
        f"Example:\n{INDENT}{command.example}",
        _format_list("Arguments", arguments),
    ]
    defaults = None
    if command.sections:
        defaults, whose_defaults = _find_defaults(line)
        paragraphs.append(_wrap(whose_defaults))
    for title, flags in _group_flags(line).items():
        paragraphs.append(_format_list(title, [_flag_row(flag, defaults) for flag in flags]))
    if borrowed_rows := _borrowed_flag_rows(command):
        paragraphs.append(_format_list("Flags of other commands, with a name in front", borrowed_rows))
    if command.note:
        paragraphs.append(_wrap(command.note))
    return "\n\n".join(paragraphs)


def _usage(line: CommandLine) -> str:
    words = ["Usage: raymorph", line.name]
    for positional in line.command.positionals:
        words.append(positional.metavar if positional.is_required else f"[{positional.metavar}]")
    for option in line.command.options:
        if option.is_required:
            words += [option.flag, Syntax.of(option.annotation).metavar]
    return " ".join([*words, "[FLAGS]"])


def _find_defaults(line: CommandLine) -> tuple[Any, str]:
    """The `Preset` whose values help shows, and a sentence that says whose they are."""
    from raymorph.cli.configuration import describe_defaults, read_defaults

    try:
        defaults = read_defaults(line)
        return defaults.settings, f"The defaults below are those of {describe_defaults(line, defaults)}."
    except (UserError, OSError) as error:  # A bad workspace or YAML file must not stand between a user and the help.
        defaults = read_defaults(replace(line, positionals={}, values={}))
        sentence = f"The defaults below are those of the {defaults.preset} preset, not yours: {explain(error)}"
        return defaults.settings, sentence


def _group_flags(line: CommandLine) -> dict[str, list[Flag]]:
    """The flags that help lists, by the title of their group, in order."""
    groups: dict[str, list[Flag]] = {}
    remaining = {flag.name: flag for flag in line.flags}
    for title, names in {MAIN_GROUP: line.command.main_flags, **line.command.flag_groups}.items():
        # The chosen generator may not have every flag that the command names.
        groups[title] = [remaining.pop(name) for name in names if name in remaining]
    groups[OTHER_GROUP] = []
    for flag in remaining.values():
        if flag.group:
            groups.setdefault(flag.group, []).append(flag)
    for title in (CLUSTER_GROUP, SOURCES_GROUP):  # These come last.
        groups[title] = groups.pop(title, [])
    return {title: flags for title, flags in groups.items() if flags}


def _flag_row(flag: Flag, defaults: Any) -> HelpRow:
    default = reduce(getattr, flag.setting, defaults) if flag.setting else None
    if not flag.syntax.is_switch:
        term = f"{flag.name} {flag.syntax.metavar}"
    elif flag.off_name and default is not False:
        term = f"{flag.name}, {flag.off_name}"
    else:
        term = flag.name

    sentences = [DESCRIBED_DEFAULT.sub("", flag.help)]
    if flag.setting in KNOWN_NAMES:
        sentences.append(f"Choose from: {', '.join(resolve_name(KNOWN_NAMES[flag.setting]))}.")
    if default_words := _format_value(default):
        sentences.append(f"Default: {default_words}.")
    elif described_default := DESCRIBED_DEFAULT.search(flag.help):
        sentences.append(described_default.group().strip())
    return HelpRow(term, " ".join(sentences).strip())


def _format_value(value: object) -> str:
    """A setting's value as a user would type it. It is empty if the setting is unset, off or an empty list."""
    if value is None or value is False:
        return ""
    if value is True:
        return "on"
    if isinstance(value, tuple):
        return " ".join(map(_format_value, value))
    if isinstance(value, float):
        return f"{value:g}"
    return shlex.quote(str(value))


def _borrowed_flag_rows(command: Command) -> list[HelpRow]:
    """A row for each section whose flags begin with its name. Its own command's help lists them."""
    rows = []
    for section in command.sections if command.is_pipeline else command.sections[1:]:
        if section == GENERATOR_SECTION:
            for generator, generator_section in generator_sections().items():
                text = f"See: raymorph train {GENERATOR} {generator} --help"
                rows.append(HelpRow(f"--{dashed(generator_section)}.FLAG", text))
        else:
            rows.append(HelpRow(f"--{dashed(section)}.FLAG", f"See: raymorph {section} --help"))
    return rows


def _format_list(title: str, rows: list[HelpRow], term_width: int = FLAG_COLUMN_WIDTH) -> str:
    """A titled list in two columns. A term that is too long for its column gets a line of its own."""
    margin = " " * term_width
    lines = [f"{title}:"]
    for row in rows:
        term = INDENT + row.term
        if len(term + INDENT) <= term_width and row.text:
            lines.append(_wrap(row.text, term.ljust(term_width), margin))
            continue
        lines.append(_wrap(row.term, INDENT, 2 * INDENT))
        if row.text:
            lines.append(_wrap(row.text, margin, margin))
    return "\n".join(lines)


def _wrap(text: str, first_margin: str = "", margin: str = "") -> str:
    """The text in lines that fit the terminal. Flags and paths stay whole, and "Default:" stays with its value."""
    width = min(max(shutil.get_terminal_size().columns, MIN_WIDTH), MAX_WIDTH)
    lines = textwrap.fill(
        text.replace("Default: ", f"Default:{NO_BREAK_SPACE}"),
        width,
        initial_indent=first_margin,
        subsequent_indent=margin,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return lines.replace(NO_BREAK_SPACE, " ")
