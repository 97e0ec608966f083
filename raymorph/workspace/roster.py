"""The table `splits/`: each collection's subjects, the split that each is in, and the faces that each should have.

It is stored before the faces are, so a subject keeps its split whatever happens to its faces.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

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
    """One collection's part of `splits/`."""

    collection: str
    splits: dict[str, str] = field(default_factory=dict)
    """Each subject's split."""
    subjects: dict[str, str] = field(default_factory=dict)
    """Each face's subject, by face id."""

    def add(self, face_id: str, subject: str, split: str) -> None:
        self.splits.setdefault(subject, split)
        self.subjects[face_id] = subject

    def store(self, workspace: Workspace) -> None:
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
    rosters: dict[str, Roster] = {}
    for part in workspace.part_names("splits") if parts is None else parts:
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
        rosters.setdefault(face.collection, Roster(face.collection)).add(face.face_id, face.subject, face.split)
    known = {subject for roster in rosters.values() for subject in roster.splits}
    for subject, split in _splits_in_use(workspace):
        if subject not in known:
            collection = subject.partition("/")[0]
            rosters.setdefault(collection, Roster(collection)).splits.setdefault(subject, split)
    stored = set(workspace.part_names("splits"))
    for collection, roster in rosters.items():
        if digest(collection) not in stored and (roster.subjects or workspace.collection_file(collection).is_file()):
            roster.store(workspace)


def give_up_lost_faces(workspace: Workspace, rosters: Mapping[str, Roster], faces: Iterable[Face]) -> int:
    """Stops expecting the faces that are missing, and returns their number. Their subjects keep their splits."""
    present = {face.face_id for face in faces}
    count = 0
    for roster in rosters.values():
        lost = roster.subjects.keys() - present
        for face_id in lost:
            del roster.subjects[face_id]
        if lost:
            roster.store(workspace)
        count += len(lost)
    return count


def _splits_in_use(workspace: Workspace) -> Iterator[tuple[str, str]]:
    """Each subject that a model trained on or a morph shows, with its split. Damaged files say nothing."""
    for name in list_files(workspace.root / "models", deep=True):
        if name.endswith("/training.json"):
            try:
                subjects = read_record(workspace.root / "models" / name)["subjects"]
            except Damaged:
                continue
            yield from ((subject, "train") for subject in subjects)
    for part in workspace.parts("morphs"):
        try:
            rows = read_table(part, ["subject_a", "subject_b", "split"]).to_pylist()
        except Damaged:
            continue
        yield from ((row[side], row["split"]) for row in rows for side in ("subject_a", "subject_b"))
