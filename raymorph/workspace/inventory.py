"""The list of every file that a workspace should contain.

A stage lists its files after it has stored them, and strikes a file off before it deletes or replaces it. So a kill
can leave a file unlisted, which the next command mends, but never leaves a false claim. Workspaces of formats 1 and 2
have no inventory until they are upgraded.

Throughout, a `file` is a path within the workspace, and a prefix is how such paths begin: `"models/"` or `"report/1-"`.
"""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import NamedTuple

from raymorph.errors import Damaged
from raymorph.storage import files
from raymorph.storage.hashing import file_sha256
from raymorph.storage.paths import StoragePath, list_files, map_in_threads
from raymorph.workspace.records import fields_of, read_record
from raymorph.workspace.tables import INVENTORY, SCHEMAS, parquet_bytes, read_checked
from raymorph.workspace.workspace import INVENTORY_FILE, MARKER, Workspace

TABLES = tuple(f"{table}/" for table in SCHEMAS)
"""The prefixes of the tables' parts."""
APPEND_ONLY_FOLDERS = (*TABLES, "runs/")
"""The prefixes of the files that any command may list, as no change to one of them makes its entry untrue."""
EVERYTHING = (*APPEND_ONLY_FOLDERS, MARKER, "collections/", "models/", "sweeps/", "report.html", "report/", "tables/")
"""The prefixes of all the files that the inventory covers."""


class InventoryEntry(NamedTuple):
    """What the inventory knows of one file."""

    sha256: str | None
    """The file's checksum, or None for a table's part, which carries its own."""
    copy: bytes | None
    """The content of a JSON or YAML file, from which it can be restored."""


def read_inventory(workspace: Workspace) -> dict[str, InventoryEntry]:
    """The entry of each listed file."""
    if not workspace.is_up_to_date():
        return {}
    path = workspace.root / INVENTORY_FILE
    if path.is_file():
        return _read_entries(path)
    if workspace.part_names("faces"):
        raise Damaged(f"{path} is missing; restore it, or run raymorph verify --repair")
    return {}


def copy_of_marker(root: StoragePath) -> bytes | None:
    """The inventory's copy of `workspace.json`, if it has one. This works when the workspace cannot be opened."""
    path = root / INVENTORY_FILE
    entries = _read_entries(path) if path.is_file() else {}
    return entries[MARKER].copy if MARKER in entries else None


def stored_files(workspace: Workspace, *prefixes: str) -> list[str]:
    """The files under the prefixes that are there, whether or not they are listed."""
    files_by_prefix = map_in_threads(partial(_files_under, workspace.root), prefixes)
    return [file for prefix_files in files_by_prefix for file in prefix_files]


def _files_under(root: StoragePath, prefix: str) -> list[str]:
    folder, _, name_prefix = prefix.rpartition("/")
    if not folder:  # The prefix is the whole name of a file at the top.
        return [prefix] if (root / prefix).is_file() else []
    return [f"{folder}/{name}" for name in list_files(root / folder, name_prefix, deep=True)]


def missing_files(workspace: Workspace, *prefixes: str) -> list[str]:
    """The files under the prefixes that are listed but absent."""
    listed = {file for file in read_inventory(workspace) if file.startswith(prefixes)}
    return sorted(listed - set(stored_files(workspace, *prefixes)))


def require(workspace: Workspace, *prefixes: str, ending: str | tuple[str, ...] = "") -> None:
    """Raises `Damaged` if a listed file under the prefixes is absent, so that no stage passes over a loss."""
    missing = [file for file in missing_files(workspace, *prefixes) if file.endswith(ending)]
    if missing:
        others = f", like {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise Damaged(
            f"{workspace.root / missing[0]} is missing{others}; run: raymorph verify {workspace.root} --repair, "
            "or with --accept-losses if you deleted it on purpose"
        )


def require_intact(workspace: Workspace, prefix: str) -> None:
    """Raises `Damaged` if a listed file under the prefix is absent or changed, so that no stage lists it as sound."""
    require(workspace, prefix)
    for file, entry in read_inventory(workspace).items():
        if file.startswith(prefix) and file_sha256(workspace.root / file) != entry.sha256:
            raise Damaged(f"{workspace.root / file} is damaged; run: raymorph verify {workspace.root} --repair")


