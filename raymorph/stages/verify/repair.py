"""verify --repair: restoring what can be restored, and saying how the rest comes back."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from raymorph.errors import Damaged, UserError
from raymorph.generators.snapshot import load_snapshot
from raymorph.settings import Resources
from raymorph.stages.generate import generate
from raymorph.stages.generate.setup import set_up_again
from raymorph.stages.progress import counted, note
from raymorph.stages.verify.inspection import readable_faces, readable_pair_sets
from raymorph.storage import files
from raymorph.storage.contents import FileContents
from raymorph.storage.paths import StoragePath
from raymorph.workspace import inventory
from raymorph.workspace.lost_plans import recover_plan
from raymorph.workspace.models import CHECKPOINT_FILE, MODEL_FILE, TRAINING_FILE
from raymorph.workspace.problems import GONE, Problem, Remedy, remedy_for
from raymorph.workspace.roster import rebuild_rosters
from raymorph.workspace.runs import IMPORTED, Run
from raymorph.workspace.tables import INVENTORY, read_checked
from raymorph.workspace.workspace import INVENTORY_FILE, MARKER, Workspace

REMADE = ("morphs/", "failures/", "splits/")
"""The tables whose lost parts a repair makes again."""


class Repair:
    """Mends a workspace's problems. It deletes nothing, as an unsound file may hold the only copy of sound rows."""

    def __init__(self, workspace: Workspace, resources: Resources) -> None:
        self.workspace = workspace
        self.resources = resources
        self.gone: list[str] = []
        """The files that nothing can bring back."""
        self.advice: list[str] = []
        """What the user must do to get the others back."""

    def mend(self, problems: Sequence[Problem], stored: Collection[str]) -> None:
        """`stored` has the files that the inspection saw. One that has come since is a running stage's, and stays."""
        workspace = self.workspace
        set_aside(workspace.root, [problem.file for problem in problems if problem.file and problem.file in stored])
        lost = [problem.file for problem in problems if problem.file and not problem.is_stray]
        if INVENTORY_FILE in lost:
            lost.remove(INVENTORY_FILE)
            inventory.start_inventory(workspace)
            note("Made a new inventory of the files that are there. It cannot tell what was lost with the old one.")
        inventory.strike_off(workspace, [problem.file for problem in problems if problem.file and problem.is_stray])
        if any(file.startswith("splits/") for file in lost):
            rebuild_rosters(workspace, readable_faces(workspace))
        restored = self._restore_copies(lost)
        self._advise([file for file in lost if file not in restored and not file.startswith(REMADE)])
        self._recover_plans([problem.unplanned for problem in problems if problem.unplanned])
        for run, pair_set in sorted({problem.unmade for problem in problems if problem.unmade}):
            self._remake(run, pair_set)
        inventory.add_new_files(workspace)

    def _restore_copies(self, lost: Sequence[str]) -> list[str]:
        entries = inventory.read_inventory(self.workspace)
        restored = []
        for file in lost:
            copy = entries[file].copy if file in entries else _record_in_model(self.workspace.root / file)
            if copy is not None:
                files.replace(self.workspace.root / file, copy)
                restored.append(file)
        if restored:
            note(f"Restored {_listed(restored)}.")
        return restored

    def _advise(self, lost: Sequence[str]) -> None:
        by_remedy = defaultdict(list)
        for file in lost:
            if "/plan-" not in file:  # A plan is worked out from its shards.
                by_remedy[self._remedy(file)].append(file)
        for remedy, its_files in by_remedy.items():
            note(f"{remedy.advice}: {_listed(its_files)}.")
            if remedy.kind == "gone":
                self.gone += its_files
            else:
                self.advice.append(remedy.advice)
            if remedy.kind != "needed":
                inventory.strike_off(self.workspace, its_files)

    def _remedy(self, file: str) -> Remedy:
        """A model comes back from its checkpoint. Without that, training anew would give another model."""
        path = self.workspace.root / file
        if path.name == MODEL_FILE and not (path.parent / CHECKPOINT_FILE).is_file():
            return GONE
        return remedy_for(file)

    def _recover_plans(self, stems: Sequence[str]) -> None:
        sets = readable_pair_sets(self.workspace).values() if stems else ()
        segments = [segment for pair_set in sets for segment in pair_set.segments]
        for stem in stems:
            if plan := recover_plan(self.workspace, stem, segments):
                plan.settle(self.workspace)

    def _remake(self, run_name: str, pair_set: str) -> None:
        """What stands in the way, such as lost faces, is a problem of its own, and must not end the repair."""
        try:
            run = Run.load(self.workspace, run_name)
            if run.model == IMPORTED:
                note(f"Run your raymorph import command for {run.method} again.")
                return
            settings, _ = set_up_again(Workspace.open(self.workspace.root), run, self.resources)
            note(generate(self.workspace.root, replace(settings, pairs=pair_set)).summary)
        except UserError as error:
            note(f"The morphs of {run_name} cannot be made yet: {error}")
            note(f"To give that run up, delete runs/{run_name} and run verify --accept-losses.")


def _record_in_model(path: StoragePath) -> bytes | None:
    """For a `training.json`, the copy that its model's file holds."""
    model = path.parent / MODEL_FILE
    if path.name != TRAINING_FILE or not model.is_file():
        return None
    return files.json_bytes(load_snapshot(FileContents.read(model)).training)


def restore_marker(root: StoragePath) -> None:
    """Restores `workspace.json` from the inventory. Nothing else can be read without it."""
    rows = read_checked(root / INVENTORY_FILE, INVENTORY, True).to_pylist() if (root / INVENTORY_FILE).is_file() else []
    copies = [row["copy"] for row in rows if row["path"] == MARKER]
    if not copies:
        raise Damaged(
            f"{root / MARKER} is lost, and a workspace without an inventory has no copy of it; "
            'write {"format": 1, "preset": "demo"} there, with the name of its own preset'
        )
    set_aside(root, [MARKER])
    files.replace(root / MARKER, copies[0])
    note(f"Restored {MARKER} from the inventory.")


def set_aside(root: StoragePath, unsound: Sequence[str]) -> None:
    """Moves files, given by their paths in the workspace, to a new folder in `damaged/`."""
    folder = root / "damaged" / str(time.time_ns())
    present = [file for file in sorted(unsound) if (root / file).is_file()]
    for file in present:
        files.replace(folder / file, (root / file).read_bytes())
        (root / file).unlink()
    if present:
        note(f"Moved {counted(len(present), 'file')} to {folder}.")


def _listed(lost: Sequence[str]) -> str:
    more = f" and {len(lost) - 3:,} more" if len(lost) > 3 else ""
    return ", ".join(lost[:3]) + more
