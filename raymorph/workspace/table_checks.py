"""What can be wrong in the rows of a workspace's tables. These checks only read."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from raymorph.errors import Damaged, UserError
from raymorph.faces.labels import Face
from raymorph.faces.names import normal_name
from raymorph.storage.hashing import digest
from raymorph.workspace.pair_sets import PairSet
from raymorph.workspace.pair_spool import pair_spool
from raymorph.workspace.problems import Problem, damage
from raymorph.workspace.roster import Roster
from raymorph.workspace.runs import Shard
from raymorph.workspace.tables import SCHEMAS, read_checked, read_footer
from raymorph.workspace.workspace import Workspace


@dataclass(frozen=True)
class Parts:
    """Files that are checked together, by their paths in the workspace. With a shard, they are all that it has."""

    files: Sequence[str]
    shard: Shard | None = None

    def __len__(self) -> int:
        return len(self.files)


def check_parts(workspace: Workspace, splits: Mapping[str, str], parts: Parts) -> list[Problem]:
    """`splits` is each subject's, as `faces/` has it."""
    problems, tables = [], {}
    for file in parts.files:
        table, name = file.removesuffix(".parquet").split("/", 1)
        try:
            rows = read_checked(workspace.root / file, SCHEMAS[table], needs_checksum=workspace.first_format > 1)
        except Damaged as error:
            shard = parts.shard if table in ("morphs", "failures") else None
            problems.append(Problem(damage(error), file, unmade=(shard.run, shard.pair_set) if shard else None))
            continue
        if table == "faces" and digest(rows["face_id"].to_pylist()) != name:
            text = f"{workspace.root / file} is a copy of another part, or has other faces than it had"
            problems.append(Problem(text, file, is_stray=True))
        else:
            tables[file] = rows.select([name for name in rows.column_names if name != "image" and parts.shard])
    if parts.shard and not any(problem.unmade for problem in problems):
        problems += _check_shard(workspace, parts.shard, tables, splits)
    return problems


def _check_shard(
    workspace: Workspace, shard: Shard, tables: Mapping[str, pa.Table], splits: Mapping[str, str]
) -> Iterator[Problem]:
    morphs, failures = (f"{table}/{shard.name}.parquet" for table in ("morphs", "failures"))
    unmade = shard.run, shard.pair_set
    if absent := [file for file in (morphs, failures) if file not in tables]:
        text = f'{workspace.root / absent[0]} is missing ({len(shard):,} pairs of "{shard.pair_set}")'
        yield Problem(text, absent[0], unmade=unmade)
        return
    try:
        planned = shard.planned(workspace)
    except Damaged:
        return  # The pairs are named on their own.
    made, failed = (tables[file]["morph_id"].to_pylist() for file in (morphs, failures))
    rows = tables[morphs].select(["morph_id", "face_a", "face_b", "subject_a", "subject_b", "split"]).to_pylist()
    counts = Counter(made + failed)
    faults = {
        "missing": [key for key in planned if key not in counts],
        "there twice": [key for key, count in counts.items() if count > 1],
        "not planned": [key for key in counts if key not in planned],
        "of other faces": [r["morph_id"] for r in rows if planned.get(r["morph_id"]) != (r["face_a"], r["face_b"])],
    }
    for fault, keys in faults.items():
        if keys:
            recorded = (read_footer(workspace.root / morphs)[1] or {}).get("failures", {})
            sound = sorted([*made, *recorded]) == sorted(planned) and not faults["of other faces"]
            text = f"the shard {shard.name} has morphs that are {fault}: {keys[0]} and {len(keys) - 1} more"
            yield Problem(text, failures if sound else morphs, unmade=unmade)
            return
    moved = {
        r[side] for r in rows for side in ("subject_a", "subject_b") if splits.get(r[side], r["split"]) != r["split"]
    }
    if moved:
        yield Problem(f'the subject "{min(moved)}" is in one split in faces/ and in another in {morphs}')
    for file in tables.keys() - {morphs, failures}:
        if tables[file]["morph_id"].to_pylist() != made:
            yield Problem(f"{workspace.root / file} is not of its shard's morphs", file)


def check_faces(faces: Sequence[Face], rosters: Mapping[str, Roster]) -> Iterator[Problem]:
    """Each face is there once, and each subject is in one split, however its name is spelt."""
    splits = defaultdict(set)
    for face in faces:
        splits[normal_name(face.subject)].add(face.split)
    for roster in rosters.values():
        for subject, split in roster.splits.items():
            splits[normal_name(subject)].add(split)
    for subject, its_splits in splits.items():
        if len(its_splits) > 1:
            yield Problem(f'the subject "{subject}" is in two splits ({" and ".join(sorted(its_splits))})')
    counts = Counter(face.face_id for face in faces)
    if twice := [face_id for face_id, count in counts.items() if count > 1]:
        yield Problem(f"faces/ has faces twice: {twice[0]} and {len(twice) - 1} more")
    for collection, roster in rosters.items():
        if lost := roster.subjects.keys() - counts.keys():
            yield Problem(f'"{collection}" has lost {len(lost):,} faces; run your raymorph prepare command again')


def check_pairs(workspace: Workspace, pair_set: PairSet, splits: Mapping[str, str]) -> Iterator[Problem]:
    """`splits` is each face's."""
    faults: Counter[str] = Counter()
    if pair_set.has_gap:
        yield Problem(f'the pair set "{pair_set.name}" has lost a part; run its raymorph pairs command again')
    with pair_spool() as spool:
        for segment in pair_set.segments:
            try:
                rows = list(segment.rows(workspace))
            except UserError:
                continue  # The file is named on its own.
            faults["that are there twice"] += len(rows) - spool.add(rows)
            for a, b, _ in rows:
                if a not in splits or b not in splits:
                    faults["of faces that are missing; prepare their photos again"] += 1
                elif splits[a] != splits[b]:
                    faults["that cross two splits"] += 1
    for fault, count in (+faults).items():
        yield Problem(f'the pair set "{pair_set.name}" has {count:,} pairs {fault}')
