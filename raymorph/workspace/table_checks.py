"""What can be wrong in the rows of a workspace's tables. These checks only read."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raymorph.errors import Damaged, UserError
from raymorph.faces.labels import Face
from raymorph.faces.names import normal_name
from raymorph.storage.hashing import digest
from raymorph.workspace.morphs import recorded_failures
from raymorph.workspace.pair_sets import PairSet
from raymorph.workspace.pair_spool import pair_spool
from raymorph.workspace.problems import Problem, RunOnPairSet, without_advice
from raymorph.workspace.roster import Roster
from raymorph.workspace.runs import Shard
from raymorph.workspace.tables import SCHEMAS, read_checked
from raymorph.workspace.workspace import Workspace

_MORPH_LABELS = ["morph_id", "face_a", "face_b", "subject_a", "subject_b", "split"]


@dataclass(frozen=True)
class PartGroup:
    """Parts of tables that are checked together."""

    files: Sequence[str]
    """Their paths in the workspace."""
    shard: Shard | None = None
    """The shard that they belong to, if any. They are then all the parts that it has."""

    def __len__(self) -> int:
        return len(self.files)


def check_parts(workspace: Workspace, subject_splits: Mapping[str, str], group: PartGroup) -> list[Problem]:
    """The problems in a group of parts: each must be as it was written, and a shard's must agree with its plan.

    `subject_splits` is each subject's split, as `faces/` has it.
    """
    shard = group.shard
    problems = []
    shard_tables = {}
    for file in group.files:
        table_name, part_name = file.removesuffix(".parquet").split("/", 1)
        path = workspace.root / file
        try:
            table = read_checked(path, SCHEMAS[table_name], needs_checksum=workspace.first_format > 1)
        except Damaged as error:
            to_generate = _run_of(shard) if shard and table_name in ("morphs", "failures") else None
            problems.append(Problem(without_advice(error), file, to_generate=to_generate))
            continue
        if table_name == "faces" and digest(table["face_id"].to_pylist()) != part_name:
            text = f"{path} is a copy of another part, or has other faces than it had"
            problems.append(Problem(text, file, is_stray=True))
        elif shard:
            shard_tables[file] = table.select([column for column in table.column_names if column != "image"])
    if shard and not any(problem.to_generate for problem in problems):
        problems += _check_shard(workspace, shard, shard_tables, subject_splits)
    return problems


def _check_shard(
    workspace: Workspace, shard: Shard, tables: Mapping[str, pa.Table], subject_splits: Mapping[str, str]
) -> Iterator[Problem]:
    """Yields the problems of one shard, given the table in each of its readable files."""
    morphs_file = _shard_file("morphs", shard)
    failures_file = _shard_file("failures", shard)
    for file in (morphs_file, failures_file):
        if file not in tables:
            text = f'{workspace.root / file} is missing ({len(shard):,} pairs of "{shard.pair_set}")'
            yield Problem(text, file, to_generate=_run_of(shard))
            return
    try:
        planned = shard.planned(workspace)
    except Damaged:
        return  # Another check names the damaged pairs.

    morphs = tables[morphs_file].select(_MORPH_LABELS).to_pylist()
    failed_ids = tables[failures_file]["morph_id"].to_pylist()
    if problem := _difference_from_plan(workspace, shard, planned, morphs, failed_ids):
        yield problem
        return
    if moved := _subjects_in_another_split(morphs, subject_splits):
        yield Problem(f'the subject "{min(moved)}" is in one split in faces/ and in another in {morphs_file}')
    morph_ids = [morph["morph_id"] for morph in morphs]
    for file, table in tables.items():
        is_measurement = file not in (morphs_file, failures_file)
        if is_measurement and table["morph_id"].to_pylist() != morph_ids:
            yield Problem(f"{workspace.root / file} is about other morphs than its shard has", file)


def _difference_from_plan(
    workspace: Workspace,
    shard: Shard,
    planned: Mapping[str, tuple[str, str]],
    morphs: Sequence[Mapping[str, Any]],
    failed_ids: Sequence[str],
) -> Problem | None:
    """The first way, if any, in which the shard's morphs and failures are not its planned pairs, each exactly once."""
    morph_ids = [morph["morph_id"] for morph in morphs]
    counts = Counter([*morph_ids, *failed_ids])
    of_other_faces = [
        morph["morph_id"] for morph in morphs if planned.get(morph["morph_id"]) != (morph["face_a"], morph["face_b"])
    ]
    ids_by_fault = {
        "missing": [morph_id for morph_id in planned if morph_id not in counts],
        "there twice": [morph_id for morph_id, count in counts.items() if count > 1],
        "not planned": [morph_id for morph_id in counts if morph_id not in planned],
        "of other faces": of_other_faces,
    }
    for fault, ids in ids_by_fault.items():
        if not ids:
            continue
        # If the morphs and the failures in their own footer add up to the plan, only `failures/` is to blame.
        accounted_for = [*morph_ids, *recorded_failures(workspace, shard)]
        are_morphs_sound = sorted(accounted_for) == sorted(planned) and not of_other_faces
        blamed_file = _shard_file("failures" if are_morphs_sound else "morphs", shard)
        text = f"the shard {shard.name} has morphs that are {fault}: {ids[0]} and {len(ids) - 1} more"
        return Problem(text, blamed_file, to_generate=_run_of(shard))
    return None


