"""verify --accept-losses: no longer expecting what is missing, and setting aside what cannot be whole without it."""

from collections.abc import Collection, Mapping, Sequence

from raymorph.faces.labels import Face
from raymorph.stages.progress import counted, note
from raymorph.stages.verify.inspection import readable_pair_sets, readable_plans, readable_rosters
from raymorph.stages.verify.repair import set_aside
from raymorph.workspace import inventory
from raymorph.workspace.morphs import BY_SHARD, measured_shard
from raymorph.workspace.pair_sets import PairSet, segment_stem
from raymorph.workspace.roster import give_up_lost_faces, rebuild_rosters
from raymorph.workspace.runs import Plan, plan_file, shard_stem
from raymorph.workspace.workspace import Workspace


def accept_losses(workspace: Workspace) -> None:
    """Gives up the missing files and faces. A record that something else still needs is left for a repair."""
    with workspace.exclusive("preparing photos"):
        faces = workspace.stored_faces()
        if inventory.missing_files(workspace, "splits/"):
            rebuild_rosters(workspace, faces)
        lost_faces = give_up_lost_faces(workspace, readable_rosters(workspace), faces)
    entries = inventory.read_inventory(workspace)
    stored = inventory.stored_files(workspace, *inventory.EVERYTHING)
    missing = entries.keys() - set(stored)
    incomplete = _incomplete_files(workspace, stored, missing, faces)
    kept = set(stored) - set(incomplete)
    in_use = {file.rpartition("/")[0] for file in kept if file.count("/") > 1}
    in_use |= {f"collections/{workspace.collection_file(name).name}" for name in {face.collection for face in faces}}
    given_up = [
        file for file in missing if entries[file].copy is None or in_use.isdisjoint([file, file.rpartition("/")[0]])
    ]
    inventory.strike_off(workspace, [*given_up, *incomplete])
    set_aside(workspace.root, incomplete)
    note(f"No longer expecting {counted(len(given_up), 'file')} and {counted(lost_faces, 'face')}.")


def _incomplete_files(
    workspace: Workspace, stored: Sequence[str], missing: Collection[str], faces: Sequence[Face]
) -> list[str]:
    """The files of each pair set that has lost faces or pairs, and of each run that has lost morphs or pairs."""
    face_ids = {face.face_id for face in faces}
    sets = readable_pair_sets(workspace)
    whole = {name: pair_set for name, pair_set in sets.items() if _is_whole(workspace, pair_set, face_ids)}
    files = []
    for name in sorted(sets.keys() - whole.keys()):
        note(f'The pair set "{name}" has lost faces or pairs, and is set aside.')
        files += [f"pairs/{segment_stem(name, segment.number)}.parquet" for segment in sets[name].segments]

    plans = readable_plans(workspace)
    broken = {(plan.run, plan.pair_set) for plan in plans if not _can_be_whole(plan, whole, missing)}
    for run, pair_set in sorted(broken):
        note(f'{run} has lost morphs or pairs of "{pair_set}", so its other morphs of that set are set aside.')
    files += [plan_file(one.run, one.pair_set, one.segment) for one in plans if (one.run, one.pair_set) in broken]

    broken_stems = tuple(shard_stem(run, pair_set, 0) for run, pair_set in broken)
    run_stems = tuple({f"{file.split('/')[1]}-" for file in stored if file.startswith("runs/") and file.count("/") > 1})
    for file in stored:
        table, _, name = file.partition("/")
        if table in BY_SHARD and name.endswith(".parquet"):
            shard = measured_shard(table, name)
            if shard.startswith(broken_stems) or not shard.startswith(run_stems):  # Its run's folder was deleted.
                files.append(file)
    return files


def _is_whole(workspace: Workspace, pair_set: PairSet, face_ids: Collection[str]) -> bool:
    return not pair_set.has_gap and all(a in face_ids and b in face_ids for a, b, _ in pair_set.rows(workspace))


def _can_be_whole(plan: Plan, sets: Mapping[str, PairSet], missing: Collection[str]) -> bool:
    has_lost_morphs = any(f"morphs/{shard.name}.parquet" in missing for shard in plan.shards())
    return plan.has_its_pairs(sets) and not has_lost_morphs
