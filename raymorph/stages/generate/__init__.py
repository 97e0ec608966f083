"""generate: pairs become rows of `morphs/` or `failures/`, each exactly once."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.morphing.methods import default_batch, one_each
from raymorph.morphing.settings import Generate
from raymorph.stages.cluster import cluster, shared_cluster
from raymorph.stages.cluster.pool import gpu_share
from raymorph.stages.cluster.shards import chunks, run_shards, shard_size
from raymorph.stages.generate.dry_run import estimate
from raymorph.stages.generate.setup import latents_key, set_up
from raymorph.stages.generate.workers import Inverter, MethodSetup, Morpher
from raymorph.stages.progress import Outcome, counted
from raymorph.storage.paths import Location
from raymorph.validation import check_settings
from raymorph.workspace import inventory, morphs
from raymorph.workspace.backlog import faces_of, missing_pairs, plans_for
from raymorph.workspace.latents import SourceFaces, discard_diverged, read_sources
from raymorph.workspace.pair_sets import Segment, chosen_pair_sets
from raymorph.workspace.runs import Plan, Run
from raymorph.workspace.upgrade import upgrade
from raymorph.workspace.workspace import Workspace

SHARD_PASSES = {False: 25_000, True: 1_000_000}  # a few minutes' work at 128 px for a CPU, and for a GPU
SHARD_BYTES = 200e6
SHARD_ROWS = 4096


def generate(location: Location, settings: Generate | None = None) -> Outcome:
    """Each method is a run of its own. All are checked before the first begins."""
    workspace = Workspace.open(location)
    settings = check_settings(settings or workspace.settings.generate)
    segments = [segment for pair_set in chosen_pair_sets(workspace, settings.pairs) for segment in pair_set.segments]
    with shared_cluster():
        runs = {run.name: (setup, run) for setup, run in (set_up(workspace, one) for one in one_each(settings))}
        if settings.dry_run:
            estimates = [estimate(setup, run, segments, settings) for setup, run in runs.values()]
            return Outcome("\n".join(estimates) + " Nothing was stored.", "the same command without --dry-run")
        made = [_make(setup, run, segments, settings, location) for setup, run in runs.values()]
    for name, (tally, _) in zip(runs, made, strict=True):
        if not tally.morphs:
            raise UserError(f"all {tally.failures:,} morphs of {name} failed ({tally.reason}); check its model")
    return Outcome("\n".join(summary for _, summary in made), f"raymorph evaluate {location}")


def _make(
    setup: MethodSetup, run: Run, segments: Sequence[Segment], settings: Generate, location: Location
) -> tuple[morphs.Tally, str]:
    workspace = setup.workspace
    idle = not missing_pairs(workspace, run, segments, settings.retry_failures)
    if not idle:
        with workspace.exclusive(f"generating {run.name}", wait=True):
            _complete(setup, run, segments, settings)
    run.store(workspace)  # It may have been lost.
    inventory.add_new_files(workspace)
    shards = [shard for plan in plans_for(workspace, run, segments) if plan for shard in plan.shards()]
    tally = morphs.total(morphs.tallies(workspace, shards))
    why = f" (such as: {tally.reason}; --retry-failures tries them again)" if tally.failures else ""
    return tally, (
        f"The run {run.name} has {counted(tally.morphs, 'morph')} in {location}/morphs and "
        f"{counted(tally.failures, 'failure')}{why}{' (nothing was missing)' if idle else ''}."
    )


def _complete(setup: MethodSetup, run: Run, segments: Sequence[Segment], settings: Generate) -> None:
    workspace, stored = setup.workspace, plans_for(setup.workspace, run, segments)
    upgrade(workspace)
    run.store(workspace)
    by_segment = [
        (segment, (plan or _new_plan(setup, run, segment, settings)).shards())
        for segment, plan in zip(segments, stored, strict=True)
    ]
    shards = [shard for _, own in by_segment for shard in own]
    # In this order, a shard that another driver finishes in between is not taken for a lost one.
    settled, made = (set(workspace.part_names(table, run.name)) for table in ("failures", "morphs"))
    for shard in shards:
        if shard.name in made and shard.name not in settled:
            morphs.settle_failures(workspace, shard)
    absent, retried = {shard.name for shard in shards} - made, set()
    if settings.retry_failures:
        present = [shard for shard in shards if shard.name in made]
        tallies = zip(present, morphs.tallies(workspace, present), strict=True)
        retried = {shard.name for shard, tally in tallies if tally.failures}
    if not (wanted := absent | retried):
        return
    inventory.strike_off(workspace, [f"failures/{name}.parquet" for name in retried])
    morphs.forget(workspace, absent & settled, ["failures"])
    morphs.forget(workspace, wanted, ["detections", "morph_embeddings"])

    with cluster():
        settings = replace(settings, gpus_per_worker=gpu_share(settings, setup.size))  # Lost GPUs are awaited.
        faces = faces_of(workspace, (segment for segment, own in by_segment if any(s.name in wanted for s in own)))
        sources = inverted_sources(setup, run, faces, settings)
        del faces
        todo = [shard for shard in shards if shard.name in wanted]
        done = sum(map(len, shards)) - sum(map(len, todo))
        worker = partial(Morpher, setup, sources, frozenset(retried))
        run_shards(workspace, worker, todo, settings, f"Morphing ({run.method})", "morph", done)


def _shard_size(setup: MethodSetup, count: int, passes: int, settings: Generate) -> int:
    work, side = max(passes, 1) * max(1, (setup.size / 128) ** 2), max(setup.size, setup.master_size)
    with cluster():
        settings = replace(settings, gpus_per_worker=gpu_share(settings, setup.size))
    on_gpu = bool(settings.gpus_per_worker)
    most = min(math.ceil(SHARD_PASSES[on_gpu] / work), math.ceil(SHARD_BYTES / (3 * side**2)), SHARD_ROWS)
    return shard_size(count, settings, most, multiple=min(setup.batch or default_batch(on_gpu, setup.size), most))


def _new_plan(setup: MethodSetup, run: Run, segment: Segment, settings: Generate) -> Plan:
    size = settings.shard_size or _shard_size(setup, segment.count, setup.recipe.morph_passes, settings)
    return Plan(run.name, segment.name, segment.content, segment.count, size, segment.number).settle(setup.workspace)


def inverted_sources(setup: MethodSetup, run: Run, faces: Sequence[Face], settings: Generate) -> SourceFaces:
    return read_sources(setup.workspace, latents_key(run), faces, _invert(setup, run, faces, settings))


def _invert(setup: MethodSetup, run: Run, faces: Sequence[Face], settings: Generate) -> dict[str, str]:
    """Phase 1 for the faces that lack it. Returns why each that could not be inverted failed."""
    workspace, key = setup.workspace, latents_key(run)
    with workspace.exclusive(f"inverting faces for {key}", wait=True):
        if settings.retry_failures:
            discard_diverged(workspace, key)
        if not (todo := workspace.lacking("latents", key, faces)):
            return {}
        shards = chunks(todo, _shard_size(setup, len(todo), setup.recipe.face_passes, settings))
        worker, done = partial(Inverter, setup, key), len(faces) - len(todo)
        failed = run_shards(workspace, worker, shards, settings, f"Reading faces ({run.method})", "face", done)
    return {face_id: reason for some in failed for face_id, reason in some.items()}
