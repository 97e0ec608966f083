"""What a run still lacks of some segments of pairs."""

from collections.abc import Iterable, Sequence

import pyarrow.compute as pc

from raymorph.faces.labels import Face
from raymorph.workspace import morphs
from raymorph.workspace.pair_sets import Segment
from raymorph.workspace.runs import Plan, Run, plans
from raymorph.workspace.workspace import Workspace


def plans_for(workspace: Workspace, run: Run, segments: Sequence[Segment]) -> list[Plan | None]:
    """The run's stored plan for each segment, or None where it has none yet."""
    stored = {(plan.pair_set, plan.segment): plan for plan in plans(workspace, run.name)}
    segment_plans = [stored.get((segment.name, segment.number)) for segment in segments]
    for plan, segment in zip(segment_plans, segments, strict=True):
        if plan:
            plan.check_is_for(segment)
    return segment_plans


def missing_pairs(workspace: Workspace, run: Run, segments: Sequence[Segment], retry_failures: bool) -> dict[int, int]:
    """The number of pairs still to be morphed, by the index of each segment that has some."""
    finished_names = morphs.finished_shards(workspace, run.name)
    missing = {}
    for index, plan in enumerate(plans_for(workspace, run, segments)):
        finished = [shard for shard in plan.shards() if shard.name in finished_names] if plan else []
        if retry_failures:
            pairs_done = morphs.total(morphs.tallies(workspace, finished)).morphs
        else:
            pairs_done = sum(map(len, finished))
        if pairs_done != segments[index].count:
            missing[index] = segments[index].count - pairs_done
    return missing


def faces_of(workspace: Workspace, segments: Iterable[Segment]) -> list[Face]:
    """The faces that the segments' pairs are made of."""
    ids: set[str] = set()
    for segment in segments:
        pairs = segment.read(workspace)
        for side in ("face_a", "face_b"):
            ids.update(pc.unique(pairs[side]).to_pylist())
    return workspace.faces_by_id(sorted(ids))
