"""Runs and their plans. A run is one method, model and set of settings; a plan cuts a pair set into its shards."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from raymorph.errors import UserError
from raymorph.hashing import digest
from raymorph.workspace.files import json_bytes, put_once, read_json
from raymorph.workspace.tables import read_table
from raymorph.workspace.workspace import Workspace


@dataclass(frozen=True)
class Run:
    name: str
    method: str
    model: str
    model_sha256: str
    view: list[float]
    size: int
    recipe: dict[str, Any]
    systems: list[dict[str, Any]]
    """Those of the optimisation."""
    training: dict[str, Any]

    def store(self, workspace: Workspace) -> None:
        put_once(workspace.root / "runs" / self.name / "run.json", json_bytes(asdict(self)))

    @classmethod
    def load(cls, workspace: Workspace, name: str) -> "Run":
        return cls(**read_json(workspace.root / "runs" / name / "run.json"))


@dataclass(frozen=True)
class Plan:
    run: str
    pair_set: str
    content: str
    count: int
    shard_size: int

    def settle(self, workspace: Workspace) -> "Plan":
        """Stores this plan unless the run has one for the pair set, and returns the one that holds."""
        path = workspace.root / "runs" / self.run / f"plan-{digest(self.pair_set)}.json"
        put_once(path, json_bytes(asdict(self)))
        stored = Plan(**read_json(path))
        if stored.content != self.content:
            raise UserError(f'the pair set "{self.pair_set}" changed after it was morphed; give it another --name')
        return stored

    def shards(self) -> dict[str, slice]:
        """Each shard's part name and its range of the pairs."""
        return {
            f"{self.run}-{digest(self.pair_set)[:10]}-{number:06d}": slice(start, start + self.shard_size)
            for number, start in enumerate(range(0, self.count, self.shard_size))
        }

    def missing(self, workspace: Workspace) -> dict[str, slice]:
        return {
            name: rows for name, rows in self.shards().items() if not all(map(Path.exists, _parts(workspace, name)))
        }

    def tally(self, workspace: Workspace) -> tuple[int, list[str]]:
        """The number of morphs and the failures' reasons, checked against the plan."""
        morphs, reasons = 0, []
        for name in self.shards():
            made, failed = _parts(workspace, name)
            morphs += len(read_table(made, ["morph_id"]))
            reasons += read_table(failed, ["reason"])["reason"].to_pylist()
        if morphs + len(reasons) != self.count:
            raise UserError(
                f'{self.run} planned {self.count} morphs of "{self.pair_set}" but holds {morphs} and {len(reasons)} '
                "failures; delete its files in morphs/ and failures/ and generate again"
            )
        return morphs, reasons


def _parts(workspace: Workspace, shard: str) -> tuple[Path, Path]:
    return workspace.part("morphs", shard), workspace.part("failures", shard)


def plans(workspace: Workspace) -> list[Plan]:
    found = [Plan(**read_json(path)) for path in workspace.root.glob("runs/*/plan-*.json")]
    return sorted(found, key=lambda plan: (plan.run, plan.pair_set))
