"""The settings that a workspace began with, as `workspace.json` stores them."""

import json
from dataclasses import asdict
from importlib.resources import files
from typing import Any

from pydantic import TypeAdapter, ValidationError

from raymorph.errors import Damaged
from raymorph.morphing.settings import short_settings
from raymorph.presets import PRESETS, Preset
from raymorph.storage.paths import StoragePath
from raymorph.workspace.records import REPAIR

_SETTINGS = TypeAdapter(Preset)


def settings_record(settings: Preset) -> dict[str, Any]:
    """The settings as JSON's values."""
    record = asdict(settings)
    for name in short_settings():  # These stand for the methods' own settings, which are there already.
        del record["generate"][name]
    return record


def settings_in(marker: dict[str, Any], path: StoragePath) -> Preset:
    """The settings in the contents of a `workspace.json`.

    A setting that it lacks was added after the workspace began, and has the value of today's preset. The settings of a
    method that is not installed here are left out.
    """
    preset = marker.get("preset")
    if not isinstance(preset, str) or preset not in PRESETS:
        raise Damaged(f"{path} is damaged (it names no preset that raymorph has); {REPAIR}")
    stored = marker.get("settings") or _presets_of_format_2().get(preset, {})
    try:
        return _SETTINGS.validate_python(_filled_in(stored, asdict(PRESETS[preset])), extra="ignore")
    except ValidationError:
        raise Damaged(f"{path} is damaged (its settings cannot be read); {REPAIR}") from None


def _filled_in(stored: Any, defaults: Any) -> Any:
    """The stored values, with the defaults for what they lack at any depth."""
    if not (isinstance(stored, dict) and isinstance(defaults, dict)):
        return stored
    return defaults | {name: _filled_in(value, defaults.get(name)) for name, value in stored.items()}


def _presets_of_format_2() -> dict[str, Any]:
    """The presets of release 0.4.0, whose workspaces stored only a preset's name. That file must never change."""
    return json.loads(files("raymorph.workspace").joinpath("presets_of_format_2.json").read_bytes())
