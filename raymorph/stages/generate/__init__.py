"""generate: pairs become rows of `morphs/` or `failures/`, each exactly once."""

from collections.abc import Sequence
from functools import partial

from raymorph.errors import UserError
from raymorph.morphing.settings import Generate
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.cluster.shards import run_shards
from raymorph.stages.generate.dry_run import estimate
from raymorph.stages.generate.inversion import inverted_sources
from raymorph.stages.generate.naming import set_up
from raymorph.stages.generate.setup import MethodSetup
from raymorph.stages.generate.shard_sizes import shard_size_for, with_gpu_share
from raymorph.stages.generate.workers import MorphWorker
from raymorph.stages.progress import Outcome, counted
from raymorph.storage.paths import Location
from raymorph.validation import check_settings
from raymorph.workspace import inventory, morphs
from raymorph.workspace.backlog import faces_of, missing_pairs, plans_for
from raymorph.workspace.pair_sets import Segment, chosen_pair_sets
from raymorph.workspace.runs import Plan, Run, Shard
from raymorph.workspace.upgrade import upgrade
from raymorph.workspace.workspace import Workspace


def generate(location: Location, settings: Generate | None = None) -> Outcome:
    """Makes the morphs that are missing, in a run for each method. All runs are checked before the first begins."""
    workspace = Workspace.open(location)
    settings = check_settings(settings or workspace.settings.generate)
    segments = [segment for pair_set in chosen_pair_sets(workspace, settings.pairs) for segment in pair_set.segments]

    summaries = []
    tallies = {}
    with shared_cluster():
        runs = set_up(workspace, settings)
        if settings.dry_run:
            estimates = [estimate(setup, run, segments, settings) for setup, run in runs]
            return Outcome("\n".join(estimates) + " Nothing was stored.", "the same command without --dry-run")
        for setup, run in runs:
            was_complete = _complete_run(setup, run, segments, settings)
            tallies[run.name] = _tally(workspace, run, segments)
            summaries.append(_summary(run, tallies[run.name], was_complete, location))
    for name, tally in tallies.items():
        if not tally.morphs:
            raise UserError(f"all {tally.failures:,} morphs of {name} failed ({tally.reason}); check its model")
    return Outcome("\n".join(summaries), f"raymorph evaluate {location}")


def _complete_run(setup: MethodSetup, run: Run, segments: Sequence[Segment], settings: Generate) -> bool:
    """Makes what the run lacks, and returns whether it lacked nothing."""
    workspace = setup.workspace
    was_complete = not missing_pairs(workspace, run, segments, settings.retry_failures)
    if not was_complete:
        with workspace.exclusive(f"generating {run.name}", wait=True):
            _make_missing(setup, run, segments, settings)
    run.store(workspace)  # Its record may have been lost.
    inventory.add_new_files(workspace)
    return was_complete


def _make_missing(setup: MethodSetup, run: Run, segments: Sequence[Segment], settings: Generate) -> None:
    workspace = setup.workspace
    stored_plans = plans_for(workspace, run, segments)
    upgrade(workspace)
    run.store(workspace)
    shards = []
    for segment, plan in zip(segments, stored_plans, strict=True):
        shards += (plan or _new_plan(setup, run, segment, settings)).shards()
    unfinished, retried = _clear_unfinished(workspace, run, shards, settings.retry_failures)
    if not unfinished:
        return

    settings = with_gpu_share(settings, setup)
    open_segments = {(shard.pair_set, shard.segment) for shard in unfinished}
    faces = faces_of(workspace, (segment for segment in segments if (segment.name, segment.number) in open_segments))
    sources = inverted_sources(setup, run, faces, settings)
    del faces  # There may be millions, and phase 2 is long.
    make_worker = partial(MorphWorker, setup, sources, retried)
    pairs_done = sum(map(len, shards)) - sum(map(len, unfinished))
    run_shards(workspace, make_worker, unfinished, settings, f"Morphing ({run.method})", "morph", pairs_done)


def _new_plan(setup: MethodSetup, run: Run, segment: Segment, settings: Generate) -> Plan:
    size = settings.shard_size or shard_size_for(setup, segment.count, setup.passes.per_morph, settings)
    return Plan(run.name, segment.name, segment.content, segment.count, size, segment.number).settle(setup.workspace)


def _clear_unfinished(
    workspace: Workspace, run: Run, shards: list[Shard], retry_failures: bool
) -> tuple[list[Shard], frozenset[str]]:
    """Finds the shards that need work, and removes what is stored about them that the work will make untrue.

    Returns those shards, and the names of those among them that are stored but have failures to try again.
    """
    # Listed in this order, a shard that another driver finishes in between is not taken for a lost one.
    with_failures_part = set(workspace.part_names("failures", run.name))
    with_morphs_part = set(workspace.part_names("morphs", run.name))
    stored = [shard for shard in shards if shard.name in with_morphs_part]
    absent = {shard.name for shard in shards} - with_morphs_part
    for shard in stored:
        if shard.name not in with_failures_part:
            morphs.settle_failures(workspace, shard)

    retried = set()
    if retry_failures:
        tallies = morphs.tallies(workspace, stored)
        retried = {shard.name for shard, tally in zip(stored, tallies, strict=True) if tally.failures}
    unfinished = absent | retried
    if unfinished:
        inventory.remove_entries(workspace, [f"failures/{name}.parquet" for name in retried])
        morphs.delete_outdated_parts(workspace, absent & with_failures_part, ["failures"])
        morphs.delete_outdated_parts(workspace, unfinished, ["detections", "morph_embeddings"])
    return [shard for shard in shards if shard.name in unfinished], frozenset(retried)


def _tally(workspace: Workspace, run: Run, segments: Sequence[Segment]) -> morphs.Tally:
    shards = [shard for plan in plans_for(workspace, run, segments) if plan for shard in plan.shards()]
    return morphs.total(morphs.tallies(workspace, shards))


def _summary(run: Run, tally: morphs.Tally, was_complete: bool, location: Location) -> str:
    summary = f"The run {run.name} has {counted(tally.morphs, 'morph')} in {location}/morphs"
    summary += f" and {counted(tally.failures, 'failure')}"
    if tally.failures:
        summary += f" (such as: {tally.reason}; --retry-failures tries them again)"
    if was_complete:
        summary += " (nothing was missing)"
    return f"{summary}."
