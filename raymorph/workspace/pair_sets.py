"""Pair sets: one file each, never changed once written."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raymorph.errors import UserError, suggest
from raymorph.faces.pair_list import Pair
from raymorph.hashing import digest
from raymorph.workspace.files import put_once
from raymorph.workspace.tables import PAIRS, parquet_bytes, read_table, record_of
from raymorph.workspace.workspace import Workspace


@dataclass(frozen=True)
class PairSet:
    name: str
    collection: str
    count: int
    content: str
    """A hash of the pairs."""
    chosen_by: list[dict[str, Any]]
    """The FR systems that had a say in the choice."""
    settings: dict[str, Any]

    def pairs(self, workspace: Workspace) -> list[tuple[str, str]]:
        table = read_table(workspace.part("pairs", digest(self.name)))
        return list(zip(table["face_a"].to_pylist(), table["face_b"].to_pylist(), strict=True))


def pair_sets(workspace: Workspace) -> dict[str, PairSet]:
    found = [PairSet(**record_of(read_table(part, []))) for part in workspace.parts("pairs")]
    return {pair_set.name: pair_set for pair_set in sorted(found, key=lambda pair_set: pair_set.name)}


def chosen_pair_sets(workspace: Workspace, name: str | None) -> list[PairSet]:
    known = pair_sets(workspace)
    if not known:
        raise UserError(f"{workspace.root} has no pairs yet; first run: raymorph pairs {workspace.root}")
    if name is not None and name not in known:
        raise UserError(f'no pair set "{name}"{suggest(name, known) or "; there are: " + ", ".join(known)}')
    return list(known.values()) if name is None else [known[name]]


def store_pair_set(
    workspace: Workspace, pairs: Sequence[Pair], stem: str, chosen_by: list[dict[str, Any]], settings: dict[str, Any]
) -> PairSet:
    """Stores the pairs under the name in the settings, or else under the first of stem, stem-2… that is free."""
    rows = [{"face_a": pair.a.face_id, "face_b": pair.b.face_id, "name": pair.name} for pair in pairs]
    known, content = pair_sets(workspace), digest(rows)
    numbered = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    name = settings["name"] or next(name for name in numbered if name not in known or known[name].content == content)
    if name in known:
        if known[name].content != content:
            raise UserError(f'the pair set "{name}" already holds other pairs; give these another --name')
        return known[name]
    pair_set = PairSet(name, pairs[0].a.collection, len(rows), content, chosen_by, settings)
    data = parquet_bytes(PAIRS, (row | {"pair_set": name} for row in rows), vars(pair_set))
    put_once(workspace.part("pairs", digest(name)), data)
    return pair_set
