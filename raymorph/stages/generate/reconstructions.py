"""Faces that a run morphs with themselves. They carry its generator's trace, but no second person."""

from collections.abc import Sequence
from functools import partial

from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.settings import Resources
from raymorph.stages.cluster import cluster
from raymorph.stages.cluster.attempts import Attempt, Failed
from raymorph.stages.cluster.shards import chunks, run_shards, shard_size
from raymorph.stages.generate import inverted_sources
from raymorph.stages.generate.setup import set_up_again
from raymorph.stages.generate.workers import PhaseTwo
from raymorph.stages.progress import note
from raymorph.storage import png
from raymorph.storage.files import put_once
from raymorph.workspace.runs import IMPORTED, Run
from raymorph.workspace.tables import RECONSTRUCTIONS, parquet_bytes
from raymorph.workspace.workspace import Workspace

NOTICE = "Synthetic reconstruction of one face. Not a photograph."


class Reconstructor(PhaseTwo):
    def __call__(self, run: str, faces: Sequence[Face], attempt: Attempt) -> None:
        places, workspace = self.sources.places([face.face_id for face in faces]), self.setup.workspace
        self.hold_photos(set(places.tolist()))

        def rebuild(items: list[int]) -> list[bytes | Failed]:
            images = self.method.morph(own := self.inverted(places[items]), own).cpu()
            return [
                png.encode(png.picture(image), Description=NOTICE) if image.isfinite().all() else Failed("it diverged")
                for image in images
            ]

        made = zip(faces, self.batcher.run(len(faces), attempt, rebuild), strict=True)
        rows = [{"face_id": f.face_id, "run": run, "image": image} for f, image in made if isinstance(image, bytes)]
        put_once(workspace.per_face_part("reconstructions", run, faces), parquet_bytes(RECONSTRUCTIONS, rows))


def reconstruct(workspace: Workspace, run: Run, faces: Sequence[Face], resources: Resources) -> dict[str, str]:
    """Makes those that are missing. Returns the part that holds each, by face id."""
    if run.model != IMPORTED and (todo := workspace.lacking("reconstructions", run.name, faces)):
        try:
            settings, setup = set_up_again(workspace, run, resources)
        except UserError as error:
            note(f"No reconstructions: {error}")
        else:
            with cluster():
                sources = inverted_sources(setup, run, todo, settings)
                if todo := [face for face in todo if face.face_id not in sources.failed]:
                    shards = chunks(todo, shard_size(len(todo), settings, most=64))
                    run_shards(
                        workspace,
                        lambda: partial(Reconstructor(setup, sources), run.name),
                        shards,
                        settings,
                        f"Reconstructing ({run.method})",
                        "face",
                    )
    parts = workspace.part_names("reconstructions", f"{run.name}-")
    tables = zip(parts, workspace.tables("reconstructions", ["face_id"], f"{run.name}-"), strict=True)
    return {face_id: part for part, table in tables for face_id in table[0].to_pylist()}
