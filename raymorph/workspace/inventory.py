"""The list of every file that a workspace should contain.

A stage lists its files after it has stored them, and strikes a file off before it deletes or replaces it. So a kill
can leave a file unlisted, which the next command mends, but never leaves a false claim. Workspaces of formats 1 and 2
have no inventory until they are upgraded.
"""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from raymorph.errors import Damaged
from raymorph.storage import files
from raymorph.storage.hashing import file_sha256
from raymorph.storage.paths import list_files, map_in_threads
from raymorph.workspace.records import fields_of, read_record
from raymorph.workspace.tables import INVENTORY, SCHEMAS, parquet_bytes, read_checked
from raymorph.workspace.workspace import INVENTORY_FILE, MARKER, Workspace

TABLES = tuple(f"{table}/" for table in SCHEMAS)
ADDED_TO = (*TABLES, "runs/")
"""The folders whose files any command may list, as no change to one makes its entry untrue."""
EVERYTHING = (*ADDED_TO, MARKER, "collections/", "models/", "sweeps/", "report.html", "report/", "tables/")


class Entry(NamedTuple):
    """What the inventory knows of one file."""

    sha256: str | None
    """None for a table's part, which carries its own checksum."""
    copy: bytes | None
    """The content of a file of settings, from which it can be restored."""


def read_inventory(workspace: Workspace) -> dict[str, Entry]:
    """The entries by their paths in the workspace."""
    if not workspace.is_up_to_date():
        return {}
    path = workspace.root / INVENTORY_FILE
    if not path.is_file():
        if workspace.part_names("faces"):
            raise Damaged(f"{path} is missing; restore it, or run raymorph verify --repair")
        return {}
    rows = read_checked(path, INVENTORY, needs_checksum=True).to_pylist()
    return {row["path"]: Entry(row["sha256"], row["copy"]) for row in rows}


def stored_files(workspace: Workspace, *prefixes: str) -> list[str]:
    """The files that are there, of those whose paths begin with one of the prefixes."""

    def under(prefix: str) -> list[str]:
        folder, _, start = prefix.rpartition("/")
        if not folder:
            return [prefix] if (workspace.root / prefix).is_file() else []
        return [f"{folder}/{name}" for name in list_files(workspace.root / folder, start, deep=True)]

    return [file for found in map_in_threads(under, prefixes) for file in found]


def missing_files(workspace: Workspace, *prefixes: str) -> list[str]:
    """The files that are listed but absent, of those whose paths begin with one of the prefixes."""
    listed = {file for file in read_inventory(workspace) if file.startswith(prefixes)}
    return sorted(listed - set(stored_files(workspace, *prefixes)))


def require(workspace: Workspace, *prefixes: str, ending: str | tuple[str, ...] = "") -> None:
    """Stops a stage that would otherwise pass over a lost file."""
    missing = [file for file in missing_files(workspace, *prefixes) if file.endswith(ending)]
    if missing:
        others = f", like {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise Damaged(
            f"{workspace.root / missing[0]} is missing{others}; run: raymorph verify {workspace.root} --repair, "
            "or with --accept-losses if you deleted it on purpose"
        )


def require_intact(workspace: Workspace, prefix: str) -> None:
    """Stops a stage that would otherwise list a damaged file anew, as if it were sound."""
    require(workspace, prefix)
    for file, entry in read_inventory(workspace).items():
        if file.startswith(prefix) and file_sha256(workspace.root / file) != entry.sha256:
            raise Damaged(f"{workspace.root / file} is damaged; run: raymorph verify {workspace.root} --repair")


def add_new_files(workspace: Workspace, prefixes: tuple[str, ...] = ADDED_TO) -> None:
    """Lists the files under the prefixes that are not listed yet."""
    with _editing(workspace) as entries:
        _add(workspace, entries, prefixes)


def strike_off(workspace: Workspace, gone: Collection[str]) -> None:
    """Stops expecting these files."""
    if not gone:
        return
    with _editing(workspace) as entries:
        for file in gone:
            entries.pop(file, None)


@contextmanager
def changing(workspace: Workspace, *prefixes: str) -> Iterator[None]:
    """For a block that may replace or delete files under the prefixes. They are listed anew when it ends well."""
    with _editing(workspace) as entries:
        _remove(entries, prefixes)
    yield
    list_anew(workspace, *prefixes)


def list_anew(workspace: Workspace, *prefixes: str) -> None:
    """Takes the files under the prefixes as they are now, and lists any new parts of tables too."""
    with _editing(workspace) as entries:
        _remove(entries, prefixes)
        _add(workspace, entries, (*prefixes, *ADDED_TO))


def start_inventory(workspace: Workspace, prefixes: tuple[str, ...] = EVERYTHING) -> None:
    """Writes a new inventory of what the workspace holds now."""
    entries: dict[str, Entry] = {}
    with workspace.exclusive("updating the inventory", wait=True, quiet=True):
        _add(workspace, entries, prefixes)
        _store(workspace, entries)


@contextmanager
def _editing(workspace: Workspace) -> Iterator[dict[str, Entry]]:
    if not workspace.is_up_to_date():
        yield {}
        return
    with workspace.exclusive("updating the inventory", wait=True, quiet=True):
        before = read_inventory(workspace)
        entries = dict(before)
        yield entries
        if entries != before or not (workspace.root / INVENTORY_FILE).is_file():
            _store(workspace, entries)


def _add(workspace: Workspace, entries: dict[str, Entry], prefixes: tuple[str, ...]) -> None:
    def describe(file: str) -> Entry | None:
        try:
            if fields_of(file):
                read_record(workspace.root / file)
        except Damaged:  # It must not become the copy that a repair restores. verify names it all the same.
            return None
        data = (workspace.root / file).read_bytes()
        is_settings = file.endswith((".json", ".yaml"))
        return Entry(hashlib.sha256(data).hexdigest(), data if is_settings else None)

    new = [file for file in stored_files(workspace, *prefixes) if file not in entries]
    for file in new:
        if file.startswith(TABLES) and file.endswith(".parquet"):
            entries[file] = Entry(None, None)
    others = [file for file in new if not file.startswith(TABLES)]
    for file, entry in zip(others, map_in_threads(describe, others), strict=True):
        if entry:
            entries[file] = entry


def _remove(entries: dict[str, Entry], prefixes: tuple[str, ...]) -> None:
    for file in [file for file in entries if file.startswith(prefixes)]:
        del entries[file]


def _store(workspace: Workspace, entries: dict[str, Entry]) -> None:
    rows = ({"path": file, **entry._asdict()} for file, entry in sorted(entries.items()))
    files.replace(workspace.root / INVENTORY_FILE, parquet_bytes(INVENTORY, rows))
