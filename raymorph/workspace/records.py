"""The JSON files of a workspace, and what each must hold."""

import json
from fnmatch import fnmatchcase
from typing import Any

from raymorph.errors import Damaged
from raymorph.storage.paths import StoragePath

REPAIR = "restore it, or run raymorph verify --repair"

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
    """A record that has its `fields`. By default those are the ones that its path calls for."""
    try:
        record = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise Damaged(f"{path} is missing; {REPAIR}") from None
    except ValueError:
        raise Damaged(f"{path} is damaged; {REPAIR}") from None
    for name, kind in (fields or _fields_at(path)).items():
        if not isinstance(record, dict) or not isinstance(record.get(name), kind):
            raise Damaged(f'{path} is damaged (it lacks "{name}"); {REPAIR}')
    return record


def _fields_at(path: StoragePath) -> dict[str, type]:
    """The shortest end of the path that names a kind of record decides, as the workspace may lie anywhere."""
    end = path.name
    for _ in range(3):
        path = path.parent
        end = f"{path.name}/{end}"
        if fields := fields_of(end):
            return fields
    raise ValueError(f"{end} is no record of a workspace")
