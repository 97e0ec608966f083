"""A shard's morphs and failures, stored exactly once however many workers make them.

The part in `morphs/` decides: it is written once, and its footer says why each absent morph failed. The part in
`failures/` only follows from it, so no two writers can disagree about a pair.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from raymorph.errors import Damaged
from raymorph.storage import files
from raymorph.storage.paths import map_in_threads
from raymorph.workspace import inventory
from raymorph.workspace.runs import Shard
from raymorph.workspace.tables import FAILURES, MORPHS, parquet_bytes, read_footer, read_table
from raymorph.workspace.workspace import Workspace

SHARD_TABLES = ("morphs", "failures", "detections", "morph_embeddings")
"""The tables whose parts each belong to one shard."""


class Tally(NamedTuple):
    """The numbers of morphs and of failures in some shards."""

    morphs: int
    failures: int
    reason: str | None
    """Why one of the failures happened, as an example."""


def commit(
    workspace: Workspace, shard: Shard, morphs: Sequence[Mapping[str, Any]], reasons: Mapping[str, str], is_retry: bool
) -> None:
    """Stores a shard's morphs, and the reason for each morph id that failed, unless another worker was first.

    With `is_retry` it replaces a shard whose failures were tried anew; `morphs` then includes the rows that it had.
    """
    part = workspace.part("morphs", shard.name)
    data = parquet_bytes(MORPHS, morphs, {"failures": reasons})
    if is_retry:
        workspace.part("failures", shard.name).unlink(missing_ok=True)  # Until it is back, the shard is unfinished.
        files.replace(part, data)
    elif not files.put_once(part, data):
        settle_failures(workspace, shard)  # The other worker's morphs hold, so the failures must be its own too.
        return
    planned = shard.planned(workspace) if reasons else {}
    _store_failures(workspace, shard, planned, reasons)


def settle_failures(workspace: Workspace, shard: Shard) -> None:
    """Writes the shard's part of `failures/` as it follows from its stored morphs."""
    planned = shard.planned(workspace)
    stored_ids = set(read_table(workspace.part("morphs", shard.name), ["morph_id"])["morph_id"].to_pylist())
    recorded = recorded_failures(workspace, shard)
    failed_ids = [morph_id for morph_id in planned if morph_id not in stored_ids]
    reasons = {morph_id: recorded.get(morph_id, "the record of its failure was lost") for morph_id in failed_ids}
    _store_failures(workspace, shard, planned, reasons)


def recorded_failures(workspace: Workspace, shard: Shard) -> dict[str, str]:
    """The reason for each morph id that failed, as the footer of the shard's morphs has it."""
    record = read_footer(workspace.part("morphs", shard.name)).record or {}
    return record.get("failures", {})


def _store_failures(
    workspace: Workspace, shard: Shard, planned: Mapping[str, tuple[str, str]], reasons: Mapping[str, str]
) -> None:
    rows = []
    for morph_id, reason in reasons.items():
        face_a, face_b = planned[morph_id]
        rows.append(
            {
                "morph_id": morph_id,
                "run": shard.run,
                "pair_set": shard.pair_set,
                "face_a": face_a,
                "face_b": face_b,
                "reason": reason,
            }
        )
    files.replace(workspace.part("failures", shard.name), parquet_bytes(FAILURES, rows))


def finished_shards(workspace: Workspace, run: str = "") -> set[str]:
    """The names of the shards that have both their parts, in one run or in all."""
    return set(workspace.part_names("failures", run)) & set(workspace.part_names("morphs", run))


def tallies(workspace: Workspace, shards: Iterable[Shard]) -> list[Tally]:
    """The tally of each finished shard, checked against its plan."""
    return list(map_in_threads(partial(_tally, workspace), shards))


def _tally(workspace: Workspace, shard: Shard) -> Tally:
    morphs = read_footer(workspace.part("morphs", shard.name)).row_count
    reasons = read_table(workspace.part("failures", shard.name), ["reason"])["reason"]
    failures = len(reasons)
    if morphs + failures != len(shard):
        raise Damaged(
            f"the shard {shard.name} should hold {len(shard)} pairs but has {morphs} morphs and {failures} "
            f"failures; run: raymorph verify {workspace.root} --repair"
        )
    return Tally(morphs, failures, reason=reasons[0].as_py() if failures else None)


def total(shard_tallies: Sequence[Tally]) -> Tally:
    """The sum of the tallies, with the first reason that any of them has."""
    return Tally(
        morphs=sum(tally.morphs for tally in shard_tallies),
        failures=sum(tally.failures for tally in shard_tallies),
        reason=next((tally.reason for tally in shard_tallies if tally.reason), None),
    )


def shard_of_part(table: str, part_name: str) -> str:
    """The name of the shard that a part of one of the `SHARD_TABLES` belongs to."""
    if table == "morph_embeddings":  # Its parts are named KEY-SHARD, with a key for each FR system.
        return part_name.partition("-")[2]
    return part_name


def delete_outdated_parts(workspace: Workspace, shards: set[str], tables: Iterable[str]) -> None:
    """Deletes these tables' parts for shards that are about to be made again, as the new morphs may differ slightly."""
    outdated = []
    for table in tables:
        for part_name in workspace.part_names(table):
            if shard_of_part(table, part_name) in shards:
                outdated.append(f"{table}/{part_name}.parquet")
    inventory.remove_entries(workspace, outdated)
    for file in outdated:
        (workspace.root / file).unlink(missing_ok=True)
