"""A command's flags: one for each of its settings and options, and those that commands share.

Importing the presets or the generator families imports torch, so only a command that has settings does it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal, get_type_hints

from raymorph.cli.commands import GENERATOR_SECTION, Command, Option
from raymorph.cli.docstrings import declaring_class, field_docstring
from raymorph.cli.syntax import Syntax
from raymorph.settings import File, Resources

GENERATOR = "--generator"
PRESET = "--preset"
CONFIG = "--config"
PRINT_SETTINGS = "--print-settings"
JSON = "--json"

# The titles under which help lists flags. Nested settings, such as a method's, get a group of their own.
MAIN_GROUP = "Main flags"
OTHER_GROUP = "More settings"
CLUSTER_GROUP = "Share of the cluster"
SOURCES_GROUP = "Presets and settings files"


@dataclass(frozen=True)
class Flag:
    name: str
    """As it is typed, such as `--gamma.fr-morph`."""
    annotation: Any
    help: str
    group: str | None = MAIN_GROUP
    """The title under which help lists it. None if help leaves it out."""
    setting: tuple[str, ...] = ()
    """The way from `Preset` to the setting that it changes, such as ("train", "gamma", "fr_morph"), if it has one."""

    @property
    def syntax(self) -> Syntax:
        return Syntax.of(self.annotation)

    @property
    def off_name(self) -> str | None:
        """The flag that turns a setting off, such as `--train.no-balance`. None if it is not an on-off setting."""
        if not (self.setting and self.syntax.is_switch):
            return None
        prefix, dot, last_name = self.name.removeprefix("--").rpartition(".")
        return f"--{prefix}{dot}no-{last_name}"


def dashed(name: str) -> str:
    """A setting's name as flags spell it."""
    return name.replace("_", "-")


def generator_sections() -> dict[str, str]:
    """The section of `Preset` for each generator that raymorph can train. The default generator is first."""
    from raymorph.families import trainable

    return {name: family.training.section for name, family in trainable().items() if family.training}


def generator_flag() -> Flag:
    """The flag that chooses which generator's settings the other flags stand for."""
    names = tuple(generator_sections())
    text = f"The generator to train. Each has its own flags: add --help to see them. Default: {names[0]}."
    return Flag(GENERATOR, Literal[names], text)


def has_generator_flag(command: Command) -> bool:
    return GENERATOR_SECTION in command.sections and not command.is_pipeline


def chosen_sections(command: Command, generator: str | None) -> list[str]:
    """The fields of `Preset` that the command's flags can change. For a pipeline they are all of them."""
    if command.is_pipeline:
        return list(_section_classes())
    sections = list(command.sections)
    if GENERATOR_SECTION in sections:
        by_generator = generator_sections()
        default_generator = next(iter(by_generator))
        sections[sections.index(GENERATOR_SECTION)] = by_generator[generator or default_generator]
    return sections


def command_flags(command: Command, generator: str | None) -> list[Flag]:
    """Every flag of the command. `generator` is the value of `--generator`, if that was given."""
    flags = [_option_flag(option) for option in command.options]
    if has_generator_flag(command):
        flags.append(generator_flag())
    if command.offers_json:
        flags.append(Flag(JSON, bool, "Print the result as JSON."))
    for index, section in enumerate(chosen_sections(command, generator)):
        settings_class = _section_classes()[section]
        if command.is_pipeline or index > 0:  # Another command's help describes these.
            flags += _setting_flags(settings_class, (section,), f"--{dashed(section)}.", group=None)
        else:
            flags += _setting_flags(settings_class, (section,), "--", OTHER_GROUP)
    if command.sections:
        flags += _source_flags()
    return flags


def _option_flag(option: Option) -> Flag:
    return Flag(option.flag, option.annotation, option.help)


def _section_classes() -> dict[str, type]:
    from raymorph.presets import Preset

    return get_type_hints(Preset)


def _setting_flags(settings_class: type, path: tuple[str, ...], prefix: str, group: str | None) -> Iterator[Flag]:
    """A flag for each field of a settings dataclass, and of the dataclasses nested in it."""
    annotations = get_type_hints(settings_class, include_extras=True)
    for field in fields(settings_class):
        name = prefix + dashed(field.name)
        annotation = annotations[field.name]
        setting = (*path, field.name)
        docstring = field_docstring(settings_class, field.name)
        if isinstance(annotation, type) and is_dataclass(annotation):
            title = f"Settings of {dashed(field.name)}" if group else None
            yield from _setting_flags(annotation, setting, f"{name}.", title)
        elif group is None or field.metadata.get("short"):  # A short field repeats a method's own setting.
            yield Flag(name, annotation, docstring, None, setting)
        elif declaring_class(settings_class, field.name) is Resources:
            yield Flag(name, annotation, docstring, CLUSTER_GROUP, setting)
        else:
            yield Flag(name, annotation, docstring, group, setting)


def _source_flags() -> list[Flag]:
    """The flags that say where the settings come from, and show the outcome."""
    from raymorph.presets import DEFAULT_PRESET, PRESETS

    preset_help = f"The named settings to start from. Default: the workspace's own; {DEFAULT_PRESET} for a new one."
    config_help = "A YAML file of settings. It overrides the preset, and flags override it."
    print_help = "Print the settings that would be used, as a file for --config, and do nothing else."
    return [
        Flag(PRESET, Literal[tuple(PRESETS)], preset_help, SOURCES_GROUP),
        Flag(CONFIG, File | None, config_help, SOURCES_GROUP),
        Flag(PRINT_SETTINGS, bool, print_help, SOURCES_GROUP),
    ]
