"""The settings that a command runs with. Flags override the YAML file, which overrides the workspace's or a preset's.

This module imports torch and pyarrow, so the rest of the package imports it late.
"""

from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from typing import Any, get_type_hints

import yaml

from raymorph.cli.commands import WORKSPACE
from raymorph.cli.flags import CONFIG, PRESET, Flag
from raymorph.cli.parsing import CommandLine
from raymorph.cli.syntax import Syntax
from raymorph.errors import Damaged, UserError
from raymorph.morphing.choice import method_names
from raymorph.morphing.settings import section_name, short_settings
from raymorph.morphing.short_settings import owners_of, with_short_values
from raymorph.presets import DEFAULT_PRESET, PRESETS, Preset
from raymorph.stages.progress import note
from raymorph.storage.paths import to_path
from raymorph.validation import build_settings, check_value, read_yaml
from raymorph.workspace.workspace import Workspace, default_settings

METHODS_SECTION = "generate"
"""The section that chooses methods, and holds each method's own settings."""


@dataclass(frozen=True)
class ConfigHeader:
    """What a YAML file may hold besides settings. Only a job takes its positional arguments from there."""

    preset: str | None = None
    workspace: str | None = None
    photos: str | None = None
    out: str | None = None


@dataclass(frozen=True)
class ConfigFile:
    """The content of the `--config` file. It is empty if there is no such file."""

    header: ConfigHeader
    sections: dict[str, Any]


@dataclass(frozen=True)
class Defaults:
    """The settings before any flag changes them."""

    preset: str
    """The name of the preset that they began as."""
    settings: Preset


def read_config(line: CommandLine) -> ConfigFile:
    """Reads the YAML file that the command line names."""
    location = line.values.get(CONFIG)
    if not location:
        return ConfigFile(ConfigHeader(), sections={})
    content = read_yaml(to_path(location))
    header_keys = {field.name for field in fields(ConfigHeader)}
    header = build_settings(ConfigHeader, {key: content[key] for key in content if key in header_keys}, location)
    if header.preset not in (None, *PRESETS):
        raise UserError(f'{location}: no preset "{header.preset}"; use one of {", ".join(PRESETS)}')
    sections = {key: content[key] for key in content if key not in header_keys}
    return ConfigFile(header, _without_unset_short_settings(sections))


def _without_unset_short_settings(sections: dict[str, Any]) -> dict[str, Any]:
    """The sections of a YAML file without the short settings that are null. As in Python, null means "not given"."""
    section = sections.get(METHODS_SECTION)
    if not isinstance(section, dict):
        return sections
    short_names = short_settings()
    kept = {name: value for name, value in section.items() if value is not None or name not in short_names}
    return sections | {METHODS_SECTION: kept}


def read_defaults(line: CommandLine) -> Defaults:
    """The workspace's settings, or those of the preset that was asked for, changed by the YAML file."""
    config = read_config(line)
    preset = line.values.get(PRESET) or config.header.preset
    if WORKSPACE.name in line.positionals:
        preset, settings = default_settings(line.positionals[WORKSPACE.name], preset)
    else:  # Help needs no workspace.
        preset = preset or DEFAULT_PRESET
        settings = PRESETS[preset]
    if config.sections:
        settings = _with_changes(settings, config.sections, line, line.values[CONFIG])
    return Defaults(preset, settings)


def describe_defaults(line: CommandLine, defaults: Defaults) -> str:
    """Whose the defaults are, in words that follow "those of"."""
    location = line.positionals.get(WORKSPACE.name)
    if location and _workspace_preset(location) == defaults.preset:
        owner = f"the workspace {location} (preset {defaults.preset})"
    else:
        owner = f"the {defaults.preset} preset"
    config = line.values.get(CONFIG)
    return f"{owner}, changed by {config}" if config else owner


