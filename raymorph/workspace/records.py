"""Records: the JSON files of a workspace, and the fields that each must hold."""

from fnmatch import fnmatchcase
from typing import Any

from raymorph.errors import Damaged
from raymorph.storage.files import read_json
from raymorph.storage.paths import StoragePath

REPAIR = "restore it, or run raymorph verify --repair"
"""The advice that ends a message about a missing or damaged file of a workspace."""
_MAX_FOLDER_DEPTH = 3  # of a record within its workspace

FIELDS: dict[str, dict[str, type]] = {
    "collections/*.json": {"master_size": int, "detector": str, "layout": str},
    "runs/auto-*.json": {"precision": str},
    "runs/*/run.json": {
        "name": str,
        "method": str,
        "model": str,
        "model_sha256": str,
        "view": list,
        "size": int,
        "recipe": dict,
        "systems": list,
        "training": dict,
    },
    "runs/*/plan-*.json": {"run": str, "pair_set": str, "content": str, "count": int, "shard_size": int},
    "models/*/training.json": {"settings": dict, "systems": list, "subjects": list, "faces": list},
    "sweeps/*/base/training.json": {"settings": dict, "systems": list, "subjects": list, "faces": list},
    "sweeps/*/sweep.json": {"settings": dict, "systems": list, "judge": dict, "training_steps": int, "pairs": list},
    "sweeps/*/trials/*.json": {"gamma": dict, "seed": int, "purpose": str, "status": str, "reports": list},
}
"""For each kind of record, by its path in the workspace, the fields that every release has written."""


def fields_of(file: str) -> dict[str, type] | None:
    """The fields of the record with this path in the workspace, or None if that file is no record."""
    for pattern, fields in FIELDS.items():
        if fnmatchcase(file, pattern):
            return fields
    return None


def read_record(path: StoragePath, fields: dict[str, type] | None = None) -> dict[str, Any]:
    """Reads a record, and checks that it has these `fields`. By default they are the ones that its path calls for."""
    try:
        record = read_json(path, remedy=REPAIR)
    except FileNotFoundError:
        raise Damaged(f"{path} is missing; {REPAIR}") from None
    for name, expected_type in (fields or _fields_at(path)).items():
        if not isinstance(record, dict) or not isinstance(record.get(name), expected_type):
            raise Damaged(f'{path} is damaged (it lacks "{name}"); {REPAIR}')
    return record


def _fields_at(path: StoragePath) -> dict[str, type]:
    """The fields of the record at a full path. As the workspace may lie anywhere, ever longer endings are tried."""
    ending = path.name
    folder = path.parent
    for _ in range(_MAX_FOLDER_DEPTH):
        ending = f"{folder.name}/{ending}"
        if fields := fields_of(ending):
            return fields
        folder = folder.parent
    raise ValueError(f"{ending} is no record of a workspace")
