"""Phase 1 of `generate`: each face is inverted once, and the result is kept for every pair that it is in."""

from collections.abc import Sequence
from functools import partial

from raymorph.faces.labels import Face
from raymorph.morphing.settings import Generate
from raymorph.stages.cluster.shards import chunks, run_shards
from raymorph.stages.generate.naming import latents_key
from raymorph.stages.generate.setup import MethodSetup
from raymorph.stages.generate.shard_sizes import shard_size_for
from raymorph.stages.generate.workers import InversionWorker
from raymorph.workspace.latents import SourceFaces, discard_diverged, read_sources
from raymorph.workspace.runs import Run


def inverted_sources(setup: MethodSetup, run: Run, faces: Sequence[Face], settings: Generate) -> SourceFaces:
    """The results of phase 1 for these faces. Those that are not stored yet are made first."""
    key = latents_key(run)
    failed = _invert_missing(setup, key, faces, settings)
    return read_sources(setup.workspace, key, faces, failed)


def _invert_missing(setup: MethodSetup, key: str, faces: Sequence[Face], settings: Generate) -> dict[str, str]:
    """Returns the reason for each face that could not be inverted, by its id."""
    workspace = setup.workspace
    with workspace.exclusive(f"inverting faces for {key}", wait=True):
        if settings.retry_failures:
            discard_diverged(workspace, key)
        missing = workspace.lacking("latents", key, faces)
        if not missing:
            return {}
        shards = chunks(missing, shard_size_for(setup, len(missing), setup.passes.per_face, settings))
        make_worker = partial(InversionWorker, setup, key)
        label = f"Reading faces ({setup.method_name})"
        faces_done = len(faces) - len(missing)
        failures_by_shard = run_shards(workspace, make_worker, shards, settings, label, "face", faces_done)
    return {face_id: reason for failures in failures_by_shard for face_id, reason in failures.items()}
