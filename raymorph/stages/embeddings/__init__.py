"""Embeddings of faces: computed once for each reading, stored, and read back."""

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
from raymorph.workspace.tables import EMBEDDINGS, matrix, parquet_bytes
from raymorph.workspace.workspace import Workspace


class FaceEmbedder:
    def __init__(
        self, workspace: Workspace, readings: Sequence[EmbeddingSpec], lacking: Mapping[str, set[str]]
    ) -> None:
        """`lacking` has, for each reading's key, the ids of the faces to embed."""
        self.workspace, self.read, self.lacking = workspace, Embedder(readings), lacking

    def __call__(self, shard: Sequence[Face], _: Attempt) -> None:
        images = dict(zip(shard, self.workspace.images(shard), strict=True))
        wanted = {key: tuple(face for face in shard if face.face_id in ids) for key, ids in self.lacking.items()}
        for faces in filter(None, set(wanted.values())):
            keys = [key for key, own in wanted.items() if own == faces]
            for key, rows in self.read({face.face_id: images[face] for face in faces}, MASTER, keys).items():
                named = (row | {"face_id": face.face_id} for face, row in zip(faces, rows, strict=True))
                put_once(self.workspace.per_face_part("embeddings", key, faces), parquet_bytes(EMBEDDINGS, named))


def face_embeddings(
    workspace: Workspace, faces: Sequence[Face], readings: Sequence[EmbeddingSpec], resources: Resources
) -> list[Tensor]:
    """For each reading, the faces' embeddings in their order. A probe is live, so in a medium its row is NaN."""
    needs = [(one, [face for face in faces if face.is_source or not one.way]) for one in readings]
    with workspace.exclusive("embedding faces", wait=True):
        lacking = {one.key: missing for one, own in needs if (missing := workspace.lacking("embeddings", one.key, own))}
        if todo := list(dict.fromkeys(face for missing in lacking.values() for face in missing)):
            ids = {key: {face.face_id for face in missing} for key, missing in lacking.items()}
            worker = partial(FaceEmbedder, workspace, [one for one in readings if one.key in ids], ids)
            with cluster():
                shards = chunks(todo, shard_size(len(todo), resources, most=512))
                run_shards(workspace, worker, shards, resources, "Embedding faces", "face")
    return [_stored(workspace, one.key, faces, {face.face_id for face in own}) for one, own in needs]


def _stored(workspace: Workspace, key: str, faces: Sequence[Face], wanted: set[str]) -> Tensor:
    places, vectors = {face.face_id: place for place, face in enumerate(faces) if face.face_id in wanted}, None
    for part in workspace.tables("embeddings", ["face_id", "embedding"], f"{key}-"):
        own = torch.from_numpy(matrix(part["embedding"]))
        vectors = torch.full((len(faces), own.shape[1]), torch.nan) if vectors is None else vectors
        rows = {places.pop(face_id): row for row, face_id in enumerate(part[0].to_pylist()) if face_id in places}
        vectors[list(rows)] = own[list(rows.values())]
    if vectors is None or places:
        raise UserError(f"files vanished from {workspace.root / 'embeddings'}; run the command again")
    return vectors