def _subjects_in_another_split(morphs: Sequence[Mapping[str, Any]], subject_splits: Mapping[str, str]) -> set[str]:
    subjects = set()
    for morph in morphs:
        for subject in (morph["subject_a"], morph["subject_b"]):
            if subject in subject_splits and subject_splits[subject] != morph["split"]:
                subjects.add(subject)
    return subjects


def _shard_file(table: str, shard: Shard) -> str:
    return f"{table}/{shard.name}.parquet"


def _run_of(shard: Shard) -> RunOnPairSet:
    return RunOnPairSet(shard.run, shard.pair_set)


def check_splits(faces: Sequence[Face], rosters: Mapping[str, Roster]) -> Iterator[Problem]:
    """Yields a problem for each subject that is in two splits, however its name is spelt."""
    splits_by_subject = defaultdict(set)
    for face in faces:
        splits_by_subject[normal_name(face.subject)].add(face.split)
    for roster in rosters.values():
        for subject, split in roster.splits.items():
            splits_by_subject[normal_name(subject)].add(split)
    for subject, splits in splits_by_subject.items():
        if len(splits) > 1:
            yield Problem(f'the subject "{subject}" is in two splits ({" and ".join(sorted(splits))})')


def check_faces(faces: Sequence[Face], rosters: Mapping[str, Roster]) -> Iterator[Problem]:
    """Yields a problem if faces are there twice, and one for each collection that has lost faces."""
    counts = Counter(face.face_id for face in faces)
    repeated = [face_id for face_id, count in counts.items() if count > 1]
    if repeated:
        yield Problem(f"faces/ has faces twice: {repeated[0]} and {len(repeated) - 1} more")
    for collection, roster in rosters.items():
        lost = roster.subjects.keys() - counts.keys()
        if lost:
            yield Problem(f'"{collection}" has lost {len(lost):,} faces; run your raymorph prepare command again')


def check_pairs(workspace: Workspace, pair_set: PairSet, face_splits: Mapping[str, str]) -> Iterator[Problem]:
    """Yields a problem for a gap in the set, and for pairs that repeat, lack a face or cross two splits.

    `face_splits` is the split of each stored face, by its id.
    """
    if pair_set.has_gap:
        yield Problem(f'the pair set "{pair_set.name}" has lost a part; run its raymorph pairs command again')
    counts_by_fault: Counter[str] = Counter()
    with pair_spool() as seen:
        for segment in pair_set.segments:
            try:
                rows = list(segment.rows(workspace))
            except UserError:
                continue  # Another check names the damaged file.
            counts_by_fault["that are there twice"] += len(rows) - seen.add(rows)
            for face_a, face_b, _ in rows:
                if face_a not in face_splits or face_b not in face_splits:
                    counts_by_fault["of faces that are missing; prepare their photos again"] += 1
                elif face_splits[face_a] != face_splits[face_b]:
                    counts_by_fault["that cross two splits"] += 1
    for fault, count in counts_by_fault.items():
        if count:
            yield Problem(f'the pair set "{pair_set.name}" has {count:,} pairs {fault}')
