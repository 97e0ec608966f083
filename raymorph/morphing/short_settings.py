"""A method's setting that was given without the method's name, such as `--morph-passes` for `--wali.morph-passes`."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from raymorph.errors import UserError
from raymorph.morphing.methods import METHODS
from raymorph.morphing.settings import Generate, section_name
from raymorph.morphing.two_phase_method import InversionSettings

INVERSION_SETTINGS = {setting.name for setting in fields(InversionSettings)}


def with_short_values(
    settings: Generate, values: Mapping[str, Any], methods: Sequence[str], flag_prefix: str = "--"
) -> Generate:
    """The settings with each value put into the section of the chosen method that has such a setting.

    A value that would change two methods is refused. None gives every chosen method its own default.
    """
    for setting, value in values.items():
        owners = owners_of(setting, methods)
        if value is not None and _is_ambiguous(settings, setting, value, owners):
            flag = setting.replace("_", "-")
            full_flags = " or ".join(f"{flag_prefix}{method}.{flag}" for method in owners)
            raise UserError(f"{flag} is a setting of {' and of '.join(owners)}; say whose you mean, with {full_flags}")
        for method in owners:
            new_value = getattr(METHODS[method].settings(), setting) if value is None else value
            section = replace(getattr(settings, section_name(method)), **{setting: new_value})
            settings = replace(settings, **{section_name(method): section})
    return settings


def owners_of(setting: str, methods: Sequence[str]) -> list[str]:
    """Those of the methods that have a setting of this name."""
    return [method for method in methods if setting in {field.name for field in fields(METHODS[method].settings)}]


def _is_ambiguous(settings: Generate, setting: str, value: Any, owners: list[str]) -> bool:
    """Whether the value would change any method after the first."""
    families = [METHODS[method].family for method in owners]
    if setting in INVERSION_SETTINGS and all(family is families[0] for family in families):
        return False  # Methods on the same generator share its phase 1, so they need the same settings for it.
    return any(getattr(getattr(settings, section_name(method)), setting) != value for method in owners[1:])
