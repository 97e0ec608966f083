"""generate --dry-run: the time and storage that the missing morphs will take."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from raymorph.errors import UserError
from raymorph.morphing.settings import Generate
from raymorph.stages.cluster import cluster
from raymorph.stages.cluster.attempts import Failed
from raymorph.stages.cluster.pool import actor_pool
from raymorph.stages.cluster.shards import run_shards
from raymorph.stages.generate.setup import latents_key
from raymorph.stages.generate.workers import MethodSetup, Timer
from raymorph.stages.progress import counted, duration
from raymorph.workspace.backlog import faces_of, missing_pairs
from raymorph.workspace.pair_sets import Segment
from raymorph.workspace.runs import Run

ROW_BYTES = 250  # what a morph's labels add to its picture


def estimate(setup: MethodSetup, run: Run, segments: Sequence[Segment], settings: Generate) -> str:
    workspace = setup.workspace
    if not (missing := missing_pairs(workspace, run, segments, settings.retry_failures)):
        return f"The run {run.name} lacks nothing."
    count, faces = sum(missing.values()), faces_of(workspace, (segments[place] for place in missing))
    new = len(workspace.lacking("latents", latents_key(run), faces))
    with cluster():
        pool = actor_pool(settings)
        one = replace(settings, cpus_per_worker=pool.cpus)
        (costs,) = run_shards(workspace, partial(Timer, setup), [faces[:16]], one, "Timing a batch", "face")
    if isinstance(costs, Failed):
        raise UserError(f"the trial batch failed ({costs.reason}); check the model and the weights")
    seconds = (new * costs.face_seconds + count * costs.morph_seconds) / pool.size
    size = new * costs.face_bytes + count * (costs.morph_bytes + ROW_BYTES)
    return (
        f"The run {run.name} lacks {counted(count, 'morph')} and phase 1 of {counted(new, 'face')}: about "
        f"{duration(seconds)} on {counted(pool.size, 'worker')} ({pool.size / costs.morph_seconds:,.1f} morphs a "
        f"second) and {size / 1e6:,.1f} MB."
    )
