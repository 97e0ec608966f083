"""verify --accept-losses: no longer expecting what is missing, and setting aside what cannot be whole without it.

Throughout, a `file` is a path within the workspace.
"""

from collections.abc import Collection, Mapping, Sequence

from raymorph.faces.labels import Face
from raymorph.stages.progress import counted, note
from raymorph.stages.verify.readable import readable_pair_sets, readable_plans, readable_rosters
from raymorph.stages.verify.repair import set_aside
from raymorph.workspace import inventory
from raymorph.workspace.morphs import SHARD_TABLES, shard_of_part
from raymorph.workspace.pair_sets import PairSet, segment_stem
from raymorph.workspace.problems import RunOnPairSet
from raymorph.workspace.roster import give_up_lost_faces, rebuild_rosters
from raymorph.workspace.runs import Plan, plan_file, shard_stem
from raymorph.workspace.workspace import Workspace


def accept_losses(workspace: Workspace) -> None:
    """Gives up the missing files and faces. A record that something else still needs is left for a repair."""
    with workspace.exclusive("preparing photos"):  # prepare writes the rosters too.
        faces = workspace.stored_faces()
        if inventory.missing_files(workspace, "splits/"):
            rebuild_rosters(workspace, faces)
        lost_face_count = give_up_lost_faces(workspace, readable_rosters(workspace), faces)

    entries = inventory.read_inventory(workspace)
    stored = inventory.stored_files(workspace, *inventory.EVERYTHING)
    missing = entries.keys() - set(stored)
    incomplete = _incomplete_files(workspace, stored, missing, faces)
    restorable = [file for file in missing if entries[file].copy is not None]
    given_up = missing - _still_needed(workspace, restorable, set(stored) - set(incomplete), faces)

    inventory.remove_entries(workspace, [*given_up, *incomplete])
    set_aside(workspace.root, incomplete)
    note(f"No longer expecting {counted(len(given_up), 'file')} and {counted(lost_face_count, 'face')}.")


def _still_needed(
    workspace: Workspace, records: Sequence[str], kept_files: Collection[str], faces: Sequence[Face]
) -> set[str]:
    """Those of the records that belong to a run, model or sweep that still has files, or a collection with faces."""
    folders_in_use = {_folder_of(file) for file in kept_files if _is_in_subfolder(file)}
    collections = {face.collection for face in faces}
    collection_records = {f"collections/{workspace.collection_file(name).name}" for name in collections}
    return {file for file in records if file in collection_records or _folder_of(file) in folders_in_use}


def _incomplete_files(
    workspace: Workspace, stored: Sequence[str], missing: Collection[str], faces: Sequence[Face]
) -> list[str]:
    """The files of each pair set that has lost faces or pairs, and of each run that has lost morphs or pairs."""
    incomplete = []
    face_ids = {face.face_id for face in faces}
    whole_sets = {}
    for name, pair_set in readable_pair_sets(workspace).items():
        if _is_whole(workspace, pair_set, face_ids):
            whole_sets[name] = pair_set
        else:
            note(f'The pair set "{name}" has lost faces or pairs, and is set aside.')
            incomplete += [f"pairs/{segment_stem(name, segment.number)}.parquet" for segment in pair_set.segments]

    plans = readable_plans(workspace)
    broken_runs = {
        RunOnPairSet(plan.run, plan.pair_set) for plan in plans if not _can_be_whole(plan, whole_sets, missing)
    }
    for run, set_name in sorted(broken_runs):
        note(f'{run} has lost morphs or pairs of "{set_name}", so its other morphs of that set are set aside.')
    for plan in plans:
        if RunOnPairSet(plan.run, plan.pair_set) in broken_runs:
            incomplete.append(plan_file(plan.run, plan.pair_set, plan.segment))
    return incomplete + _orphaned_parts(stored, broken_runs)


def _orphaned_parts(stored: Sequence[str], broken_runs: Collection[RunOnPairSet]) -> list[str]:
    """The parts of the shards of these runs, and of any run whose folder was deleted."""
    # The stem of a pair set's first segment is also how those of its later segments begin.
    broken_prefixes = tuple(shard_stem(run, pair_set, 0) for run, pair_set in broken_runs)
    stored_runs = {file.split("/")[1] for file in stored if file.startswith("runs/") and _is_in_subfolder(file)}
    stored_run_prefixes = tuple(f"{run}-" for run in stored_runs)
    orphans = []
    for file in stored:
        table, _, name = file.partition("/")
        if table in SHARD_TABLES and name.endswith(".parquet"):
            shard_name = shard_of_part(table, name)
            if shard_name.startswith(broken_prefixes) or not shard_name.startswith(stored_run_prefixes):
                orphans.append(file)
    return orphans


def _is_whole(workspace: Workspace, pair_set: PairSet, face_ids: Collection[str]) -> bool:
    """Whether the set has all its segments, and both faces of every pair."""
    if pair_set.has_gap:
        return False
    return all(face_a in face_ids and face_b in face_ids for face_a, face_b, _ in pair_set.rows(workspace))


def _can_be_whole(plan: Plan, whole_sets: Mapping[str, PairSet], missing: Collection[str]) -> bool:
    """Whether the plan still has its pairs and has lost no morphs. It may be unfinished."""
    has_lost_morphs = any(f"morphs/{shard.name}.parquet" in missing for shard in plan.shards())
    return plan.has_its_pairs(whole_sets) and not has_lost_morphs


def _folder_of(file: str) -> str:
    return file.rpartition("/")[0]


def _is_in_subfolder(file: str) -> bool:
    """Whether the file lies in the folder of one run, model or the like, as `runs/NAME/run.json` does."""
    return file.count("/") > 1
