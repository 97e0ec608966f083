"""A user's file as UTF-8 text, in pieces of bounded size."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from raymorph.errors import UserError
from raymorph.storage.paths import StoragePath

MAX_CHARACTERS = 100_000
"""The limit for a line of a table, and for a whole YAML or JSON file."""


def read_lines(path: StoragePath) -> Iterator[str]:
    """The lines of a file of any length, as they are read."""
    with _open_text(path) as file:
        line_number = 0
        while line := file.readline(MAX_CHARACTERS + 1):
            line_number += 1
            _check_is_text(path, line)
            if len(line.removesuffix("\n")) > MAX_CHARACTERS:
                raise UserError(
                    f"{path} line {line_number} has over {MAX_CHARACTERS:,} characters; put each row on its own line"
                )
            yield line


def read_text(path: StoragePath) -> str:
    """The whole text of a small file. A large one is refused."""
    with _open_text(path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    _check_is_text(path, text)
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"{path} has over {MAX_CHARACTERS:,} characters; check that it is the file you meant")
    return text


@contextmanager
def _open_text(path: StoragePath) -> Iterator[TextIO]:
    try:
        with io.TextIOWrapper(path.open("rb"), "utf-8-sig") as file:
            yield file
    except UnicodeError:
        raise _not_text_error(path) from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}") from None


def _check_is_text(path: StoragePath, text: str) -> None:
    if "\0" in text:
        raise _not_text_error(path)


def _not_text_error(path: StoragePath) -> UserError:
    return UserError(f'{path} is not UTF-8 text; save it as UTF-8 (in a spreadsheet: "CSV UTF-8")')