def apply_flags(settings: Preset, line: CommandLine) -> Preset:
    """The settings with the value of each flag that was given. A value outside its limits is refused."""
    changes: dict[str, Any] = {}
    for flag in _given_flags(line):
        *parents, name = flag.setting
        section = changes
        for parent in parents:
            section = section.setdefault(parent, {})
        section[name] = check_value(flag.annotation, line.values[flag.name], flag.name)
    settings = _with_changes(settings, changes, line, "settings")
    _note_flags_of_other_methods(settings, line)
    return settings


def _given_flags(line: CommandLine) -> list[Flag]:
    """The settings' flags that are on the command line."""
    return [flag for flag in line.flags if flag.setting and flag.name in line.values]


def _with_changes(settings: Preset, changes: dict[str, Any], line: CommandLine, source: str) -> Preset:
    """The settings with the changes of the YAML file, or those of the flags.

    Short settings go to the chosen methods first, so that a value given with a method's name overrides them.
    """
    changed = build_settings(Preset, _merge(settings, changes), source)
    short_names = short_settings().keys() & changes.get(METHODS_SECTION, {})
    if not short_names or METHODS_SECTION not in line.command.sections:
        return changed
    short_values = {name: getattr(changed.generate, name) for name in sorted(short_names)}
    methods = method_names(_method_flag(line, default=changed.generate.method))
    flag_prefix = f"--{METHODS_SECTION}." if line.command.is_pipeline else "--"
    try:
        generate = with_short_values(settings.generate, short_values, methods, flag_prefix)
    except UserError as error:
        raise UserError(f"{source}: {error}") from None
    # A file may list every setting. One that only repeats its old value must not undo a short setting.
    overrides = _differences(asdict(changed.generate), asdict(settings.generate)) | dict.fromkeys(short_names)
    return replace(changed, generate=build_settings(type(generate), _merge(generate, overrides), source))


def _differences(new: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
    """The values that are not as they were, at any depth."""
    return {
        name: _differences(value, old[name]) if isinstance(value, dict) else value
        for name, value in new.items()
        if value != old[name]
    }


def _method_flag(line: CommandLine, default: Any) -> Any:
    """The value of `--method`, which also decides whom the YAML file's short settings are for."""
    for flag in _given_flags(line):
        if flag.setting == (METHODS_SECTION, "method"):
            return line.values[flag.name]
    return default


def _note_flags_of_other_methods(settings: Preset, line: CommandLine) -> None:
    for flag in _given_flags(line):
        section, name, *inner_names = flag.setting
        if section != METHODS_SECTION or not (inner_names or name in short_settings()):
            continue
        methods = method_names(settings.generate.method)
        is_used = name in map(section_name, methods) if inner_names else owners_of(name, methods)
        if not is_used:
            note(f"{flag.name} changes nothing, as it is not a setting of any chosen method.")


def to_yaml(settings: Preset, sections: list[str]) -> str:
    """These sections of the settings as a file for `--config`."""
    content = {section: asdict(getattr(settings, section)) for section in sections}
    return yaml.safe_dump(_without_unset_short_settings(content), sort_keys=False)


def _workspace_preset(location: str) -> str | None:
    """The preset that the workspace began with. None if there is no readable workspace."""
    try:
        workspace = Workspace.find(location)
    except Damaged:
        return None
    return workspace.preset if workspace else None


def _merge(settings: Any, changes: dict[str, Any]) -> dict[str, Any]:
    """The values of a settings dataclass, with a YAML file's changes at every depth. Nothing is checked here."""
    values = asdict(settings)
    annotations = get_type_hints(type(settings))
    for name, change in changes.items():
        if name not in annotations:
            values[name] = change  # Validation refuses it by name.
        elif is_dataclass(annotations[name]) and isinstance(change, dict):
            values[name] = _merge(getattr(settings, name), change)
        elif Syntax.of(annotations[name]).is_list and _is_scalar(change) and not _is_scalar(values[name]):
            values[name] = [change]  # `blend: 0.3` is a list of one.
        else:
            values[name] = change
    return values


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | float | int)
