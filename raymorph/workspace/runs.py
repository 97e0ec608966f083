"""Runs and their plans. A run is one method, model and set of settings; a plan cuts a segment of pairs into shards."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from raymorph.errors import Damaged, UserError
from raymorph.morphing.methods import METHODS
from raymorph.storage.files import json_bytes, put_once
from raymorph.storage.hashing import digest
from raymorph.storage.paths import StoragePath, list_files, map_in_threads
from raymorph.workspace import inventory
from raymorph.workspace.pair_sets import PairSet, Segment, segment_part, segment_stem
from raymorph.workspace.records import REPAIR, read_record
from raymorph.workspace.tables import read_range
from raymorph.workspace.workspace import Workspace

IMPORTED = "another tool"
"""What an imported run has in place of a model's name. No model can have that name."""
_ID_SALT = 0.5  # It means nothing, but the ids of stored morphs were hashed with it.
_SHARD_NAME = re.compile(r"(?P<stem>.+-[0-9a-f]{10}-[0-9a-f]{10}-(\d{5}-)?)\d{6}")


@dataclass(frozen=True)
class Run:
    """The morphs of one method, model and recipe. Its fields are what `run.json` holds."""

    name: str
    method: str
    model: str
    model_sha256: str
    view: list[float]
    size: int
    recipe: dict[str, Any]
    systems: list[dict[str, Any]]
    """The FR systems that the method was given."""
    training: dict[str, Any]
    """The FR `systems`, `subjects` and `faces` of its model's training."""
    version: int = 1
    """The version of its method's algorithm."""

    @property
    def optimised_against(self) -> list[dict[str, Any]]:
        """Those of its `systems` that had a part in shaping the morphs. For an import, that is all of them."""
        method = METHODS.get(self.method)
        if self.model == IMPORTED or method is None:
            return self.systems
        return self.systems if method.is_white_box(self.recipe) else []

    def described(self) -> dict[str, object]:
        """How it was made, for people to read."""
        facts: dict[str, object] = {"model": f"{self.model} ({self.size} px, {self.model_sha256[:10]})"}
        if self.version > 1:
            facts["version"] = self.version
        facts["trained with"] = ", ".join(system["name"] for system in self.training["systems"]) or "no FR system"
        facts["optimised against"] = ", ".join(map(_name_with_weight, self.optimised_against)) or "no FR system"
        for name, value in self.recipe.items():
            facts[name] = " to ".join(map(str, value)) if isinstance(value, list) else value
        return facts

    def store(self, workspace: Workspace) -> None:
        """Stores the run's record unless it is there."""
        path = workspace.root / "runs" / self.name / "run.json"
        if not path.is_file():
            put_once(path, json_bytes(vars(self)))

    @classmethod
    def load(cls, workspace: Workspace, name: str) -> Run:
        path = workspace.root / "runs" / name / "run.json"
        try:
            return cls(**read_record(path))
        except TypeError:
            raise Damaged(f"{path} is no record of a run; {REPAIR}") from None


def _name_with_weight(system: dict[str, Any]) -> str:
    return system["name"] if system["weight"] == 1 else f"{system['name']} × {system['weight']:g}"


@dataclass(frozen=True)
class Shard:
    """A range of a segment's pairs. The parts with its morphs, failures and measurements bear its name."""

    name: str
    run: str
    pair_set: str
    segment: int
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def planned(self, workspace: Workspace) -> dict[str, tuple[str, str]]:
        """The ids of the two faces of each morph, by its id and in order."""
        part = segment_part(workspace, self.pair_set, self.segment)
        columns = read_range(part, ["face_a", "face_b"], self.start, self.stop).to_pydict()
        pairs = zip(columns["face_a"], columns["face_b"], strict=True)
        return {digest(self.run, self.pair_set, a, b, _ID_SALT): (a, b) for a, b in pairs}


