"""Pair sets: named lists of the pairs of faces to morph.

A set is stored as numbered segments, one file each. A set can gain segments, but a segment never changes.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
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

SEGMENT_PAIRS = 65_536  # the most pairs in one segment


def segment_stem(pair_set: str, number: int) -> str:
    """The name of a segment's part in `pairs/`. The first segment's has no number."""
    suffix = f"-{number:05d}" if number else ""
    return digest(pair_set) + suffix


def segment_part(workspace: Workspace, pair_set: str, number: int) -> StoragePath:
    """The path of a segment's part in `pairs/`."""
    return workspace.part("pairs", segment_stem(pair_set, number))


@dataclass(frozen=True)
class Segment:
    """One file of a pair set. These fields are stored, under their names, in the file's footer."""

    name: str
    """The name of its pair set."""
    collection: str
    count: int
    """The number of its pairs."""
    content: str
    """A hash of its pairs."""
    chosen_by: list[dict[str, Any]]
    """The FR systems that had a say in choosing the pairs."""
    settings: dict[str, Any]
    """The settings of the command that chose them."""
    number: int = 0

    def read(self, workspace: Workspace) -> pa.Table:
        """Its pairs, as the columns `face_a`, `face_b` and `name`."""
        return read_table(segment_part(workspace, self.name, self.number), ["face_a", "face_b", "name"], whole=True)

    def rows(self, workspace: Workspace) -> Iterator[PairRow]:
        """Its pairs, one by one."""
        columns = self.read(workspace).to_pydict()
        return zip(columns["face_a"], columns["face_b"], columns["name"], strict=True)


@dataclass(frozen=True)
class PairSet:
    """A named list of pairs of faces from one collection."""

    name: str
    collection: str
    segments: Sequence[Segment] = ()
    """The segments that are stored, in the order of their numbers."""

    @property
    def count(self) -> int:
        """The number of its pairs."""
        return sum(segment.count for segment in self.segments)

    @property
    def has_gap(self) -> bool:
        """Whether a segment before its last is lost."""
        return self.segments[-1].number >= len(self.segments)

    @property
    def chosen_by(self) -> list[dict[str, Any]]:
        """The FR systems that had a say in choosing any of its pairs."""
        return [system for segment in self.segments for system in segment.chosen_by]

    def rows(self, workspace: Workspace) -> Iterator[PairRow]:
        """Its pairs, with one segment in memory at a time."""
        for segment in self.segments:
            yield from segment.rows(workspace)


def read_segment(part: StoragePath) -> Segment:
    """The segment that a part of `pairs/` holds, from the part's footer."""
    row_count, record = read_footer(part)
    is_as_written = (
        record and record["count"] == row_count and part.stem == segment_stem(record["name"], record.get("number", 0))
    )
    if not is_as_written:
        raise Damaged(f"{part} is no part of a pair set as raymorph wrote it; see raymorph verify")
    return Segment(**record)


def pair_sets(workspace: Workspace) -> dict[str, PairSet]:
    """The workspace's pair sets, by name."""
    return group_segments(map_in_threads(read_segment, workspace.parts("pairs")))


def group_segments(segments: Iterable[Segment]) -> dict[str, PairSet]:
    """The pair sets that these segments make up, by name."""
    in_order = sorted(segments, key=attrgetter("name", "number"))
    sets = {}
    for name, group in itertools.groupby(in_order, attrgetter("name")):
        set_segments = list(group)
        sets[name] = PairSet(name, set_segments[0].collection, set_segments)
    return sets


def chosen_pair_sets(workspace: Workspace, name: str | None) -> list[PairSet]:
    """The pair set that the user named, or all of them if the user named none."""
    inventory.require(workspace, "pairs/")
    sets = pair_sets(workspace)
    if not sets:
        raise UserError(f"{workspace.root} has no pairs yet; first run: raymorph pairs {workspace.root}")
    if name is None:
        return list(sets.values())
    if name not in sets:
        hint = suggest(name, sets) or f"; there are: {', '.join(sets)}"
        raise UserError(f'no pair set "{name}"{hint}')
    return [sets[name]]


def destination_set(
    workspace: Workspace, pairs: PairSpool, collection: str, stem: str, named: bool, add: bool
) -> PairSet:
    """The pair set, stored or new, that these pairs go into.

    Its name is `stem`. Unless the user `named` it or asked to `add` to it, stem-2, stem-3 and so on will also do.
    A stored set of the collection is taken if the pairs include all of its own, or with `add` in any case. The largest
    such set is preferred. Failing that, the first free name is taken.
    """
    sets = pair_sets(workspace)
    names = [stem]
    if not (named or add):
        names += [f"{stem}-{number}" for number in range(2, len(sets) + 3)]  # enough for one to be free

    candidates = [sets[name] for name in names if name in sets and sets[name].collection == collection]
    pair_count = len(pairs)
    for pair_set in sorted(candidates, key=attrgetter("count"), reverse=True):
        if add or (pair_set.count <= pair_count and pairs.contains_all(pair_set.rows(workspace))):
            return pair_set
    for name in names:
        if name not in sets:
            return PairSet(name, collection)
    remedy = "pass --add to add these to it, or give them" if candidates else "give those of another collection"
    raise UserError(f'the pair set "{stem}" already holds other pairs; {remedy} another --name')


def extend(
    workspace: Workspace, pair_set: PairSet, pairs: PairSpool, chosen_by: list[dict[str, Any]], settings: dict[str, Any]
) -> int:
    """Stores those of the pairs that the set lacks, and returns their number. They fill a lost segment's gap first."""
    pairs.remove(pair_set.rows(workspace))
    taken_numbers = {segment.number for segment in pair_set.segments}
    free_numbers = (number for number in itertools.count() if number not in taken_numbers)
    added = 0
    for batch in pairs.batches(SEGMENT_PAIRS):
        if not added:
            upgrade(workspace)  # Only now is it certain that something will be stored.
        rows = [{"face_a": face_a, "face_b": face_b, "name": name} for face_a, face_b, name in batch]
        number = next(free_numbers)
        segment = Segment(pair_set.name, pair_set.collection, len(rows), digest(rows), chosen_by, settings, number)
        _check_fits_plans(workspace, segment)
        _store_segment(workspace, segment, rows)
        added += len(rows)
    inventory.add_new_files(workspace)
    return added


def _check_fits_plans(workspace: Workspace, segment: Segment) -> None:
    """Refuses a segment that would put other pairs in the place of lost ones that have been morphed."""
    runs_folder = workspace.root / "runs"
    plan_name = f"/plan-{segment_stem(segment.name, segment.number)}.json"
    for file in list_files(runs_folder, deep=True):
        if file.endswith(plan_name) and read_record(runs_folder / file)["content"] != segment.content:
            raise UserError(
                f'"{segment.name}" has lost pairs that were morphed, and these are others; repeat its first command, '
                f"give these another --name, or give the set up with: raymorph verify {workspace.root} --accept-losses"
            )


def _store_segment(workspace: Workspace, segment: Segment, rows: list[dict[str, str | None]]) -> None:
    """Stores a segment. If another command was first, that is an error unless it stored the same one."""
    table = pa.Table.from_pylist(rows).add_column(0, "pair_set", pa.repeat(segment.name, len(rows)))
    part = segment_part(workspace, segment.name, segment.number)
    was_first = put_once(part, parquet_bytes(PAIRS, table, vars(segment)))
    if not was_first and read_segment(part) != segment:
        raise UserError(f'another command is adding to the pair set "{segment.name}"; run this one again')
