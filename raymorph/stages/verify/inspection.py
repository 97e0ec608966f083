"""Reading a whole workspace to find every problem in it."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from raymorph.errors import Damaged
from raymorph.faces.labels import Face
from raymorph.settings import Resources
from raymorph.stages.cluster.shards import chunks, run_shards
from raymorph.storage.paths import map_in_threads
from raymorph.workspace import inventory
from raymorph.workspace.file_checks import check_contents, check_presence
from raymorph.workspace.morphs import BY_SHARD, measured_shard
from raymorph.workspace.pair_sets import PairSet, gather, read_segment
from raymorph.workspace.problems import Problem, damage
from raymorph.workspace.roster import Roster, read_rosters
from raymorph.workspace.runs import Plan, Run, Shard, lacking_segments, plan_files, read_plan, stem_of, unplanned_stems
from raymorph.workspace.table_checks import Parts, check_faces, check_pairs, check_parts
from raymorph.workspace.workspace import INVENTORY_FILE, Workspace

A = TypeVar("A")
B = TypeVar("B")
FEW_FILES = 200  # are read sooner than actors start


@dataclass(frozen=True)
class Inspection:
    """What is wrong in a workspace, and how much was looked at."""

    problems: list[Problem]
    files: frozenset[str]
    planned_pairs: int
    faces: int


def inspect(workspace: Workspace, resources: Resources) -> Inspection:
    problems: list[Problem] = []
    try:
        entries = inventory.read_inventory(workspace)
    except Damaged as error:
        entries = {}
        problems.append(Problem(damage(error), INVENTORY_FILE))
    stored = inventory.stored_files(workspace, *inventory.EVERYTHING)
    faces = readable_faces(workspace)
    sets = readable_pair_sets(workspace)
    plans = readable_plans(workspace)
    shard_names = workspace.part_names("morphs")
    unplanned = unplanned_stems(shard_names, plans)
    # A shard is compared with its plan only while the plan's pairs are there. Otherwise sound morphs would look wrong.
    usable_plans = [plan for plan in plans if plan.has_its_pairs(sets)]
    shards = [shard for plan in usable_plans for shard in plan.shards()]

    problems += _check_tables(workspace, stored, shards, unplanned_stems(shard_names, usable_plans), faces, resources)
    problems += check_contents(workspace, stored, entries)
    problems += check_presence(workspace, stored, entries, faces)
    problems += _check_segments(workspace)
    problems += check_faces(faces, readable_rosters(workspace))
    face_splits = {face.face_id: face.split for face in faces}
    for pair_set in sets.values():
        problems += check_pairs(workspace, pair_set, face_splits)
    problems += _check_plans(workspace, plans, sets)
    problems += [Problem(f"the plan of morphs/{stem}* is missing", unplanned=stem) for stem in unplanned]
    return Inspection(_one_for_each_file(problems), frozenset(stored), sum(map(len, shards)), len(faces))


def readable_faces(workspace: Workspace) -> list[Face]:
    return [face for part in _readable(workspace.faces_in, workspace.part_names("faces")) for face in part]


def readable_pair_sets(workspace: Workspace) -> dict[str, PairSet]:
    return gather(_readable(read_segment, workspace.parts("pairs")))


def readable_plans(workspace: Workspace) -> list[Plan]:
    return list(_readable(read_plan, plan_files(workspace)))


def readable_rosters(workspace: Workspace) -> dict[str, Roster]:
    parts = _readable(lambda part: read_rosters(workspace, [part]), workspace.part_names("splits"))
    return {collection: roster for rosters in parts for collection, roster in rosters.items()}


def _readable(read: Callable[[A], B], items: Sequence[A]) -> Iterator[B]:
    """What can be read. A file that cannot be is named by the check of its checksum."""

    def attempt(item: A) -> B | None:
        with suppress(Damaged):
            return read(item)
        return None

    return (result for result in map_in_threads(attempt, items) if result is not None)


def _one_for_each_file(problems: Sequence[Problem]) -> list[Problem]:
    """Several checks can notice one file. The first to do so says the most."""
    first: dict[str, Problem] = {}
    for problem in problems:
        first.setdefault(problem.file or problem.text, problem)
    return list(first.values())


def _check_tables(
    workspace: Workspace,
    stored: Sequence[str],
    shards: Sequence[Shard],
    unplanned: Sequence[str],
    faces: Sequence[Face],
    resources: Resources,
) -> list[Problem]:
    parts = [file for file in stored if file.startswith(inventory.TABLES)]
    groups, strays = _group_parts(parts, shards, unplanned)
    check = partial(check_parts, workspace, {face.subject: face.split for face in faces})
    if len(parts) <= FEW_FILES:
        found = list(map(check, groups))
    else:
        on_cpus = replace(resources, gpus_per_worker=0)
        found = run_shards(workspace, lambda: lambda group, _: check(group), groups, on_cpus, "Verifying", "file")
    problems = sorted(itertools.chain.from_iterable(found), key=lambda problem: problem.text)
    for file in strays:
        problems.append(Problem(f"{workspace.root / file} belongs to no plan or table", file, is_stray=True))
    return problems


def _group_parts(
    parts: Sequence[str], shards: Sequence[Shard], unplanned: Sequence[str]
) -> tuple[list[Parts], list[str]]:
    """The groups of parts that are checked together, and the files that should not be in a table's folder."""
    by_shard: dict[str, list[str]] = {shard.name: [] for shard in shards}
    others: list[str] = []
    strays: list[str] = []
    for file in parts:
        table, name = file.removesuffix(".parquet").split("/", 1)
        is_part = "/" not in name and file.endswith(".parquet")
        shard = measured_shard(table, name) if table in BY_SHARD else None
        if is_part and shard in by_shard:
            by_shard[shard].append(file)
        elif name.startswith("_"):  # Parquet readers pass over these.
            continue
        elif is_part and (shard is None or stem_of(shard) in unplanned):
            others.append(file)
        else:
            strays.append(file)
    return [*(Parts(by_shard[shard.name], shard) for shard in shards), *map(Parts, chunks(others, 32))], strays


def _check_segments(workspace: Workspace) -> Iterator[Problem]:
    """A part of `pairs/` can match its checksum and still lie under another part's name."""
    for part in workspace.parts("pairs"):
        try:
            read_segment(part)
        except Damaged as error:
            yield Problem(damage(error), f"pairs/{part.name}", is_stray=True)


def _check_plans(workspace: Workspace, plans: Sequence[Plan], sets: Mapping[str, PairSet]) -> Iterator[Problem]:
    """Each plan is for pairs that are there, and each run has been planned for the whole of its pair sets."""
    in_order = sorted(plans, key=lambda plan: (plan.run, plan.pair_set))
    for (run_name, set_name), grouped in itertools.groupby(in_order, lambda plan: (plan.run, plan.pair_set)):
        run_plans = list(grouped)
        if not all(plan.has_its_pairs(sets) for plan in run_plans):
            yield Problem(f'{run_name} morphed pairs that "{set_name}" no longer has; run its pairs command again')
            continue
        for run in _readable(partial(Run.load, workspace), [run_name]):
            if count := sum(segment.count for segment in lacking_segments(run, run_plans, sets[set_name].segments)):
                yield Problem(f'{run_name} lacks {count:,} pairs of "{set_name}"', unmade=(run_name, set_name))
