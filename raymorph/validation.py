"""Users' settings, checked strictly and refused in one line."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from raymorph.errors import UserError
from raymorph.sheets.documents import load_yaml
from raymorph.storage.paths import StoragePath

T = TypeVar("T")


def read_yaml(path: StoragePath) -> dict[str, Any]:
    """The settings in a YAML file."""
    content = load_yaml(path, _setting_name) or {}
    if not isinstance(content, dict):
        raise UserError(f'{path} must hold lines of the form "name: value"')
    return content


def _setting_name(key: str) -> str:
    """The setting that a key stands for. Keys may be written as flags are: `Learning-Rate` is `learning_rate`."""
    return key.lower().replace("-", "_")


def validated(kind: type[T], values: Mapping[str, Any], where: str) -> T:
    """The values as an instance of `kind`. A refusal begins with `where` and names the setting."""
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = "no such setting" if problem["type"] == "unexpected_keyword_argument" else problem["msg"].lower()
        raise UserError(f"{where}: {'.'.join(map(str, problem['loc']))}: {cause}") from None


def check_settings(settings: T) -> T:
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
