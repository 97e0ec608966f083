"""Checks of users' settings. A refusal is one line that names the setting."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from raymorph.errors import UserError
from raymorph.sheets.documents import load_yaml
from raymorph.storage.paths import StoragePath

PLAIN_NAME = re.compile(r"\w[\w.-]{0,63}")
CAUSES = {
    "unexpected_keyword_argument": "no such setting",
    "dataclass_type": 'it must hold lines of the form "name: value"',
    "too_short": "too few values; give at least {min_length}",
    "too_long": "too many values; give at most {max_length}",
}
"""Plainer words for some types of pydantic's errors."""


def read_yaml(path: StoragePath) -> dict[str, Any]:
    """The settings in a YAML file."""
    content = load_yaml(path, _setting_name) or {}
    if not isinstance(content, dict):
        raise UserError(f'{path} must hold lines of the form "name: value"')
    return content


def _setting_name(key: str) -> str:
    """The setting that a key stands for. Keys may be written as flags are: `Learning-Rate` is `learning_rate`."""
    return key.lower().replace("-", "_")


def build_settings[T](settings_class: type[T], values: Mapping[str, Any], source: str) -> T:
    """The values as an instance of a dataclass. A refusal begins with `source`, such as the name of their file."""
    try:
        return TypeAdapter(settings_class).validate_python(values)
    except ValidationError as error:
        raise UserError(f"{source}: {_faulty_setting(error)}: {_cause(error)}") from None


def check_settings[T](settings: T) -> T:
    """The settings dataclass with its values in their exact types. A value outside its limits is refused."""
    return build_settings(type(settings), asdict(settings), "settings")  # type: ignore[call-overload]


def check_value(annotation: Any, value: Any, flag: str) -> Any:
    """The value of one flag in its exact type. A value outside the annotation's limits is refused."""
    try:
        return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False)).validate_python(value)
    except ValidationError as error:
        raise UserError(f"{flag}: {_cause(error)}") from None


def _faulty_setting(error: ValidationError) -> str:
    """The dotted name of the first setting that was refused."""
    names = map(str, error.errors()[0]["loc"])
    return ".".join(name for name in names if not name.startswith("tuple["))  # pydantic names a union's branch too.


def _cause(error: ValidationError) -> str:
    """Why the first value was refused."""
    problem = error.errors()[0]
    if problem["type"] in CAUSES:
        return CAUSES[problem["type"]].format(**problem.get("ctx", {}))
    return problem["msg"].lower()


def check_plain_name(name: str, noun: str) -> str:
    """Returns the name if it is safe to use for a folder. `noun` is what it names, such as "model"."""
    if not PLAIN_NAME.fullmatch(name):
        raise UserError(f'"{name}" cannot name a {noun}; use up to 64 letters, digits, dots, dashes and underscores')
    return name


def first_difference(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> str | None:
    """The first setting that differs from a stored record, as "NAME STORED, not REQUESTED". None if all agree."""
    for name, value in requested.items():
        stored_value = stored.get(name)
        if isinstance(value, Mapping) and isinstance(stored_value, Mapping):
            if nested_difference := first_difference(stored_value, value):
                return f"{name}.{nested_difference}"
            continue
        if name not in stored and not value:  # The record is older than this setting, which was then off.
            continue
        json_value = list(value) if isinstance(value, tuple) else value
        if stored_value != json_value:
            return f"{name} {stored_value}, not {json_value}"
    return None
