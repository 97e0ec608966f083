"""verify --repair: restoring what can be restored, and saying how the rest comes back.

Throughout, a `file` is a path within the workspace.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from raymorph.errors import Damaged, UserError
from raymorph.families.snapshot import load_snapshot
from raymorph.settings import Resources
from raymorph.stages.generate import generate
from raymorph.stages.generate.naming import set_up_again
from raymorph.stages.progress import counted, note
from raymorph.stages.verify.readable import readable_faces, readable_pair_sets
from raymorph.storage import files
from raymorph.storage.contents import FileContents
from raymorph.storage.paths import StoragePath
from raymorph.workspace import inventory
from raymorph.workspace.lost_plans import recover_plan
from raymorph.workspace.models import CHECKPOINT_FILE, MODEL_FILE, TRAINING_FILE
from raymorph.workspace.problems import GONE, Problem, Remedy, remedy_for
from raymorph.workspace.roster import rebuild_rosters
from raymorph.workspace.runs import IMPORTED, Run
from raymorph.workspace.workspace import INVENTORY_FILE, MARKER, Workspace

REMADE_TABLES = ("morphs/", "failures/", "splits/")
"""The tables whose lost parts a repair makes again."""
MAX_FILES_NAMED = 3  # in one message


class Repair:
    """Mends a workspace's problems. It deletes nothing, as an unsound file may hold the only copy of sound rows."""

    def __init__(self, workspace: Workspace, resources: Resources) -> None:
        self.workspace = workspace
        self.resources = resources
        self.gone_count = 0
        """The number of lost files that nothing can bring back."""
        self.has_given_advice = False
        """Whether it has told the user how to get other lost files back."""

    def mend(self, problems: Sequence[Problem], inspected_files: Collection[str]) -> None:
        """Does what can be done about these problems. It takes a new inspection to tell which of them remain."""
        strays = [problem.file for problem in problems if problem.file and problem.is_stray]
        lost = [problem.file for problem in problems if problem.file and not problem.is_stray]
        # A file that has appeared since the inspection is a running stage's, and stays.
        set_aside(self.workspace.root, [file for file in strays + lost if file in inspected_files])

        if INVENTORY_FILE in lost:
            lost.remove(INVENTORY_FILE)
            inventory.start_inventory(self.workspace)
            note("Made a new inventory of the files that are there. It cannot tell what was lost with the old one.")
        inventory.remove_entries(self.workspace, strays)
        if any(file.startswith("splits/") for file in lost):
            rebuild_rosters(self.workspace, readable_faces(self.workspace))
        restored = self._restore_copies(lost)
        self._advise([file for file in lost if file not in restored and not _is_remade(file)])

        self._recover_plans([problem.stem_without_plan for problem in problems if problem.stem_without_plan])
        for run_name, pair_set in sorted({problem.to_generate for problem in problems if problem.to_generate}):
            self._generate_missing_morphs(run_name, pair_set)
        inventory.add_new_files(self.workspace)

    def _restore_copies(self, lost: Sequence[str]) -> list[str]:
        """Restores the files that the inventory or a model has a copy of, and returns them."""
        entries = inventory.read_inventory(self.workspace)
        restored = []
        for file in lost:
            path = self.workspace.root / file
            copy = entries[file].copy if file in entries else _copy_in_model(path)
            if copy is not None:
                files.replace(path, copy)
                restored.append(file)
        if restored:
            note(f"Restored {_name_a_few(restored)}.")
        return restored

    def _advise(self, lost: Sequence[str]) -> None:
        """Says how each lost file comes back, and stops expecting those that the workspace is sound without."""
        files_by_remedy = defaultdict(list)
        for file in lost:
            files_by_remedy[self._remedy_for(file)].append(file)
        for remedy, lost_files in files_by_remedy.items():
            note(f"{remedy.advice}: {_name_a_few(lost_files)}.")
            if remedy.kind == "gone":
                self.gone_count += len(lost_files)
            else:
                self.has_given_advice = True
            if remedy.kind != "needed":
                inventory.remove_entries(self.workspace, lost_files)

    def _remedy_for(self, file: str) -> Remedy:
        path = self.workspace.root / file
        # A model comes back from its checkpoint. Without that, training anew would give another model.
        if path.name == MODEL_FILE and not (path.parent / CHECKPOINT_FILE).is_file():
            return GONE
        return remedy_for(file)

    def _recover_plans(self, shard_stems: Sequence[str]) -> None:
        """Works out and stores the lost plans of these shards, where that is possible."""
        if not shard_stems:
            return
        pair_sets = readable_pair_sets(self.workspace).values()
        segments = [segment for pair_set in pair_sets for segment in pair_set.segments]
        for stem in shard_stems:
            if plan := recover_plan(self.workspace, stem, segments):
                plan.settle(self.workspace)

    def _generate_missing_morphs(self, run_name: str, pair_set: str) -> None:
        """Makes the morphs that a run lacks of a pair set, with the settings that the run was made with."""
        try:
            run = Run.load(self.workspace, run_name)
            if run.model == IMPORTED:
                note(f"Run your raymorph import command for {run.method} again.")
                return
            settings, _ = set_up_again(Workspace.open(self.workspace.root), run, self.resources)
            outcome = generate(self.workspace.root, replace(settings, pairs=pair_set))
            note(outcome.summary)
        except UserError as error:
            # What stands in the way, such as lost faces, is a problem of its own, and must not end the repair.
            note(f"The morphs of {run_name} cannot be made yet: {error}")
            note(f"To give that run up, delete runs/{run_name} and run verify --accept-losses.")


def restore_marker(root: StoragePath) -> None:
    """Restores `workspace.json` from the inventory. Nothing else can be read without it."""
    copy = inventory.copy_of_marker(root)
    if copy is None:
        raise Damaged(
            f"{root / MARKER} is lost, and a workspace without an inventory has no copy of it; "
            'write {"format": 1, "preset": "demo"} there, with the name of its own preset'
        )
    set_aside(root, [MARKER])
    files.replace(root / MARKER, copy)
    note(f"Restored {MARKER} from the inventory.")


def set_aside(root: StoragePath, unsound: Sequence[str]) -> None:
    """Moves those of the files that exist to a new folder in `damaged/`."""
    folder = root / "damaged" / str(time.time_ns())
    existing = [file for file in sorted(unsound) if (root / file).is_file()]
    for file in existing:
        files.replace(folder / file, (root / file).read_bytes())
        (root / file).unlink()
    if existing:
        note(f"Moved {counted(len(existing), 'file')} to {folder}.")


def _is_remade(file: str) -> bool:
    """Whether a repair makes the lost file again. A plan is worked out from its shards."""
    return file.startswith(REMADE_TABLES) or "/plan-" in file


def _copy_in_model(path: StoragePath) -> bytes | None:
    """The copy of a `training.json` that the model beside it holds. For any other file it is None."""
    model_path = path.parent / MODEL_FILE
    if path.name != TRAINING_FILE or not model_path.is_file():
        return None
    snapshot = load_snapshot(FileContents.read(model_path))
    return files.json_bytes(snapshot.training)


def _name_a_few(file_names: Sequence[str]) -> str:
    """The first few names, and the number of the rest."""
    text = ", ".join(file_names[:MAX_FILES_NAMED])
    if len(file_names) > MAX_FILES_NAMED:
        text += f" and {len(file_names) - MAX_FILES_NAMED:,} more"
    return text
