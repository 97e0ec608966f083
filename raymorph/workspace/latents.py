"""What phase 2 needs of each face, as arrays that all workers of a node can share without a copy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raymorph.errors import UserError
from raymorph.faces.labels import Face, StoredFace
from raymorph.storage.files import put_once
from raymorph.storage.hashing import digest
from raymorph.workspace import inventory
from raymorph.workspace.tables import LATENTS, matrix, parquet_bytes, read_table
from raymorph.workspace.workspace import Workspace


@dataclass(frozen=True)
class SourceFaces:
    ids: np.ndarray
    """Sorted. The labels and vectors follow their order."""
    labels: pa.Table
    vectors: list[np.ndarray]
    """The latents, then the embeddings for each system."""
    failed: Mapping[str, str]
    """Why a face has none."""

    def places(self, ids: Sequence[str]) -> np.ndarray:
        return np.searchsorted(self.ids, np.array(ids, "S"))

    def labels_of(self, ids: Sequence[str]) -> list[dict[str, str]]:
        return self.labels.take(self.places(ids)).to_pylist()

    def stored(self, places: Sequence[int]) -> list[StoredFace]:
        return [StoredFace(self.ids[place].decode(), self.labels["part"][place].as_py()) for place in places]

    def problem(self, pair: tuple[str, str]) -> str | None:
        reasons = (
            f"the face {face} could not be inverted: {self.failed[face]}" for face in pair if face in self.failed
        )
        return next(reasons, None)


def read_sources(workspace: Workspace, key: str, faces: Sequence[Face], failed: Mapping[str, str]) -> SourceFaces:
    faces = sorted((face for face in faces if face.face_id not in failed), key=lambda face: face.face_id)
    names = ("subject", "split", "part")
    labels = pa.table({name: pa.array([getattr(face, name) for face in faces], "string") for name in names})
    sources = SourceFaces(np.array([face.face_id for face in faces], "S"), labels, [], failed)
    filled = np.zeros(len(faces), bool)
    for part in workspace.tables("latents", ["face_id", "latent", "embeddings"], f"{key}-") if faces else ():
        ids = part["face_id"].to_pylist()
        places = sources.places(ids).clip(max=len(faces) - 1)
        wanted = (sources.ids[places] == np.array(ids, "S")) & ~filled[places]
        systems = range(len(part["embeddings"][0]))
        columns = [matrix(part["latent"]), *(matrix(pc.list_element(part["embeddings"], i)) for i in systems)]
        if not sources.vectors:
            sources.vectors.extend(np.empty((len(faces), column.shape[1]), np.float32) for column in columns)
        for vectors, column in zip(sources.vectors, columns, strict=True):
            vectors[places[wanted]] = column[wanted]
        filled[places[wanted]] = True
    if not filled.all():
        raise UserError(f"files vanished from {workspace.root / 'latents'}; run the command again")
    return sources


def is_finite(row: Mapping[str, Any]) -> bool:
    """Whether a row of `latents/` can be morphed."""
    return all(np.isfinite(vector).all() for vector in (row["latent"], *row["embeddings"]))


def discard_diverged(workspace: Workspace, key: str) -> None:
    """Takes out the rows that are not finite, which earlier releases stored, so that their faces are inverted anew."""
    for name in workspace.part_names("latents", f"{key}-"):
        rows = read_table(workspace.part("latents", name)).to_pylist()
        sound = [row for row in rows if is_finite(row)]
        if len(sound) == len(rows):
            continue
        if sound:
            face_ids = [row["face_id"] for row in sound]
            put_once(workspace.part("latents", f"{key}-{digest(face_ids)}"), parquet_bytes(LATENTS, sound))
        inventory.strike_off(workspace, [f"latents/{name}.parquet"])
        workspace.part("latents", name).unlink()
