"""A workspace: the folder or S3 prefix that every stage reads from and adds to."""

import os
import sys
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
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
from raymorph.workspace.records import REPAIR, read_record
from raymorph.workspace.tables import read_table, read_where

FORMAT = 3
MARKER = "workspace.json"
INVENTORY_FILE = "inventory.parquet"


@dataclass(frozen=True)
class Workspace:
    root: StoragePath
    preset: str
    first_format: int = FORMAT
    """The format it was created in. Its older parts are never rewritten."""

    @classmethod
    def find(cls, location: Location) -> "Workspace | None":
        marker = to_path(location) / MARKER
        if not marker.is_file() and not _has_lost_its_marker(marker.parent):
            return None
        record = read_record(marker, {"format": int})
        if record["format"] > FORMAT:
            raise UserError(f"{location} was written by a newer raymorph; upgrade to open it")
        if record.get("preset") not in list(PRESETS):
            raise Damaged(f"{marker} is damaged (it names no preset); {REPAIR}")
        return cls(marker.parent, record["preset"], record.get("first_format", record["format"]))

    @classmethod
    def open(cls, location: Location) -> "Workspace":
        """A workspace that has faces."""
        workspace = cls.find(location)
        if workspace is None or not workspace.was_prepared():
            raise UserError(f"{location} has no faces yet; first run: raymorph prepare PHOTOS {location}")
        if not workspace.parts("faces"):
            raise Damaged(f"every face is missing from {workspace.root}; run your raymorph prepare command again")
        return workspace

    @classmethod
    def create(cls, location: Location, preset: str) -> "Workspace":
        """Opens the workspace, or makes it. Its preset is settled once it has faces."""
        root, found = to_path(location), cls.find(location)
        if found and found.was_prepared():
            if found.preset != preset:
                raise UserError(f"{location} has the {found.preset} preset; leave out --preset or use a new workspace")
            return found
        if not found and not (is_empty(root) or (root / MARKER).is_file()):
            raise UserError(f"{location} is in use and is no workspace; name a new or empty folder")
        workspace = cls(root, preset, found.first_format if found else FORMAT)
        workspace.mark()
        return workspace

    @property
    def settings(self) -> Preset:
        """The default settings of every stage in this workspace."""
        return PRESETS[self.preset]

    def was_prepared(self) -> bool:
        """Whether it has faces, or has had some."""
        return any(self.part_names(table) for table in ("faces", "splits", "pairs"))

    def is_up_to_date(self) -> bool:
        """Whether it has today's format. Another command may have upgraded it since it was opened."""
        return read_record(self.root / MARKER, {"format": int})["format"] == FORMAT

    def mark(self) -> None:
        """Records today's format, which older releases refuse."""
        record = {"format": FORMAT, "first_format": self.first_format, "preset": self.preset}
        replace(self.root / MARKER, json_bytes(record))

    @contextmanager
    def exclusive(self, work: str, wait: bool = False, quiet: bool = False) -> Iterator[Callable[[], None]]:
        """Keeps two commands from doing the same work at once. It gives a check that the lock is still held."""
        lock, other = lock_at(self.root / ".locks" / digest(work)), f"another command is already {work} in {self.root}"

        def busy() -> None:
            if not wait:
                raise UserError(f"{other}; wait for it to end")
            if not quiet:
                print(f"Waiting: {other}.", file=sys.stderr)

        def check() -> None:
            if not lock.is_held():
                raise UserError(f"{other}, having found this one silent; wait for it to end")

        lock.acquire(busy)
        try:
            yield check
        finally:
            lock.release()

    @contextmanager
    def visibility_check(self) -> Iterator[Callable[[], None]]:
        """Gives a check for workers. On a node that lacks a local workspace, they would write to the wrong disk."""
        if not isinstance(self.root, Path):
            yield lambda: None
            return
        root = self.root
        is_writable = os.access(root, os.W_OK)
        sign = root / ".locks" / uuid.uuid4().hex if is_writable else root / MARKER

        def check() -> None:
            if not sign.is_file():
                raise UserError(f"a node of the cluster cannot see {root}; put the workspace on S3 or a shared disk")

        if not is_writable:
            yield check
            return
        replace(sign, b"")
        try:
            yield check
        finally:
            sign.unlink()

    def collection_file(self, name: str) -> StoragePath:
        return self.root / "collections" / f"{digest(name)}.json"

    def collection(self, name: str) -> dict[str, Any]:
        """The settings that it was prepared with."""
        return read_record(self.collection_file(name))

    def part(self, table: str, name: str) -> StoragePath:
        return self.root / table / f"{name}.parquet"

    def part_names(self, table: str, prefix: str = "") -> list[str]:
        return [
            name.removesuffix(".parquet") for name in list_files(self.root / table, prefix) if name.endswith(".parquet")
        ]

    def parts(self, table: str, prefix: str = "") -> list[StoragePath]:
        return [self.part(table, name) for name in self.part_names(table, prefix)]

    def tables(self, table: str, columns: Sequence[str] | None = None, prefix: str = "") -> Iterator[pa.Table]:
        return map_in_threads(partial(read_table, columns=columns), self.parts(table, prefix))

    def rows(self, table: str, columns: Sequence[str] | None = None, prefix: str = "") -> Iterator[dict[str, Any]]:
        for part in self.tables(table, columns, prefix):
            yield from part.to_pylist()

    def faces(self) -> list[Face]:
        """Every face. If one that `splits/` names is missing, no stage may go on as if it had never been there."""
        faces = self.stored_faces()
        present = {face.face_id for face in faces}
        for row in self.rows("splits", ["collection", "face_ids"]):
            if not present.issuperset(row["face_ids"]):
                raise Damaged(
                    f'faces of "{row["collection"]}" are missing from {self.root / "faces"}; '
                    "run your raymorph prepare command again, or see raymorph verify"
                )
        return faces

    def stored_faces(self) -> list[Face]:
        """The faces that are there, in an order that does not depend on how they were added."""
        faces = [face for some in map_in_threads(self.faces_in, self.part_names("faces")) for face in some]
        return sorted(faces, key=lambda face: (face.collection, face.source))

    def faces_in(self, part: str) -> list[Face]:
        columns = read_table(self.part("faces", part), Face._fields[:-1]).to_pydict()
        for name in ("collection", "subject", "split", "role"):  # Equal strings are held once.
            columns[name] = map(sys.intern, columns[name])
        return [Face._make((*row, part)) for row in zip(*columns.values(), strict=True)]

    def faces_by_id(self, ids: Sequence[str], faces: Sequence[Face] | None = None) -> list[Face]:
        """`faces` saves reading them all again."""
        known = {face.face_id: face for face in faces or self.faces()}
        if missing := set(ids) - known.keys():
            raise UserError(f"{len(missing)} faces are missing from {self.root / 'faces'}; prepare their photos again")
        return [known[face_id] for face_id in ids]

    def images(self, faces: Sequence[Face | StoredFace]) -> list[bytes]:
        """Their master crops as PNG files."""
        wanted = defaultdict(list)
        for face in faces:
            wanted[face.part].append(face.face_id)

        def read(part: str) -> list[dict[str, Any]]:
            return read_where(self.part("faces", part), ["face_id", "image"], "face_id", wanted[part]).to_pylist()

        found = {row["face_id"]: row["image"] for rows in map_in_threads(read, wanted) for row in rows}
        return [found[face.face_id] for face in faces]

    def lacking(self, table: str, key: str, faces: Sequence[Face]) -> list[Face]:
        """Those of the faces that a per-face table has no row for under `key`, neighbours in storage together."""
        have = {face_id for part in self.tables(table, ["face_id"], f"{key}-") for face_id in part[0].to_pylist()}
        return sorted({face for face in faces if face.face_id not in have}, key=lambda face: (face.part, face.face_id))

    def per_face_part(self, table: str, key: str, faces: Sequence[Face]) -> StoragePath:
        return self.part(table, f"{key}-{digest([face.face_id for face in faces])}")


def _has_lost_its_marker(root: StoragePath) -> bool:
    has_tables = any(name.endswith(".parquet") for name in list_files(root / "faces")) and bool(
        list_files(root / "collections")
    )
    return has_tables or (root / INVENTORY_FILE).is_file()


def default_settings(location: Location, preset: str | None = None) -> tuple[str, Preset]:
    """The name of the preset that a command uses, and the settings that it starts from."""
    name = preset or preset_of(location)
    return name, PRESETS[name]


def preset_of(location: Location) -> str:
    """The preset that the workspace remembers, or the one that a new workspace would get."""
    try:
        workspace = Workspace.find(location)
    except Damaged:  # The stage names the damage, and verify must be able to start.
        return DEFAULT_PRESET
    return workspace.preset if workspace else DEFAULT_PRESET
