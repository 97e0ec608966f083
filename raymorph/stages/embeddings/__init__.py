"""Embeddings of the workspace's faces. Each is computed once, stored in `embeddings/`, and then read back."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.settings import Resources
from raymorph.stages.cluster import cluster
from raymorph.stages.cluster.attempts import Attempt
from raymorph.stages.cluster.shards import chunks, run_shards, shard_size
from raymorph.stages.embeddings.reading import Embedder, EmbeddingSpec
from raymorph.storage.files import put_once
from raymorph.views import MASTER
from raymorph.workspace.tables import EMBEDDINGS, parquet_bytes, to_matrix
from raymorph.workspace.workspace import Workspace

_MAX_FACES_PER_SHARD = 512


def face_embeddings(
    workspace: Workspace, faces: Sequence[Face], specs: Sequence[EmbeddingSpec], resources: Resources
) -> list[Tensor]:
    """A matrix for each spec, with the faces' embeddings in their order. Those that are not stored are computed.

    A probe is a live capture, which never passes through a medium. Its row is NaN under a spec with preprocessing.
    """
    with workspace.exclusive("embedding faces", wait=True):
        _embed_missing(workspace, faces, specs, resources)
    return [_read_embeddings(workspace, faces, spec) for spec in specs]


def _covered_faces(spec: EmbeddingSpec, faces: Sequence[Face]) -> Sequence[Face]:
    """The faces that have an embedding under the spec."""
    if spec.preprocessing:
        return [face for face in faces if face.is_source]
    return faces


def _embed_missing(
    workspace: Workspace, faces: Sequence[Face], specs: Sequence[EmbeddingSpec], resources: Resources
) -> None:
    missing_ids = {}
    unembedded = []
    for spec in specs:
        missing_faces = workspace.lacking("embeddings", spec.key, _covered_faces(spec, faces))
        if missing_faces:
            missing_ids[spec.key] = {face.face_id for face in missing_faces}
            unembedded += missing_faces
    if not unembedded:
        return

    unembedded = list(dict.fromkeys(unembedded))
    incomplete_specs = [spec for spec in specs if spec.key in missing_ids]
    make_worker = partial(FaceEmbedder, workspace, incomplete_specs, missing_ids)
    with cluster():
        shards = chunks(unembedded, shard_size(len(unembedded), resources, most=_MAX_FACES_PER_SHARD))
        run_shards(workspace, make_worker, shards, resources, "Embedding faces", "face")


def _read_embeddings(workspace: Workspace, faces: Sequence[Face], spec: EmbeddingSpec) -> Tensor:
    """The faces' stored embeddings in their order, with NaN for those that the spec does not cover."""
    expected_ids = {face.face_id for face in _covered_faces(spec, faces)}
    unread_indices = {face.face_id: index for index, face in enumerate(faces) if face.face_id in expected_ids}
    embeddings = None
    for part in workspace.tables("embeddings", ["face_id", "embedding"], f"{spec.key}-"):
        part_embeddings = torch.from_numpy(to_matrix(part["embedding"]))
        if embeddings is None:
            embeddings = torch.full((len(faces), part_embeddings.shape[1]), torch.nan)
        face_indices = []
        part_rows = []
        for row, face_id in enumerate(part["face_id"].to_pylist()):
            if face_id in unread_indices:
                face_indices.append(unread_indices.pop(face_id))
                part_rows.append(row)
        embeddings[face_indices] = part_embeddings[part_rows]
    if embeddings is None or unread_indices:
        raise UserError(f"files vanished from {workspace.root / 'embeddings'}; run the command again")
    return embeddings


class FaceEmbedder:
    """The worker that stores the missing embeddings of a shard of faces."""

    def __init__(
        self, workspace: Workspace, specs: Sequence[EmbeddingSpec], missing_ids: Mapping[str, set[str]]
    ) -> None:
        self.workspace = workspace
        self.embed = Embedder(specs)
        self.missing_ids = missing_ids
        """For each spec's key, the ids of the faces to embed."""

    def __call__(self, shard: Sequence[Face], _: Attempt) -> None:
        shard_images = dict(zip(shard, self.workspace.images(shard), strict=True))
        for faces, keys in self._keys_by_missing_faces(shard).items():
            images = {face.face_id: shard_images[face] for face in faces}
            for key, rows in self.embed(images, MASTER, keys).items():
                rows_with_ids = (row | {"face_id": face_id} for face_id, row in zip(images, rows, strict=True))
                part = self.workspace.per_face_part("embeddings", key, faces)
                put_once(part, parquet_bytes(EMBEDDINGS, rows_with_ids))

    def _keys_by_missing_faces(self, shard: Sequence[Face]) -> dict[tuple[Face, ...], list[str]]:
        """The specs' keys, grouped by the faces of the shard that they lack. A group shares its preprocessing."""
        groups = defaultdict(list)
        for key, face_ids in self.missing_ids.items():
            faces = tuple(face for face in shard if face.face_id in face_ids)
            if faces:
                groups[faces].append(key)
        return groups
