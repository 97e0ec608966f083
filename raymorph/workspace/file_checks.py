"""What can be wrong with a workspace's files, apart from the rows of its tables. These checks only read."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from raymorph.errors import Damaged
from raymorph.faces.labels import Face
from raymorph.families.snapshot import checkpoint_kinds, snapshot_kinds
from raymorph.storage.contents import FileContents
from raymorph.storage.hashing import file_sha256
from raymorph.storage.paths import map_in_threads
from raymorph.storage.tensor_files import unpack
from raymorph.workspace.inventory import TABLES, InventoryEntry
from raymorph.workspace.models import CHECKPOINT_FILE, MODEL_FILE, TRAINING_FILE
from raymorph.workspace.problems import Problem, without_advice
from raymorph.workspace.records import fields_of, read_record
from raymorph.workspace.workspace import Workspace

TENSOR_FILES = {MODEL_FILE: snapshot_kinds(), CHECKPOINT_FILE: checkpoint_kinds()}


def check_presence(
    workspace: Workspace, stored: Sequence[str], entries: Mapping[str, InventoryEntry], faces: Sequence[Face]
) -> Iterator[Problem]:
    """Names each absent file that the inventory lists, or that another file cannot be without."""
    expected = set(entries)
    for collection in {face.collection for face in faces}:
        expected.add(f"collections/{workspace.collection_file(collection).name}")
    for file in stored:
        folder, _, name = file.rpartition("/")
        if name == CHECKPOINT_FILE and file.startswith("models/"):
            expected.add(f"{folder}/{TRAINING_FILE}")
        if name.startswith("plan-") and file.startswith("runs/"):
            expected.add(f"{folder}/run.json")
    for file in sorted(expected - set(stored)):
        yield Problem(f"{workspace.root / file} is missing", file)


def check_contents(
    workspace: Workspace, stored: Sequence[str], entries: Mapping[str, InventoryEntry]
) -> Iterator[Problem]:
    """Names each file outside the tables that is not as it was written."""
    files_outside_tables = [file for file in stored if not file.startswith(TABLES)]
    problems = map_in_threads(partial(_check_file, workspace, entries), files_outside_tables)
    return (problem for problem in problems if problem)


def _check_file(workspace: Workspace, entries: Mapping[str, InventoryEntry], file: str) -> Problem | None:
    path = workspace.root / file
    try:
        if fields_of(file):
            read_record(path)
        if path.name in TENSOR_FILES:
            unpack(TENSOR_FILES[path.name], FileContents.read(path), "restore it")
    except Damaged as error:
        return Problem(without_advice(error), file)
    if file in entries and file_sha256(path) != entries[file].sha256:
        return Problem(f"{path} is damaged (its checksum differs)", file)
    return None
