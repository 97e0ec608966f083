"""Faces that a run morphs with themselves. They carry its generator's trace, but no second person."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.settings import Resources
from raymorph.stages.cluster import cluster
from raymorph.stages.cluster.attempts import Attempt, Failed
from raymorph.stages.cluster.shards import chunks, run_shards, shard_size
from raymorph.stages.generate.inversion import inverted_sources
from raymorph.stages.generate.naming import set_up_again
from raymorph.stages.generate.setup import MethodSetup
from raymorph.stages.generate.workers import PhaseTwoWorker
from raymorph.stages.progress import note
from raymorph.storage import png
from raymorph.storage.files import put_once
from raymorph.workspace.latents import SourceFaces
from raymorph.workspace.runs import IMPORTED, Run
from raymorph.workspace.tables import RECONSTRUCTIONS, parquet_bytes
from raymorph.workspace.workspace import Workspace

NOTICE = "Synthetic reconstruction of one face. Not a photograph."
MAX_FACES_IN_A_SHARD = 64


class ReconstructionWorker(PhaseTwoWorker):
    """Morphs each face of a shard with itself, and stores the pictures in `reconstructions/`."""

    def __init__(self, setup: MethodSetup, sources: SourceFaces, run_name: str) -> None:
        super().__init__(setup, sources)
        self.run_name = run_name

    def __call__(self, faces: Sequence[Face], attempt: Attempt) -> None:
        face_indices = self.sources.indices([face.face_id for face in faces])
        self.hold_photos(set(face_indices.tolist()))

        def reconstruct_batch(batch: list[int]) -> list[bytes | Failed]:
            inverted = self.inverted_faces(face_indices[batch])
            return [_encode(image) for image in self.morpher.morph(inverted, inverted).cpu()]

        images = self.batcher.run(len(faces), attempt, reconstruct_batch)
        rows = [
            {"face_id": face.face_id, "run": self.run_name, "image": image}
            for face, image in zip(faces, images, strict=True)
            if not isinstance(image, Failed)
        ]
        part = self.setup.workspace.per_face_part("reconstructions", self.run_name, faces)
        put_once(part, parquet_bytes(RECONSTRUCTIONS, rows))


def _encode(image: Tensor) -> bytes | Failed:
    if not image.isfinite().all():
        return Failed("it diverged")
    return png.encode(png.to_pil(image), Description=NOTICE)


def reconstruct(workspace: Workspace, run: Run, faces: Sequence[Face], resources: Resources) -> dict[str, str]:
    """Makes the run's missing reconstructions of these faces. Returns the part that holds each, by its face's id."""
    if run.model != IMPORTED:
        _make_missing(workspace, run, faces, resources)
    part_names = workspace.part_names("reconstructions", f"{run.name}-")
    tables = workspace.tables("reconstructions", ["face_id"], f"{run.name}-")
    part_of_face: dict[str, str] = {}
    for part_name, table in zip(part_names, tables, strict=True):
        part_of_face |= dict.fromkeys(table["face_id"].to_pylist(), part_name)
    return part_of_face


def _make_missing(workspace: Workspace, run: Run, faces: Sequence[Face], resources: Resources) -> None:
    missing = workspace.lacking("reconstructions", run.name, faces)
    if not missing:
        return
    try:
        settings, setup = set_up_again(workspace, run, resources)
    except UserError as error:
        note(f"No reconstructions: {error}")
        return
    with cluster():
        sources = inverted_sources(setup, run, missing, settings)
        inverted = [face for face in missing if face.face_id not in sources.failed]
        if inverted:
            shards = chunks(inverted, shard_size(len(inverted), settings, most=MAX_FACES_IN_A_SHARD))
            make_worker = partial(ReconstructionWorker, setup, sources, run.name)
            run_shards(workspace, make_worker, shards, settings, f"Reconstructing ({run.method})", "face")