def add_new_files(workspace: Workspace, prefixes: tuple[str, ...] = APPEND_ONLY_FOLDERS) -> None:
    """Lists the files under the prefixes that are not listed yet."""
    with _editing(workspace) as entries:
        _add_unlisted(workspace, entries, prefixes)


def remove_entries(workspace: Workspace, gone: Collection[str]) -> None:
    """Stops expecting these files."""
    if not gone:
        return
    with _editing(workspace) as entries:
        for file in gone:
            entries.pop(file, None)


@contextmanager
def changing(workspace: Workspace, *prefixes: str) -> Iterator[None]:
    """Lets a block replace or delete the files under the prefixes. They are listed anew if it ends well."""
    with _editing(workspace) as entries:
        _remove_under(entries, prefixes)
    yield
    refresh_entries(workspace, *prefixes)


def refresh_entries(workspace: Workspace, *prefixes: str) -> None:
    """Takes the files under the prefixes as they are now, and lists any new parts of tables too."""
    with _editing(workspace) as entries:
        _remove_under(entries, prefixes)
        _add_unlisted(workspace, entries, (*prefixes, *APPEND_ONLY_FOLDERS))


def start_inventory(workspace: Workspace, prefixes: tuple[str, ...] = EVERYTHING) -> None:
    """Writes a new inventory of what the workspace holds now."""
    entries: dict[str, InventoryEntry] = {}
    with _locked(workspace):
        _add_unlisted(workspace, entries, prefixes)
        _store_entries(workspace, entries)


def _locked(workspace: Workspace) -> AbstractContextManager[object]:
    return workspace.exclusive("updating the inventory", wait=True, quiet=True)


@contextmanager
def _editing(workspace: Workspace) -> Iterator[dict[str, InventoryEntry]]:
    """Yields the entries to be changed, and stores them afterwards. For an older format the changes are dropped."""
    if not workspace.is_up_to_date():
        yield {}
        return
    with _locked(workspace):
        before = read_inventory(workspace)
        entries = dict(before)
        yield entries
        if entries != before or not (workspace.root / INVENTORY_FILE).is_file():
            _store_entries(workspace, entries)


def _add_unlisted(workspace: Workspace, entries: dict[str, InventoryEntry], prefixes: tuple[str, ...]) -> None:
    unlisted = [file for file in stored_files(workspace, *prefixes) if file not in entries]
    to_read = []
    for file in unlisted:
        if not file.startswith(TABLES):
            to_read.append(file)
        elif file.endswith(".parquet"):
            entries[file] = InventoryEntry(sha256=None, copy=None)
    new_entries = map_in_threads(partial(_entry_for, workspace), to_read)
    for file, entry in zip(to_read, new_entries, strict=True):
        if entry is not None:
            entries[file] = entry


def _entry_for(workspace: Workspace, file: str) -> InventoryEntry | None:
    """The entry for a file outside the tables, or None for a damaged record.

    A damaged record must not become the copy that a repair restores. `verify` names it although it is not listed.
    """
    path = workspace.root / file
    if fields_of(file):
        try:
            read_record(path)
        except Damaged:
            return None
    data = path.read_bytes()
    copy = data if file.endswith((".json", ".yaml")) else None
    return InventoryEntry(hashlib.sha256(data).hexdigest(), copy)


def _remove_under(entries: dict[str, InventoryEntry], prefixes: tuple[str, ...]) -> None:
    for file in list(entries):
        if file.startswith(prefixes):
            del entries[file]


def _read_entries(path: StoragePath) -> dict[str, InventoryEntry]:
    rows = read_checked(path, INVENTORY, needs_checksum=True).to_pylist()
    return {row["path"]: InventoryEntry(row["sha256"], row["copy"]) for row in rows}


def _store_entries(workspace: Workspace, entries: dict[str, InventoryEntry]) -> None:
    rows = ({"path": file, "sha256": entry.sha256, "copy": entry.copy} for file, entry in sorted(entries.items()))
    files.replace(workspace.root / INVENTORY_FILE, parquet_bytes(INVENTORY, rows))
