"""A shard's outcome, stored exactly once however many workers make it.

The part in `morphs/` decides: it is written once, and its footer says why each absent morph failed. The part in
`failures/` only follows from it, so no two writers can disagree about a pair.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from raymorph.errors import Damaged
from raymorph.storage import files
from raymorph.storage.paths import map_in_threads
from raymorph.workspace import inventory
from raymorph.workspace.runs import Shard
from raymorph.workspace.tables import FAILURES, MORPHS, parquet_bytes, read_footer, read_table
from raymorph.workspace.workspace import Workspace

BY_SHARD = ("morphs", "failures", "detections", "morph_embeddings")
"""The tables whose parts each belong to one shard."""


class Tally(NamedTuple):
    morphs: int
    failures: int
    reason: str | None
    """Of one failure."""


def commit(
    workspace: Workspace, shard: Shard, morphs: Sequence[Mapping[str, Any]], reasons: Mapping[str, str], again: bool
) -> None:
    """`again` replaces a part whose failures were tried anew; `morphs` then includes the rows it had."""
    part, data = workspace.part("morphs", shard.name), parquet_bytes(MORPHS, morphs, {"failures": reasons})
    if again:
        workspace.part("failures", shard.name).unlink(missing_ok=True)  # Until it is back, the shard is unfinished.
        files.replace(part, data)
    if again or files.put_once(part, data):
        _store_failures(workspace, shard, shard.planned(workspace) if reasons else {}, reasons)
    else:
        settle_failures(workspace, shard)


def settle_failures(workspace: Workspace, shard: Shard) -> None:
    """Writes the failures that follow from the stored morphs."""
    part, planned = workspace.part("morphs", shard.name), shard.planned(workspace)
    made, known = set(read_table(part, ["morph_id"])[0].to_pylist()), (read_footer(part)[1] or {}).get("failures", {})
    reasons = {key: known.get(key, "the record of its failure was lost") for key in planned if key not in made}
    _store_failures(workspace, shard, planned, reasons)


def _store_failures(
    workspace: Workspace, shard: Shard, planned: Mapping[str, tuple[str, str]], reasons: Mapping[str, str]
) -> None:
    shared = {"run": shard.run, "pair_set": shard.pair_set}
    rows = (
        shared | {"morph_id": key, "face_a": planned[key][0], "face_b": planned[key][1], "reason": reason}
        for key, reason in reasons.items()
    )
    files.replace(workspace.part("failures", shard.name), parquet_bytes(FAILURES, rows))


def finished_shards(workspace: Workspace, run: str = "") -> set[str]:
    return set(workspace.part_names("failures", run)) & set(workspace.part_names("morphs", run))


def tallies(workspace: Workspace, shards: Iterable[Shard]) -> list[Tally]:
    """What each finished shard holds, checked against its plan."""

    def count(shard: Shard) -> Tally:
        morphs = read_footer(workspace.part("morphs", shard.name))[0]
        reasons = read_table(workspace.part("failures", shard.name), ["reason"])[0]
        if morphs + len(reasons) != len(shard):
            raise Damaged(
                f"the shard {shard.name} should hold {len(shard)} pairs but has {morphs} morphs and {len(reasons)} "
                f"failures; run: raymorph verify {workspace.root} --repair"
            )
        return Tally(morphs, len(reasons), reasons[0].as_py() if len(reasons) else None)

    return list(map_in_threads(count, shards))


def total(some: Sequence[Tally]) -> Tally:
    reason = next((tally.reason for tally in some if tally.reason), None)
    return Tally(sum(tally.morphs for tally in some), sum(tally.failures for tally in some), reason)


def measured_shard(table: str, part: str) -> str:
    """The shard that a part of `detections/` or `morph_embeddings/` belongs to."""
    return part.partition("-")[2] if table == "morph_embeddings" else part


def forget(workspace: Workspace, shards: set[str], tables: Iterable[str]) -> None:
    """Deletes what followed from shards that are about to be made again, as they may differ in their last bits."""
    outdated = [
        f"{table}/{name}.parquet"
        for table in tables
        for name in workspace.part_names(table)
        if measured_shard(table, name) in shards
    ]
    inventory.strike_off(workspace, outdated)
    for file in outdated:
        (workspace.root / file).unlink(missing_ok=True)
