"""Users' YAML and JSON files, read within limits and refused in one line."""

import json
import re
from collections.abc import Callable
from typing import Any

import yaml

from raymorph.errors import UserError, first_line
from raymorph.sheets.text import read_text
from raymorph.storage.paths import StoragePath

MAX_LEVELS = 20
MAX_VALUES = 10_000
"""The limit for a YAML file. What an alias stands for counts every time that it is used."""

_TAG_PREFIX = "tag:yaml.org,2002:"
# YAML 1.1 reads 010 as 8, 1:30 as 90 and "no" as false. These stay text, and the setting's type decides.
_MISREAD_BY_YAML = re.compile(r"[-+]?0[\d_]+|[-+]?\d[\d_]*:[\d:._]+|yes|no|on|off", re.IGNORECASE)


def load_yaml(path: StoragePath, normal_key: Callable[[str], str]) -> Any:
    """The content of a YAML file, with every key as text and in its normal form."""
    text = read_text(path)
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        if root is None:
            return None
        _YamlCheck(path, normal_key).visit(root, level=1)
        return yaml.SafeLoader("").construct_document(root)
    except yaml.MarkedYAMLError as error:
        problem = ", ".join(part for part in (error.context, error.problem) if part)
        raise UserError(f"{_where(path, error.problem_mark)}: this is not valid YAML ({problem})") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise UserError(f"{path} is not valid YAML: {first_line(error)}") from None
    except RecursionError:
        raise _too_deep_error(str(path)) from None


def load_json(path: StoragePath, key_meaning: str, example: str) -> Any:
    """The content of a JSON file, with every number as a float.

    For messages, `key_meaning` says what a key names, and `example` shows the user what to write.
    """

    def without_repeats(entries: list[tuple[str, Any]]) -> dict[str, Any]:
        content = {}
        for key, value in entries:
            if key in content:
                raise UserError(f'{path} names a {key_meaning} twice, "{key}"; keep one entry')
            content[key] = value
        return content

    try:
        content = json.loads(read_text(path), object_pairs_hook=without_repeats, parse_int=float)
    except json.JSONDecodeError as error:
        raise UserError(f"{path} line {error.lineno}, column {error.colno}: {error.msg}; write {example}") from None
    except RecursionError:
        raise _too_deep_error(str(path)) from None
    _check_json_depth(path, content, level=1)
    return content


def _check_json_depth(path: StoragePath, value: Any, level: int) -> None:
    if level > MAX_LEVELS:
        raise _too_deep_error(str(path))
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            _check_json_depth(path, child, level + 1)


class _YamlCheck:
    """A walk that checks a YAML file's nodes and normalises its keys, before any value is built.

    It follows aliases, so the limits also end loops.
    """

    def __init__(self, path: StoragePath, normal_key: Callable[[str], str]) -> None:
        self.path = path
        self.normal_key = normal_key
        self.value_count = 0

    def visit(self, node: yaml.Node, level: int) -> None:
        """Checks a node and all that it holds."""
        self.value_count += 1
        if self.value_count > MAX_VALUES:
            raise UserError(f"{self.path} has over {MAX_VALUES:,} values, counting its aliases; keep only settings")
        if level > MAX_LEVELS:
            raise _too_deep_error(_where(self.path, node.start_mark))
        if isinstance(node, yaml.MappingNode):
            self._normalise_keys(node)
            for _, value in node.value:
                self.visit(value, level + 1)
        elif isinstance(node, yaml.SequenceNode):
            for item in node.value:
                self.visit(item, level + 1)
        else:
            self._check_scalar(node)

    def _normalise_keys(self, mapping: yaml.MappingNode) -> None:
        """Replaces each key with its normal form as text, and refuses two that are then the same."""
        lines: dict[str, int] = {}
        for index, (key, value) in enumerate(mapping.value):
            where = _where(self.path, key.start_mark)
            if not isinstance(key, yaml.ScalarNode):
                raise UserError(f'{where}: a name must be plain text; write "name: value"')
            if key.tag == _TAG_PREFIX + "merge":
                continue
            name = self.normal_key(key.value)
            if name in lines:
                raise UserError(f'{where}: "{key.value}" is on line {lines[name]} too; join the two, or keep one')
            lines[name] = key.start_mark.line + 1
            mapping.value[index] = (yaml.ScalarNode(_TAG_PREFIX + "str", name, key.start_mark), value)

    def _check_scalar(self, node: yaml.Node) -> None:
        """Keeps as text what YAML would misread, and refuses what cannot be built."""
        where = _where(self.path, node.start_mark)
        if node.tag == _TAG_PREFIX + "timestamp":
            raise UserError(f"{where}: YAML takes {node.value} for a date; put it in quotes")
        if _MISREAD_BY_YAML.fullmatch(node.value):
            node.tag = _TAG_PREFIX + "str"
        if node.tag != _TAG_PREFIX + "str":
            try:
                yaml.SafeLoader("").construct_object(node)
            except ValueError, LookupError:
                type_name = node.tag.removeprefix(_TAG_PREFIX)
                raise UserError(
                    f"{where}: this cannot be read as {type_name}; correct it, or put it in quotes"
                ) from None


def _where(path: StoragePath, mark: Any) -> str:
    """The file, and the line and column if YAML's parser knows them, to begin a message with."""
    return f"{path} line {mark.line + 1}, column {mark.column + 1}" if mark else str(path)


def _too_deep_error(where: str) -> UserError:
    return UserError(f"{where}: values are nested over {MAX_LEVELS} deep, or one holds itself; keep only settings")
