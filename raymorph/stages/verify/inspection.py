"""Reading a whole workspace to find every problem in it. Throughout, a `file` is a path within the workspace."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

from raymorph.errors import Damaged
from raymorph.faces.labels import Face
from raymorph.settings import Resources
from raymorph.stages.cluster.attempts import Attempt
from raymorph.stages.cluster.shards import chunks, run_shards
from raymorph.stages.verify.readable import readable_faces, readable_plans, readable_rosters
from raymorph.storage.paths import StoragePath, map_in_threads
from raymorph.workspace import inventory
from raymorph.workspace.file_checks import check_contents, check_presence
from raymorph.workspace.morphs import SHARD_TABLES, shard_of_part
from raymorph.workspace.pair_sets import PairSet, Segment, group_segments, read_segment
from raymorph.workspace.problems import Problem, RunOnPairSet, without_advice
from raymorph.workspace.runs import Plan, Run, Shard, lacking_segments, stem_of, unplanned_stems
from raymorph.workspace.table_checks import PartGroup, check_faces, check_pairs, check_parts, check_splits
from raymorph.workspace.workspace import INVENTORY_FILE, Workspace

MAX_PARTS_WITHOUT_RAY = 200  # So few are read sooner than Ray's actors would start.
PARTS_PER_GROUP = 32  # for the parts that belong to no shard


@dataclass(frozen=True)
class Inspection:
    """What is wrong in a workspace, and how much was looked at."""

    problems: list[Problem]
    files: frozenset[str]
    """The files that were there."""
    planned_pair_count: int
    face_count: int


def inspect(workspace: Workspace, resources: Resources) -> Inspection:
    """Runs every check on a workspace, and changes nothing."""
    problems: list[Problem] = []
    try:
        entries = inventory.read_inventory(workspace)
    except Damaged as error:
        entries = {}
        problems.append(Problem(without_advice(error), INVENTORY_FILE))
    stored = inventory.stored_files(workspace, *inventory.EVERYTHING)
    faces = readable_faces(workspace)
    rosters = readable_rosters(workspace)
    pair_sets, segment_problems = _read_pair_sets(workspace)
    plans = readable_plans(workspace)
    shard_names = workspace.part_names("morphs")

    # A shard is compared with its plan only while the plan's pairs are there. Otherwise sound morphs would look wrong.
    usable_plans = [plan for plan in plans if plan.has_its_pairs(pair_sets)]
    shards = [shard for plan in usable_plans for shard in plan.shards()]
    part_groups, strays = _group_parts(stored, shards, unplanned_stems(shard_names, usable_plans))

    # The order matters: of several problems with one file, the first is kept.
    problems += _check_part_groups(workspace, part_groups, faces, resources)
    for file in strays:
        problems.append(Problem(f"{workspace.root / file} belongs to no plan or table", file, is_stray=True))
    problems += check_contents(workspace, stored, entries)
    problems += check_presence(workspace, stored, entries, faces)
    problems += segment_problems
    problems += check_splits(faces, rosters)
    problems += check_faces(faces, rosters)
    face_splits = {face.face_id: face.split for face in faces}
    for pair_set in pair_sets.values():
        problems += check_pairs(workspace, pair_set, face_splits)
    problems += _check_plans(workspace, plans, pair_sets)
    for stem in unplanned_stems(shard_names, plans):
        problems.append(Problem(f"the plan of morphs/{stem}* is missing", stem_without_plan=stem))

    return Inspection(
        problems=_first_for_each_file(problems),
        files=frozenset(stored),
        planned_pair_count=sum(len(shard) for shard in shards),
        face_count=len(faces),
    )


def _read_pair_sets(workspace: Workspace) -> tuple[dict[str, PairSet], list[Problem]]:
    """The pair sets by name, and a problem for each part of `pairs/` that is no segment of one.

    A part can match its checksum and still be wrong, as when it lies under another part's name.
    """

    def read(part: StoragePath) -> Segment | Problem:
        try:
            return read_segment(part)
        except Damaged as error:
            return Problem(without_advice(error), f"pairs/{part.name}", is_stray=True)

    results = list(map_in_threads(read, workspace.parts("pairs")))
    segments = [result for result in results if isinstance(result, Segment)]
    problems = [result for result in results if isinstance(result, Problem)]
    return group_segments(segments), problems


def _group_parts(
    stored: Sequence[str], shards: Sequence[Shard], stems_without_plan: Sequence[str]
) -> tuple[list[PartGroup], list[str]]:
    """The tables' parts in the groups that are checked together, and the files that belong in no table's folder."""
    parts_by_shard: dict[str, list[str]] = {shard.name: [] for shard in shards}
    other_parts: list[str] = []
    strays: list[str] = []
    for file in stored:
        if not file.startswith(inventory.TABLES):
            continue
        table, name = file.removesuffix(".parquet").split("/", 1)
        is_part = "/" not in name and file.endswith(".parquet")
        shard_name = shard_of_part(table, name) if table in SHARD_TABLES else None
        if is_part and shard_name in parts_by_shard:
            parts_by_shard[shard_name].append(file)
        elif name.startswith("_"):  # Parquet readers pass over these.
            continue
        elif is_part and (shard_name is None or stem_of(shard_name) in stems_without_plan):
            other_parts.append(file)
        else:
            strays.append(file)
    groups = [PartGroup(parts_by_shard[shard.name], shard) for shard in shards]
    groups += [PartGroup(files) for files in chunks(other_parts, PARTS_PER_GROUP)]
    return groups, strays


def _check_part_groups(
    workspace: Workspace, groups: Sequence[PartGroup], faces: Sequence[Face], resources: Resources
) -> list[Problem]:
    """Reads every part of every table, on Ray if there are many, and returns their problems in a fixed order."""
    subject_splits = {face.subject: face.split for face in faces}
    check_group = partial(check_parts, workspace, subject_splits)

    def make_worker() -> Callable[[PartGroup, Attempt], list[Problem]]:
        return lambda group, _: check_group(group)  # It needs no set-up, and blames no failure on single parts.

    if sum(len(group) for group in groups) <= MAX_PARTS_WITHOUT_RAY:
        problems_by_group = [check_group(group) for group in groups]
    else:
        on_cpus = replace(resources, gpus_per_worker=0)
        problems_by_group = run_shards(workspace, make_worker, groups, on_cpus, "Verifying", "file")
    return sorted(itertools.chain.from_iterable(problems_by_group), key=attrgetter("text"))


def _check_plans(workspace: Workspace, plans: Sequence[Plan], pair_sets: Mapping[str, PairSet]) -> Iterator[Problem]:
    """Yields a problem for each run whose pairs are lost, or that has not been planned for all of a pair set."""
    run_and_pair_set = attrgetter("run", "pair_set")
    for (run_name, set_name), group in itertools.groupby(sorted(plans, key=run_and_pair_set), run_and_pair_set):
        run_plans = list(group)
        if not all(plan.has_its_pairs(pair_sets) for plan in run_plans):
            yield Problem(f'{run_name} morphed pairs that "{set_name}" no longer has; run its pairs command again')
            continue
        try:
            run = Run.load(workspace, run_name)
        except Damaged:
            continue  # Another check names the damaged record.
        unplanned_segments = lacking_segments(run, run_plans, pair_sets[set_name].segments)
        pair_count = sum(segment.count for segment in unplanned_segments)
        if pair_count:
            text = f'{run_name} lacks {pair_count:,} pairs of "{set_name}"'
            yield Problem(text, to_generate=RunOnPairSet(run_name, set_name))


def _first_for_each_file(problems: Sequence[Problem]) -> list[Problem]:
    """The problems without repeats. Several checks can notice one file, and the first to do so says the most."""
    first_problems: dict[str, Problem] = {}
    for problem in problems:
        first_problems.setdefault(problem.file or problem.text, problem)
    return list(first_problems.values())
