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
from raymorph.workspace.tables import LATENTS, parquet_bytes, read_table, to_matrix
from raymorph.workspace.workspace import Workspace


@dataclass(frozen=True)
class SourceFaces:
    """The results of phase 1 for the faces that a run morphs."""

    ids: np.ndarray
    """The faces' ids, sorted. The labels and vectors follow this order."""
    labels: pa.Table
    """The subject, split and part of each face."""
    vectors: list[np.ndarray]
    """The latents, then the embeddings for each FR system."""
    failed: Mapping[str, str]
    """For each face that could not be inverted, the reason. These faces are not among the `ids`."""

    def indices(self, ids: Sequence[str]) -> np.ndarray:
        """The rows of these faces."""
        return np.searchsorted(self.ids, np.array(ids, "S"))

    def labels_of(self, ids: Sequence[str]) -> list[dict[str, str]]:
        return self.labels.take(self.indices(ids)).to_pylist()

    def stored_faces(self, indices: Sequence[int]) -> list[StoredFace]:
        """Where the master crops of these rows are stored."""
        return [StoredFace(self.ids[index].decode(), self.labels["part"][index].as_py()) for index in indices]

    def why_not(self, pair: tuple[str, str]) -> str | None:
        """Why a pair cannot be morphed, or None if it can."""
        for face_id in pair:
            if face_id in self.failed:
                return f"the face {face_id} could not be inverted: {self.failed[face_id]}"
        return None


def read_sources(workspace: Workspace, key: str, faces: Sequence[Face], failed: Mapping[str, str]) -> SourceFaces:
    """What `latents/` holds under `key` for the faces that have not failed."""
    faces = sorted((face for face in faces if face.face_id not in failed), key=lambda face: face.face_id)
    label_names = ("subject", "split", "part")
    labels = pa.table({name: pa.array([getattr(face, name) for face in faces], "string") for name in label_names})
    sources = SourceFaces(np.array([face.face_id for face in faces], "S"), labels, [], failed)
    if faces:
        _fill_vectors(sources, workspace, key)
    return sources


def _fill_vectors(sources: SourceFaces, workspace: Workspace, key: str) -> None:
    """Reads part after part into arrays that are allocated once. A face that is stored twice gets its first row."""
    face_count = len(sources.ids)
    is_filled = np.zeros(face_count, bool)
    for part in workspace.tables("latents", ["face_id", "latent", "embeddings"], f"{key}-"):
        ids = part["face_id"].to_pylist()
        indices = sources.indices(ids).clip(max=face_count - 1)
        is_needed = (sources.ids[indices] == np.array(ids, "S")) & ~is_filled[indices]
        system_count = len(part["embeddings"][0])
        columns = [to_matrix(part["latent"])]
        columns += [to_matrix(pc.list_element(part["embeddings"], system)) for system in range(system_count)]
        if not sources.vectors:
            sources.vectors.extend(np.empty((face_count, column.shape[1]), np.float32) for column in columns)
        for vectors, column in zip(sources.vectors, columns, strict=True):
            vectors[indices[is_needed]] = column[is_needed]
        is_filled[indices[is_needed]] = True
    if not is_filled.all():
        raise UserError(f"files vanished from {workspace.root / 'latents'}; run the command again")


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
        inventory.remove_entries(workspace, [f"latents/{name}.parquet"])
        workspace.part("latents", name).unlink()
