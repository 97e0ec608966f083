"""Working a lost plan out again from the shards that it led to."""

from collections.abc import Iterator

from raymorph.errors import Damaged
from raymorph.workspace.pair_sets import Segment
from raymorph.workspace.runs import Plan, shard_stem, stem_of
from raymorph.workspace.tables import read_table
from raymorph.workspace.workspace import Workspace


def recover_plan(workspace: Workspace, stem: str, segments: list[Segment]) -> Plan | None:
    """The plan of the shards whose names begin with `stem`, or None if their pairs or all their rows are lost too."""
    for name in workspace.part_names("morphs", stem):
        if stem_of(name) != stem:
            continue
        try:
            rows = [row for table in ("morphs", "failures") for row in _labels(workspace, table, name)]
        except Damaged:
            continue
        number = int(name.removeprefix(stem))
        for plan in _candidates(rows, number, segments):
            shards = plan.shards()
            is_named_so = shard_stem(plan.run, plan.pair_set, plan.segment) == stem and number < len(shards)
            if is_named_so and shards[number].planned(workspace).keys() == {row["morph_id"] for row in rows}:
                return plan
    return None


def _labels(workspace: Workspace, table: str, shard: str) -> list[dict[str, str]]:
    part = workspace.part(table, shard)
    return read_table(part, ["morph_id", "run", "pair_set"]).to_pylist() if part.is_file() else []


def _candidates(rows: list[dict[str, str]], number: int, segments: list[Segment]) -> Iterator[Plan]:
    """A shard is either full, or the last of its plan and holds what the full ones before it left over."""
    for segment in segments:
        if rows and segment.name == rows[0]["pair_set"]:
            sizes = [len(rows), (segment.count - len(rows)) // number] if number else [len(rows)]
            for size in sizes:
                if size > 0:
                    yield Plan(rows[0]["run"], segment.name, segment.content, segment.count, size, segment.number)