@dataclass(frozen=True)
class Plan:
    """How one run cuts one segment of a pair set into shards. Its fields are what the plan's file holds."""

    run: str
    pair_set: str
    content: str
    """The hash of the segment's pairs."""
    count: int
    shard_size: int
    segment: int = 0

    def settle(self, workspace: Workspace) -> Plan:
        """Stores this plan unless the run has one for the segment, and returns the one that holds."""
        path = workspace.root / plan_file(self.run, self.pair_set, self.segment)
        return self if put_once(path, json_bytes(asdict(self))) else read_plan(path)

    def check_is_for(self, segment: Segment) -> None:
        if self.content != segment.content:
            raise UserError(f'the pair set "{self.pair_set}" changed after it was morphed; give it another --name')

    def has_its_pairs(self, sets: Mapping[str, PairSet]) -> bool:
        """Whether the pair sets still have the segment that it was made for."""
        segments = sets[self.pair_set].segments if self.pair_set in sets else ()
        return any((segment.number, segment.content) == (self.segment, self.content) for segment in segments)

    def shards(self) -> list[Shard]:
        stem = shard_stem(self.run, self.pair_set, self.segment)
        shards = []
        for number, start in enumerate(range(0, self.count, self.shard_size)):
            stop = min(start + self.shard_size, self.count)
            shards.append(Shard(f"{stem}{number:06d}", self.run, self.pair_set, self.segment, start, stop))
        return shards


def plan_file(run: str, pair_set: str, segment: int) -> str:
    """A plan's path in the workspace."""
    return f"runs/{run}/plan-{segment_stem(pair_set, segment)}.json"


def shard_stem(run: str, pair_set: str, segment: int) -> str:
    """How the names of one plan's shards begin."""
    return f"{run}-{digest(pair_set)[:10]}-" + (f"{segment:05d}-" if segment else "")


def stem_of(shard_name: str) -> str | None:
    """The `shard_stem` in a shard's name, or None if the name is no shard's."""
    match = _SHARD_NAME.fullmatch(shard_name)
    return match["stem"] if match else None


def unplanned_stems(shard_names: Iterable[str], known_plans: Iterable[Plan]) -> list[str]:
    """The stems of stored shards that have no plan. A plan is stored before its shards, so each means a lost one."""
    planned = {shard_stem(plan.run, plan.pair_set, plan.segment) for plan in known_plans}
    stored = {stem_of(name) for name in shard_names}
    return sorted(stem for stem in stored - planned if stem)


def lacking_segments(run: Run, run_plans: Iterable[Plan], segments: Iterable[Segment]) -> list[Segment]:
    """The segments of one pair set that a run has no plan for. An import cannot follow a set that grew after it."""
    planned = {plan.segment for plan in run_plans}
    lacking = [segment for segment in segments if segment.number not in planned]
    if run.model == IMPORTED:
        return [segment for segment in lacking if segment.number < max(planned)]
    return lacking


def read_plan(path: StoragePath) -> Plan:
    try:
        return Plan(**read_record(path))
    except TypeError:
        raise Damaged(f"{path} is no plan; {REPAIR}") from None


def plan_files(workspace: Workspace, run: str | None = None) -> list[StoragePath]:
    """The files of the plans of one run, or of all."""
    folder = workspace.root / "runs"
    file_names = list_files(folder, f"{run}/" if run else "", deep=True)
    return [folder / name for name in file_names if "/plan-" in name and name.endswith(".json")]


def plans(workspace: Workspace, run: str | None = None) -> list[Plan]:
    """The plans of one run, or of all. It refuses to pass over a lost one."""
    inventory.require(workspace, f"runs/{run}/" if run else "runs/")
    shard_names = workspace.part_names("morphs", f"{run}-" if run else "")
    stored_plans = list(map_in_threads(read_plan, plan_files(workspace, run)))
    stems = unplanned_stems(shard_names, stored_plans)
    if stems:
        raise Damaged(f"the plan of morphs/{stems[0]}* is missing; run: raymorph verify {workspace.root} --repair")
    return sorted(stored_plans, key=lambda plan: (plan.run, plan.pair_set, plan.segment))
