"""The table `splits/`: each collection's subjects, the split that each is in, and the faces that each should have.

It is stored before the faces are, so a subject keeps its split whatever happens to its faces.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

from raymorph.errors import Damaged
from raymorph.faces.labels import Face
from raymorph.storage import files
from raymorph.storage.hashing import digest
from raymorph.storage.paths import list_files
from raymorph.workspace.records import read_record
from raymorph.workspace.tables import SPLITS, parquet_bytes, read_table
from raymorph.workspace.workspace import Workspace


@dataclass
class Roster:
    """One collection's subjects and faces: its part of `splits/`."""

    collection: str
    splits: dict[str, str] = field(default_factory=dict)
    """Each subject's split."""
    subjects: dict[str, str] = field(default_factory=dict)
    """Each face's subject, by face id."""

    def add(self, face_id: str, subject: str, split: str) -> None:
        """Adds a face. A subject that is known already keeps its split."""
        self.splits.setdefault(subject, split)
        self.subjects[face_id] = subject

    def store(self, workspace: Workspace) -> None:
        """Writes the collection's part of `splits/`, with one row for each subject."""
        face_ids = defaultdict(list)
        for face_id, subject in sorted(self.subjects.items()):
            face_ids[subject].append(face_id)
        rows = (
            {"collection": self.collection, "subject": subject, "split": split, "face_ids": face_ids[subject]}
            for subject, split in sorted(self.splits.items())
        )
        files.replace(workspace.part("splits", digest(self.collection)), parquet_bytes(SPLITS, rows))


def read_rosters(workspace: Workspace, parts: Iterable[str] | None = None) -> dict[str, Roster]:
    """The rosters by collection: all of them, or those in the named parts."""
    if parts is None:
        parts = workspace.part_names("splits")
    rosters: dict[str, Roster] = {}
    for part in parts:
        for row in read_table(workspace.part("splits", part)).to_pylist():
            roster = rosters.setdefault(row["collection"], Roster(row["collection"]))
            roster.splits[row["subject"]] = row["split"]
            roster.subjects.update(dict.fromkeys(row["face_ids"], row["subject"]))
    return rosters


def rebuild_rosters(workspace: Workspace, faces: Iterable[Face]) -> None:
    """Stores a roster for each collection that has none, from the faces and from all that was made of them.

    A subject whose faces are lost keeps its split if a morph or a model names it. Otherwise its split never mattered.
    """
    rosters: dict[str, Roster] = {}
    for face in faces:
        roster = rosters.setdefault(face.collection, Roster(face.collection))
        roster.add(face.face_id, face.subject, face.split)

    subjects_with_faces = {subject for roster in rosters.values() for subject in roster.splits}
    for subject, split in chain(_splits_in_models(workspace), _splits_in_morphs(workspace)):
        if subject not in subjects_with_faces:
            collection, _, _ = subject.partition("/")
            roster = rosters.setdefault(collection, Roster(collection))
            roster.splits.setdefault(subject, split)

    stored_parts = set(workspace.part_names("splits"))
    for collection, roster in rosters.items():
        if digest(collection) in stored_parts:
            continue
        # A model that was copied from another workspace can name collections that this one never had.
        if roster.subjects or workspace.collection_file(collection).is_file():
            roster.store(workspace)


def give_up_lost_faces(workspace: Workspace, rosters: Mapping[str, Roster], faces: Iterable[Face]) -> int:
    """Stops expecting the faces that are missing, and returns their number. Their subjects keep their splits."""
    stored_ids = {face.face_id for face in faces}
    lost_count = 0
    for roster in rosters.values():
        lost_ids = roster.subjects.keys() - stored_ids
        if not lost_ids:
            continue
        for face_id in lost_ids:
            del roster.subjects[face_id]
        roster.store(workspace)
        lost_count += len(lost_ids)
    return lost_count


def _splits_in_models(workspace: Workspace) -> Iterator[tuple[str, str]]:
    """Yields each subject that a model was trained on, with its split. Damaged records are passed over."""
    models_folder = workspace.root / "models"
    for file in list_files(models_folder, deep=True):
        if not file.endswith("/training.json"):
            continue
        try:
            subjects = read_record(models_folder / file)["subjects"]
        except Damaged:
            continue
        for subject in subjects:
            yield subject, "train"


def _splits_in_morphs(workspace: Workspace) -> Iterator[tuple[str, str]]:
    """Yields each subject of each morph, with its split. Damaged parts are passed over."""
    for part in workspace.parts("morphs"):
        try:
            morphs = read_table(part, ["subject_a", "subject_b", "split"]).to_pylist()
        except Damaged:
            continue
        for morph in morphs:
            yield morph["subject_a"], morph["split"]
            yield morph["subject_b"], morph["split"]
