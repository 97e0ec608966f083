"""Users' text files and settings, read strictly and refused in one line."""

import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, TypeVar

import yaml
from pydantic import TypeAdapter, ValidationError

from raymorph.errors import UserError
from raymorph.storage.places import Place

T = TypeVar("T")


def read_lines(path: Place) -> Iterator[str]:
    try:
        with io.TextIOWrapper(path.open("rb"), "utf-8-sig") as text:
            for line in text:
                if "\0" in line:
                    raise UnicodeError
                yield line
    except UnicodeError:
        raise UserError(f'{path} is not UTF-8 text; save it as UTF-8 (in a spreadsheet: "CSV UTF-8")') from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}") from None


def read_yaml(path: Place) -> dict[str, Any]:
    try:
        content = yaml.safe_load("".join(read_lines(path))) or {}
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise UserError(f'{path} must hold lines of the form "name: value"')
    return _normal_keys(content)


def _normal_keys(content: dict[Any, Any]) -> dict[str, Any]:
    """Keys may be written as the flags are: `Learning-Rate` is `learning_rate`."""
    return {
        str(key).lower().replace("-", "_"): _normal_keys(value) if isinstance(value, dict) else value
        for key, value in content.items()
    }


def validated(kind: type[T], values: Mapping[str, Any], where: str) -> T:
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = "no such setting" if problem["type"] == "unexpected_keyword_argument" else problem["msg"].lower()
        raise UserError(f"{where}: {'.'.join(map(str, problem['loc']))}: {cause}") from None


def checked(settings: T) -> T:
    """A settings dataclass with its values inside their limits and of their exact types."""
    return validated(type(settings), asdict(settings), "settings")  # type: ignore[call-overload]


def plain_name(name: str, what: str) -> str:
    """A name that is safe to use for a folder."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise UserError(f'"{name}" cannot name a {what}; use up to 64 letters, digits, dots, dashes and underscores')
    return name


def first_difference(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    """The first setting that differs, as `name old, not new`. One that a record is too old to have was off."""
    for name, value in wanted.items():
        old = stored.get(name)
        if isinstance(value, Mapping) and isinstance(old, Mapping):
            if inner := first_difference(old, value):
                return f"{name}.{inner}"
        elif (name in stored or value) and old != (list(value) if isinstance(value, tuple) else value):
            return f"{name} {old}, not {list(value) if isinstance(value, tuple) else value}"
    return None
