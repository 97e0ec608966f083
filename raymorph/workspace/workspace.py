"""A workspace: the folder or S3 prefix that every stage reads from and adds to."""

import os
import sys
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from raymorph.errors import Damaged, UserError
from raymorph.faces.labels import Face, StoredFace
from raymorph.presets import DEFAULT_PRESET, PRESETS, Preset
from raymorph.storage.files import json_bytes, replace
from raymorph.storage.hashing import digest
from raymorph.storage.locks import lock_at
from raymorph.storage.paths import Location, StoragePath, is_empty, list_files, map_in_threads, to_path
from raymorph.workspace.records import read_record
from raymorph.workspace.stored_settings import settings_in, settings_record
from raymorph.workspace.tables import read_table, read_where

FORMAT = 3
MARKER = "workspace.json"
INVENTORY_FILE = "inventory.parquet"


@dataclass(frozen=True)
class Workspace:
    """An open workspace, and the ways to read its tables. It can be sent to a worker."""

    root: StoragePath
    preset: str
    """The name of the preset that it began with."""
    settings: Preset = field(repr=False)
    """That preset's settings as they were then. They are the defaults of every stage in this workspace."""
    first_format: int = FORMAT
    """The format that it was created in. Its older parts are never rewritten."""

    @classmethod
    def find(cls, location: Location) -> Workspace | None:
        """The workspace at a location, or None if there is none."""
        root = to_path(location)
        marker = root / MARKER
        if not marker.is_file() and not _has_lost_its_marker(root):
            return None
        record = read_record(marker, {"format": int})
        if record["format"] > FORMAT:
            raise UserError(f"{location} was written by a newer raymorph; upgrade to open it")
        settings = settings_in(record, marker)
        return cls(root, record["preset"], settings, record.get("first_format", record["format"]))

    @classmethod
    def open(cls, location: Location) -> Workspace:
        """The workspace at a location, which must have faces."""
        workspace = cls.find(location)
        if workspace is None or not workspace.was_prepared():
            raise UserError(f"{location} has no faces yet; first run: raymorph prepare PHOTOS {location}")
        if not workspace.parts("faces"):
            raise Damaged(f"every face is missing from {workspace.root}; run your raymorph prepare command again")
        return workspace

    @classmethod
    def create(cls, location: Location, preset: str) -> Workspace:
        """Opens the workspace, or makes it. Its preset is settled once it has faces."""
        existing = cls.find(location)
        if existing and existing.was_prepared():
            if existing.preset != preset:
                advice = "leave out --preset or use a new workspace"
                raise UserError(f"{location} has the {existing.preset} preset; {advice}")
            return existing
        root = to_path(location)
        if not existing and not (is_empty(root) or (root / MARKER).is_file()):
            raise UserError(f"{location} is in use and is no workspace; name a new or empty folder")
        _, settings = default_settings(location, preset)
        workspace = cls(root, preset, settings, existing.first_format if existing else FORMAT)
        workspace.mark()
        return workspace

    def was_prepared(self) -> bool:
        """Whether it has faces, or has had some."""
        return any(self.part_names(table) for table in ("faces", "splits", "pairs"))

    def is_up_to_date(self) -> bool:
        """Whether it has today's format. Another command may have upgraded it since it was opened."""
        return read_record(self.root / MARKER, {"format": int})["format"] == FORMAT

    def mark(self) -> None:
        """Writes `workspace.json` with the settings and today's format, which older releases refuse."""
        record = {
            "format": FORMAT,
            "first_format": self.first_format,
            "preset": self.preset,
            "settings": settings_record(self.settings),
        }
        replace(self.root / MARKER, json_bytes(record))

    @contextmanager
    def exclusive(self, work: str, wait: bool = False, quiet: bool = False) -> Iterator[Callable[[], None]]:
        """Keeps two commands from doing the same work at once. It yields a check that the lock is still held."""
        lock = lock_at(self.root / ".locks" / digest(work))
        conflict = f"another command is already {work} in {self.root}"

        def when_busy() -> None:
            if not wait:
                raise UserError(f"{conflict}; wait for it to end")
            if not quiet:
                print(f"Waiting: {conflict}.", file=sys.stderr)

        def check_lock() -> None:
            if not lock.is_held():
                raise UserError(f"{conflict}, having found this one silent; wait for it to end")

        lock.acquire(when_busy)
        try:
            yield check_lock
        finally:
            lock.release()

    @contextmanager
    def visibility_check(self) -> Iterator[Callable[[], None]]:
        """Yields a check that a worker can see this workspace. One that cannot would write to its own node's disk."""
        root = self.root
        if not isinstance(root, Path):
            yield lambda: None
            return
        is_writable = os.access(root, os.W_OK)
        file_to_see = root / ".locks" / uuid.uuid4().hex if is_writable else root / MARKER

        def check_visible() -> None:
            if not file_to_see.is_file():
                raise UserError(f"a node of the cluster cannot see {root}; put the workspace on S3 or a shared disk")

        if not is_writable:
            yield check_visible
            return
        replace(file_to_see, b"")
        try:
            yield check_visible
        finally:
            file_to_see.unlink()

    def collection_file(self, name: str) -> StoragePath:
        return self.root / "collections" / f"{digest(name)}.json"

    def collection(self, name: str) -> dict[str, Any]:
        """The settings that a collection was prepared with."""
        return read_record(self.collection_file(name))

    def part(self, table: str, name: str) -> StoragePath:
        """The file of one part of a table."""
        return self.root / table / f"{name}.parquet"

    def part_names(self, table: str, prefix: str = "") -> list[str]:
        """The sorted names of a table's parts that begin with the prefix."""
        file_names = list_files(self.root / table, prefix)
        return [name.removesuffix(".parquet") for name in file_names if name.endswith(".parquet")]

    def parts(self, table: str, prefix: str = "") -> list[StoragePath]:
        """The files of those parts."""
        return [self.part(table, name) for name in self.part_names(table, prefix)]

    def tables(self, table: str, columns: Sequence[str] | None = None, prefix: str = "") -> Iterator[pa.Table]:
        """The contents of those parts, a few of which are in memory at a time."""
        return map_in_threads(partial(read_table, columns=columns), self.parts(table, prefix))

    def rows(self, table: str, columns: Sequence[str] | None = None, prefix: str = "") -> Iterator[dict[str, Any]]:
        """The rows of those parts."""
        for part in self.tables(table, columns, prefix):
            yield from part.to_pylist()

    def faces(self) -> list[Face]:
        """Every face. If one that `splits/` names is missing, no stage may go on as if it had never been there."""
        faces = self.stored_faces()
        present_ids = {face.face_id for face in faces}
        for row in self.rows("splits", ["collection", "face_ids"]):
            if not present_ids.issuperset(row["face_ids"]):
                raise Damaged(
                    f'faces of "{row["collection"]}" are missing from {self.root / "faces"}; '
                    "run your raymorph prepare command again, or see raymorph verify"
                )
        return faces

    def stored_faces(self) -> list[Face]:
        """The faces that are there, in an order that does not depend on how they were added."""
        faces_by_part = map_in_threads(self.faces_in, self.part_names("faces"))
        faces = [face for part_faces in faces_by_part for face in part_faces]
        return sorted(faces, key=lambda face: (face.collection, face.source))

    def faces_in(self, part: str) -> list[Face]:
        """The faces in one part of `faces/`."""
        stored_fields = [name for name in Face._fields if name != "part"]
        columns = read_table(self.part("faces", part), stored_fields).to_pydict()
        for name in ("collection", "subject", "split", "role"):  # Equal strings are held once.
            columns[name] = map(sys.intern, columns[name])
        return [Face._make((*row, part)) for row in zip(*columns.values(), strict=True)]

    def faces_by_id(self, ids: Sequence[str], faces: Sequence[Face] | None = None) -> list[Face]:
        """The faces with these ids. A caller that has all the `faces` already saves reading them again."""
        face_of_id = {face.face_id: face for face in faces or self.faces()}
        missing = set(ids) - face_of_id.keys()
        if missing:
            raise UserError(f"{len(missing)} faces are missing from {self.root / 'faces'}; prepare their photos again")
        return [face_of_id[face_id] for face_id in ids]

    def images(self, faces: Sequence[Face | StoredFace]) -> list[bytes]:
        """The faces' master crops, as PNG files."""
        ids_by_part = defaultdict(list)
        for face in faces:
            ids_by_part[face.part].append(face.face_id)

        def read_rows(part: str) -> list[dict[str, Any]]:
            return read_where(self.part("faces", part), ["face_id", "image"], "face_id", ids_by_part[part]).to_pylist()

        image_of_id = {row["face_id"]: row["image"] for rows in map_in_threads(read_rows, ids_by_part) for row in rows}
        return [image_of_id[face.face_id] for face in faces]

    def lacking(self, table: str, key: str, faces: Sequence[Face]) -> list[Face]:
        """Those of the faces that a per-face table has no row for under `key`, in the order of their storage."""
        stored_ids: set[str] = set()
        for part in self.tables(table, ["face_id"], f"{key}-"):
            stored_ids.update(part["face_id"].to_pylist())
        lacking = {face for face in faces if face.face_id not in stored_ids}
        return sorted(lacking, key=lambda face: (face.part, face.face_id))

    def per_face_part(self, table: str, key: str, faces: Sequence[Face]) -> StoragePath:
        """The file in which a per-face table keeps the rows of exactly these faces under `key`."""
        return self.part(table, f"{key}-{digest([face.face_id for face in faces])}")


def _has_lost_its_marker(root: StoragePath) -> bool:
    has_faces = any(name.endswith(".parquet") for name in list_files(root / "faces"))
    if has_faces and list_files(root / "collections"):
        return True
    return (root / INVENTORY_FILE).is_file()


def default_settings(location: Location, preset: str | None = None) -> tuple[str, Preset]:
    """The name of the preset that a command uses, and the settings that it starts from.

    They are the workspace's own, unless there is no workspace yet or another preset is asked for.
    """
    try:
        workspace = Workspace.find(location)
    except Damaged:  # The stage names the damage, and verify must be able to start.
        workspace = None
    if workspace and preset in (None, workspace.preset):
        return workspace.preset, workspace.settings
    name = preset or DEFAULT_PRESET
    return name, PRESETS[name]
