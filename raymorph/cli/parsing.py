"""Reads the words after a command's name into positional arguments and the values of flags."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NoReturn

from raymorph.cli.commands import COMMANDS, Command
from raymorph.cli.exits import UsageError
from raymorph.cli.flags import GENERATOR, Flag, command_flags, dashed, generator_flag, has_generator_flag

HELP_FLAGS = ("-h", "--help")
END_OF_FLAGS = "--"
NEGATIVE_NUMBER = re.compile(r"-(\.?\d|inf$)")
MIN_FLAG_SIMILARITY = 0.7  # Above difflib's default, as any two flags already share their dashes.


@dataclass(frozen=True)
class CommandLine:
    """What the user typed, read but not yet joined with a preset or a YAML file."""

    name: str
    """The command's name."""
    flags: list[Flag]
    """Every flag that the command has."""
    positionals: dict[str, str]
    """The positional arguments that were given, by name."""
    values: dict[str, Any]
    """The value of each flag that was given, by the flag's name."""
    wants_help: bool

    @property
    def command(self) -> Command:
        return COMMANDS[self.name]


def parse_command_line(name: str, words: Sequence[str], positionals_are_optional: bool = False) -> CommandLine:
    """Reads the words that follow the command's name. Raises `UsageError` if they are malformed and ask for no help."""
    command = COMMANDS[name]
    end = words.index(END_OF_FLAGS) if END_OF_FLAGS in words else len(words)
    last_positionals = list(words[end + 1 :])
    wants_help = any(word in HELP_FLAGS for word in words[:end])
    words = [_with_dashes(word) for word in words[:end] if word not in HELP_FLAGS]
    required_count = 0 if positionals_are_optional else command.required_positional_count

    generator = None
    try:
        generator = _read_generator(command, words)
        flags = command_flags(command, generator)
        _refuse_unknown_flags(flags, words)
        values, positional_words = _read_words(flags, words, required_count - len(last_positionals))
        positionals = _name_positionals(command, positional_words + last_positionals)
        line = CommandLine(name, flags, positionals, values, wants_help)
        if not wants_help:
            _check_complete(line, required_count)
    except UsageError as error:
        if not wants_help:
            raise UsageError(f"{error}\nSee: raymorph {name} --help") from None
        line = CommandLine(name, command_flags(command, generator), positionals={}, values={}, wants_help=True)
    return line


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word != "-" and not NEGATIVE_NUMBER.match(word)


def _with_dashes(word: str) -> str:
    """The word, with dashes for underscores in its name if it is a flag."""
    name, equals, value = word.partition("=")
    return dashed(name) + equals + value if _is_flag(word) else word


def _read_generator(command: Command, words: list[str]) -> str | None:
    """The value of `--generator`. It is read first, as it decides which other flags there are."""
    if not has_generator_flag(command):
        return None
    values, _ = _read_flags([generator_flag()], words)
    return values.get(GENERATOR)


def _refuse_unknown_flags(flags: list[Flag], words: list[str]) -> None:
    known_names = [flag.name for flag in flags] + [flag.off_name for flag in flags if flag.off_name]
    for word in filter(_is_flag, words):
        name = word.partition("=")[0]
        if name not in known_names:
            raise UsageError(f"no flag {name}{_suggest_flag(name, known_names)}")


def _suggest_flag(name: str, known_names: list[str]) -> str:
    """The end of the message about an unknown flag. It may lack a prefix, such as `train.`, or be misspelt."""
    prefixed_names = [known for known in known_names if known.endswith("." + name.lstrip("-"))]
    candidates = prefixed_names or get_close_matches(name, known_names, n=1, cutoff=MIN_FLAG_SIMILARITY)
    return f"; did you mean {' or '.join(candidates)}?" if candidates else ""


def _read_words(flags: list[Flag], words: list[str], required_count: int) -> tuple[dict[str, Any], list[str]]:
    """The flags' values and the positional arguments.

    A flag of several values is greedy: it takes every word up to the next flag. If it is the last flag, it leaves as
    many as the command still needs: in `generate --blend 0.3 0.7 ws` the workspace is `ws`.
    """
    greedy_names = {flag.name for flag in flags if flag.syntax.takes_several_words}
    words = _detach_values(greedy_names, words)
    _, positional_words = _parser(flags).parse_known_args(words)
    missing_count = max(required_count - len(positional_words), 0)
    end = len(words) - min(missing_count, _trailing_value_count(greedy_names, words))
    values, positional_words = _read_flags(flags, words[:end])
    return values, positional_words + words[end:]


def _detach_values(greedy_names: set[str], words: list[str]) -> list[str]:
    """Turns `--blend=0.3` into two words, as argparse would let no more values follow it."""
    detached = []
    for word in words:
        name, equals, value = word.partition("=")
        if equals and name in greedy_names and not _is_flag(value):
            detached += [name, value]
        else:
            detached.append(word)
    return detached


def _trailing_value_count(greedy_names: set[str], words: list[str]) -> int:
    """How many words follow the last flag, if it is one of these, and otherwise 0."""
    for count, word in enumerate(reversed(words)):
        if _is_flag(word):
            return count if word in greedy_names else 0
    return 0


def _read_flags(flags: list[Flag], words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The value of each of these flags that is among the words, and the words that are left over."""
    namespace, other_words = _parser(flags).parse_known_args(words)
    values = vars(namespace)
    for flag in flags:
        if flag.name in values and not flag.syntax.is_switch:
            try:
                values[flag.name] = flag.syntax.convert(values[flag.name])
            except ValueError as error:
                raise UsageError(f"{flag.name}: {error}") from None
    return values, other_words


class _Parser(argparse.ArgumentParser):
    """A parser that has no help of its own, takes no abbreviations, and raises its errors."""

    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)

    def error(self, message: str) -> NoReturn:
        message = message.removeprefix("argument ")
        message = message.replace("expected 1 argument", "a value must follow it")
        message = message.replace("ignored explicit argument", "it takes no value, but was given")
        raise UsageError(message)


def _parser(flags: list[Flag]) -> argparse.ArgumentParser:
    """A parser that collects the words of each flag that is given. It leaves the positional arguments over."""
    parser = _Parser()
    for flag in flags:
        if flag.syntax.is_switch:
            parser.add_argument(flag.name, dest=flag.name, action="store_true")
        else:
            parser.add_argument(flag.name, dest=flag.name, nargs="*" if flag.syntax.takes_several_words else 1)
        if flag.off_name:
            parser.add_argument(flag.off_name, dest=flag.name, action="store_false")
    return parser


def _name_positionals(command: Command, words: list[str]) -> dict[str, str]:
    names = [positional.name for positional in command.positionals]
    if len(words) > len(names):
        raise UsageError(f'"{words[len(names)]}" is one argument too many')
    return dict(zip(names, words, strict=False))


def _check_complete(line: CommandLine, required_count: int) -> None:
    """Refuses a command line that lacks a required argument, or has two flags that exclude each other."""
    for positional in line.command.positionals[:required_count]:
        if positional.name not in line.positionals:
            raise UsageError(f"{positional.metavar} is missing")
    for option in line.command.options:
        if option.is_required and option.flag not in line.values:
            raise UsageError(f"{option.flag} is missing")
    clashing_flags = [flag for flag in line.command.exclusive_flags if flag in line.values]
    if len(clashing_flags) > 1:
        raise UsageError(f"{' and '.join(clashing_flags)} cannot be used together")
