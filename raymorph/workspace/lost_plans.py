"""Working a lost plan out again from the shards that it led to."""

from collections.abc import Iterator, Sequence

from raymorph.errors import Damaged
from raymorph.workspace.pair_sets import Segment
from raymorph.workspace.runs import Plan, shard_stem, stem_of
from raymorph.workspace.tables import read_table
from raymorph.workspace.workspace import Workspace


def recover_plan(workspace: Workspace, stem: str, segments: Sequence[Segment]) -> Plan | None:
    """The plan of the shards whose names begin with `stem`, or None if their pairs or all their rows are lost too.

    One readable shard is enough: its plan is the one that gives that shard exactly the morphs that it has.
    """
    for shard_name in workspace.part_names("morphs", stem):
        if stem_of(shard_name) != stem:
            continue
        try:
            rows = _morphs_and_failures(workspace, shard_name)
        except Damaged:
            continue
        morph_ids = {row["morph_id"] for row in rows}
        shard_number = int(shard_name.removeprefix(stem))
        for plan in _candidate_plans(rows, shard_number, segments):
            shards = plan.shards()
            has_this_shard = shard_stem(plan.run, plan.pair_set, plan.segment) == stem and shard_number < len(shards)
            if has_this_shard and shards[shard_number].planned(workspace).keys() == morph_ids:
                return plan
    return None


def _morphs_and_failures(workspace: Workspace, shard_name: str) -> list[dict[str, str]]:
    """The morph id, run and pair set of each row that the shard still has."""
    rows = []
    for table in ("morphs", "failures"):
        part = workspace.part(table, shard_name)
        if part.is_file():
            rows += read_table(part, ["morph_id", "run", "pair_set"]).to_pylist()
    return rows


def _candidate_plans(rows: Sequence[dict[str, str]], shard_number: int, segments: Sequence[Segment]) -> Iterator[Plan]:
    """The plans in which the shard with this number could have this many rows."""
    if not rows:
        return
    run = rows[0]["run"]
    pair_set = rows[0]["pair_set"]
    for segment in segments:
        if segment.name != pair_set:
            continue
        # The shard is either full, or the last of its plan and holds what the full ones before it left over.
        shard_sizes = [len(rows)]
        if shard_number > 0:
            shard_sizes.append((segment.count - len(rows)) // shard_number)
        for shard_size in shard_sizes:
            if shard_size > 0:
                yield Plan(run, pair_set, segment.content, segment.count, shard_size, segment.number)
