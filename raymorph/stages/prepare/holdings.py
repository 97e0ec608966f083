"""What a workspace holds when `prepare` begins to add photos to one of its collections."""

from collections.abc import Iterable
from typing import Any

from raymorph.faces.names import normal_name
from raymorph.storage.hashing import digest
from raymorph.workspace import inventory
from raymorph.workspace.roster import Roster, read_rosters
from raymorph.workspace.workspace import Workspace


class Holdings:
    """The workspace's faces, rosters and records, each read once, and the part of them that is one collection's."""

    def __init__(self, workspace: Workspace, collection: str) -> None:
        inventory.require(workspace, "splits/", "collections/")
        self.workspace = workspace
        self.faces = workspace.stored_faces()
        self.rosters = read_rosters(workspace)

        self.collection = _stored_spelling(collection, self.rosters)
        """The collection that the photos are added to. It may be a new one."""
        self.collection_faces = {face.source: face for face in self.faces if face.collection == self.collection}
        """That collection's stored faces, by source."""
        self.roster = self.rosters.get(self.collection, Roster(self.collection))
        """That collection's roster. `prepare` changes it here and stores it at the end."""
        for face in self.collection_faces.values():  # Faces that were given up may have been restored from a copy.
            self.roster.add(face.face_id, face.subject, face.split)
        self.rejects_part = workspace.part("rejects", digest(self.collection))

        self.splits: dict[str, str] = {}
        """The split of every subject in the workspace."""
        for roster in self.rosters.values():
            self.splits.update(roster.splits)

        self.records: dict[str, dict[str, Any]] = {}
        """The settings that each collection was prepared with."""
        for name in {*self.rosters, self.collection}:
            if workspace.collection_file(name).is_file():
                self.records[name] = workspace.collection(name)


def _stored_spelling(collection: str, stored_names: Iterable[str]) -> str:
    """A collection's name as the workspace spells it. An earlier release stored names without normalising them."""
    for name in sorted(stored_names):
        if normal_name(name) == collection:
            return name
    return collection
