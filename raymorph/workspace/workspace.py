"""A workspace: the folder that every stage reads from and adds to."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.hashing import digest
from raymorph.presets import DEFAULT_PRESET
from raymorph.workspace.files import json_bytes, read_json, replace
from raymorph.workspace.tables import read_table

FORMAT = 1
Location = str | Path


def local_path(location: Location) -> Path:
    if "://" in str(location):
        raise UserError(f"{location} is a URL, but this release reads and writes local folders only")
    return Path(location).expanduser().resolve()


@dataclass(frozen=True)
class Workspace:
    root: Path
    preset: str

    @classmethod
    def find(cls, location: Location) -> "Workspace | None":
        marker = local_path(location) / "workspace.json"
        if not marker.is_file():
            return None
        record = read_json(marker)
        if record["format"] > FORMAT:
            raise UserError(f"{location} was written by a newer raymorph; upgrade to open it")
        return cls(marker.parent, record["preset"])

    @classmethod
    def open(cls, location: Location) -> "Workspace":
        """A workspace that has faces."""
        workspace = cls.find(location)
        if workspace is None or not workspace.parts("faces"):
            raise UserError(f"{location} has no faces yet; first run: raymorph prepare PHOTOS {location}")
        return workspace

    @classmethod
    def create(cls, location: Location, preset: str) -> "Workspace":
        """Opens the workspace, or makes it. Its preset is settled once it has faces."""
        root, found = local_path(location), cls.find(location)
        if found and found.parts("faces"):
            if found.preset != preset:
                raise UserError(f"{location} has the {found.preset} preset; leave out --preset or use a new workspace")
            return found
        if not found and root.exists() and (root.is_file() or any(root.glob("[!.]*"))):
            raise UserError(f"{location} is in use and is no workspace; name a new or empty folder")
        replace(root / "workspace.json", json_bytes({"format": FORMAT, "preset": preset}))
        return cls(root, preset)

    @contextmanager
    def exclusive(self, work: str, wait: bool = False) -> Iterator[None]:
        """Keeps two commands from doing the same work at once. The lock ends with its process."""
        lock = FileLock(self.root / ".locks" / digest(work), blocking=wait)
        try:
            lock.acquire()
        except Timeout:
            raise UserError(f"another command is already {work} in {self.root}; wait for it to end") from None
        try:
            yield
        finally:
            lock.release()

    def part(self, table: str, name: str) -> Path:
        return self.root / table / f"{name}.parquet"

    def parts(self, table: str, prefix: str = "") -> list[Path]:
        return sorted((self.root / table).glob(f"{prefix}[!.]*.parquet"))

    def rows(self, table: str, columns: Sequence[str] | None = None, prefix: str = "") -> Iterator[dict[str, Any]]:
        for part in self.parts(table, prefix):
            yield from read_table(part, columns).to_pylist()

    def faces(self) -> list[Face]:
        """Every face, in an order that does not depend on how they were added."""
        faces = [
            Face(**row, part=part.stem)
            for part in self.parts("faces")
            for row in read_table(part, Face._fields[:-1]).to_pylist()
        ]
        return sorted(faces, key=lambda face: (face.collection, face.source))

    def faces_by_id(self, ids: Sequence[str]) -> list[Face]:
        known = {face.face_id: face for face in self.faces()}
        if missing := set(ids) - known.keys():
            raise UserError(f"{len(missing)} faces are missing from {self.root / 'faces'}; prepare their photos again")
        return [known[face_id] for face_id in ids]

    def images(self, faces: Sequence[Face]) -> list[bytes]:
        """Their master crops as PNG files."""
        wanted = defaultdict(list)
        found: dict[str, bytes] = {}
        for face in faces:
            wanted[face.part].append(face.face_id)
        for part, ids in wanted.items():
            table = read_table(self.part("faces", part), ["face_id", "image"], only=("face_id", ids))
            found |= {row["face_id"]: row["image"] for row in table.to_pylist()}
        return [found[face.face_id] for face in faces]

    def lacking(self, table: str, key: str, faces: Sequence[Face]) -> list[Face]:
        """Those of the faces that a per-face table has no row for under `key`, neighbours in storage together."""
        have = {row["face_id"] for row in self.rows(table, ["face_id"], f"{key}-")}
        return sorted({face for face in faces if face.face_id not in have}, key=lambda face: (face.part, face.face_id))

    def per_face_part(self, table: str, key: str, faces: Sequence[Face]) -> Path:
        return self.part(table, f"{key}-{digest([face.face_id for face in faces])}")


def preset_of(location: Location) -> str:
    """The preset that the workspace remembers, or the one that a new workspace would get."""
    workspace = Workspace.find(location)
    return workspace.preset if workspace else DEFAULT_PRESET
