"""Pair sets. Each is a row of segments, one file each; a set can gain segments, but a segment never changes."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raymorph.errors import Damaged, UserError, suggest
from raymorph.storage.files import put_once
from raymorph.storage.hashing import digest
from raymorph.storage.paths import StoragePath, list_files, map_in_threads
from raymorph.workspace import inventory
from raymorph.workspace.pair_spool import PairRow, PairSpool
from raymorph.workspace.records import read_record
from raymorph.workspace.tables import PAIRS, parquet_bytes, read_footer, read_table
from raymorph.workspace.upgrade import upgrade
from raymorph.workspace.workspace import Workspace

SEGMENT_PAIRS = 65_536


def segment_stem(pair_set: str, number: int) -> str:
    return digest(pair_set) + (f"-{number:05d}" if number else "")


def segment_part(workspace: Workspace, pair_set: str, number: int) -> StoragePath:
    return workspace.part("pairs", segment_stem(pair_set, number))


@dataclass(frozen=True)
class Segment:
    name: str
    """Of its pair set."""
    collection: str
    count: int
    content: str
    """A hash of the pairs."""
    chosen_by: list[dict[str, Any]]
    """The FR systems that had a say in the choice."""
    settings: dict[str, Any]
    number: int = 0

    def read(self, workspace: Workspace) -> pa.Table:
        return read_table(segment_part(workspace, self.name, self.number), ["face_a", "face_b", "name"], whole=True)

    def rows(self, workspace: Workspace) -> Iterator[PairRow]:
        return zip(*self.read(workspace).to_pydict().values(), strict=True)


@dataclass(frozen=True)
class PairSet:
    name: str
    collection: str
    segments: Sequence[Segment] = ()

    @property
    def count(self) -> int:
        return sum(segment.count for segment in self.segments)

    @property
    def has_gap(self) -> bool:
        """Whether a segment before its last is lost."""
        return self.segments[-1].number >= len(self.segments)

    @property
    def chosen_by(self) -> list[dict[str, Any]]:
        return [system for segment in self.segments for system in segment.chosen_by]

    def rows(self, workspace: Workspace) -> Iterator[PairRow]:
        return (row for segment in self.segments for row in segment.rows(workspace))


def read_segment(part: StoragePath) -> Segment:
    count, record = read_footer(part)
    if not record or record["count"] != count or part.stem != segment_stem(record["name"], record.get("number", 0)):
        raise Damaged(f"{part} is no part of a pair set as raymorph wrote it; see raymorph verify")
    return Segment(**record)


def pair_sets(workspace: Workspace) -> dict[str, PairSet]:
    return gather(map_in_threads(read_segment, workspace.parts("pairs")))


def gather(segments: Iterable[Segment]) -> dict[str, PairSet]:
    segments = sorted(segments, key=lambda one: (one.name, one.number))
    grouped = {name: list(own) for name, own in itertools.groupby(segments, lambda segment: segment.name)}
    return {name: PairSet(name, own[0].collection, own) for name, own in grouped.items()}


def chosen_pair_sets(workspace: Workspace, name: str | None) -> list[PairSet]:
    inventory.require(workspace, "pairs/")
    known = pair_sets(workspace)
    if not known:
        raise UserError(f"{workspace.root} has no pairs yet; first run: raymorph pairs {workspace.root}")
    if name is not None and name not in known:
        raise UserError(f'no pair set "{name}"{suggest(name, known) or "; there are: " + ", ".join(known)}')
    return list(known.values()) if name is None else [known[name]]


def home_for(workspace: Workspace, pairs: PairSpool, collection: str, stem: str, named: bool, add: bool) -> PairSet:
    """The set that the pairs go into: `stem`, or unless the user `named` that, the first of stem, stem-2… that fits.

    A set fits if it is new, or if the pairs include all of its own. With `add`, any set of the collection does.
    """
    known, count = pair_sets(workspace), len(pairs)
    candidates = [stem] if named or add else [stem, *(f"{stem}-{number}" for number in range(2, len(known) + 3))]
    own = [known[name] for name in candidates if name in known and known[name].collection == collection]
    for pair_set in sorted(own, key=lambda pair_set: -pair_set.count):
        if add or (pair_set.count <= count and pairs.holds(pair_set.rows(workspace))):
            return pair_set
    for name in candidates:
        if name not in known:
            return PairSet(name, collection)
    remedy = "pass --add to add these to it, or give them" if own else "give those of another collection"
    raise UserError(f'the pair set "{stem}" already holds other pairs; {remedy} another --name')


def _check_fits_plans(workspace: Workspace, segment: Segment) -> None:
    """Other pairs must not take the place of a lost segment that has been morphed."""
    plan_name = f"/plan-{segment_stem(segment.name, segment.number)}.json"
    for name in list_files(workspace.root / "runs", deep=True):
        if name.endswith(plan_name) and read_record(workspace.root / "runs" / name)["content"] != segment.content:
            raise UserError(
                f'"{segment.name}" has lost pairs that were morphed, and these are others; repeat its first command, '
                f"give these another --name, or give the set up with: raymorph verify {workspace.root} --accept-losses"
            )


def extend(
    workspace: Workspace, pair_set: PairSet, pairs: PairSpool, chosen_by: list[dict[str, Any]], settings: dict[str, Any]
) -> int:
    """Stores those of the pairs that the set lacks, and returns their number. A lost segment's place is filled."""
    pairs.remove(pair_set.rows(workspace))
    taken, added = {segment.number for segment in pair_set.segments}, 0
    free = (number for number in itertools.count() if number not in taken)
    for batch, number in zip(pairs.batches(SEGMENT_PAIRS), free, strict=False):
        if not added:
            upgrade(workspace)
        rows = [{"face_a": a, "face_b": b, "name": name} for a, b, name in batch]
        segment = Segment(pair_set.name, pair_set.collection, len(rows), digest(rows), chosen_by, settings, number)
        table = pa.Table.from_pylist(rows).add_column(0, "pair_set", pa.repeat(pair_set.name, len(rows)))
        part = segment_part(workspace, pair_set.name, number)
        _check_fits_plans(workspace, segment)
        if not put_once(part, parquet_bytes(PAIRS, table, vars(segment))) and read_segment(part) != segment:
            raise UserError(f'another command is adding to the pair set "{pair_set.name}"; run this one again')
        added += len(rows)
    inventory.add_new_files(workspace)
    return added
