"""The account of which photos of a folder are to become faces, and which are rejects."""

from collections.abc import Mapping
from typing import NamedTuple

from raymorph.faces.labels import Face, Label, Labels
from raymorph.stages.prepare.crops import CROPPING
from raymorph.stages.prepare.holdings import Holdings
from raymorph.workspace.tables import read_footer, read_table


class Reject(NamedTuple):
    """A row of `rejects/`: a photo that did not become a face."""

    collection: str
    source: str
    reason: str
    file_id: str | None
    """Set only if the file's content gave no crop. A file with that content is then not cropped again."""


class Intake:
    """Sorts the photos that are not stored yet into `new` and `rejects`. It stores nothing.

    It begins by rejecting what can be rejected without cropping. Later steps call `reject` for more.
    """

    def __init__(self, holdings: Holdings, labels: Labels, file_ids: Mapping[str, str], training_only: bool) -> None:
        self.holdings = holdings
        self.file_ids = file_ids
        """The hash of each readable photo, by source. It is also the id of that photo's face."""
        self.new: dict[str, Label] = {}
        """The photos that are to become faces, by source."""

        earlier_rejects = _read_rejects(holdings)
        self.rejects = {reject.source: reject for reject in earlier_rejects if reject.source not in labels}
        """The collection's rejects, by source. Those of photos that are not in this folder stay as they are."""
        crop_failures = {reject.file_id: reject.reason for reject in earlier_rejects if reject.file_id}
        self._sort_photos(labels, crop_failures, training_only)

    @property
    def face_count(self) -> int:
        """The number of faces that the collection has once the new ones are stored."""
        return len(self.holdings.collection_faces) + len(self.new)

    def reject(self, source: str, reason: str, file_id: str | None = None) -> None:
        """Makes a photo a reject. With its `file_id`, later commands do not crop the file again."""
        self.new.pop(source, None)
        self.rejects[source] = Reject(self.holdings.collection, source, reason, file_id)

    def new_face(self, source: str) -> Face:
        """The face that a new photo becomes. Its split and its part are still empty."""
        label = self.new[source]
        return Face(
            face_id=self.file_ids[source],
            collection=self.holdings.collection,
            source=source,
            subject=label.subject,
            split="",
            role=label.role,
            sitting=label.sitting,
            identified=label.identified,
            part="",
        )

    def _sort_photos(self, labels: Labels, crop_failures: Mapping[str, str], training_only: bool) -> None:
        """Fills `new` with the photos that need cropping. `crop_failures` has earlier commands' reasons by file id."""
        holdings = self.holdings
        photo_names = {face.face_id: f"{face.collection}/{face.source}" for face in holdings.faces}
        for source, label in labels.items():
            if source in holdings.collection_faces:
                continue
            file_id = self.file_ids.get(source)
            if isinstance(label, str):  # The layout gave a reason in place of a label.
                self.reject(source, label)
            elif file_id is None:
                self.reject(source, "the file cannot be opened")
            elif file_id in crop_failures:
                self.reject(source, crop_failures[file_id], file_id)
            elif file_id in photo_names:  # A copy would be its own probe, or lie in two splits.
                self.reject(source, f"duplicate: the same file as {photo_names[file_id]}")
            elif subject := self._other_recorded_subject(file_id, label):
                self.reject(source, f'duplicate: the same file as a lost photo of "{subject}"')
            elif training_only and holdings.splits.get(label.subject, "train") != "train":
                self.reject(source, f'not for training: "{label.subject}" is in {holdings.splits[label.subject]}')
            else:
                photo_names[file_id] = f"{holdings.collection}/{source}"
                self.new[source] = label

    def _other_recorded_subject(self, file_id: str, label: Label) -> str | None:
        """The subject that a lost face with this id was stored under, unless the label would put it back there."""
        for roster in self.holdings.rosters.values():
            subject = roster.subjects.get(file_id)
            is_put_back = roster.collection == self.holdings.collection and subject == label.subject
            if subject and not is_put_back:
                return subject
        return None


def _read_rejects(holdings: Holdings) -> list[Reject]:
    """The collection's stored rejects. They lose their file ids if cropping the files again may go otherwise.

    That is so while the collection has no face, as its detector can still be changed, and after cropping has changed.
    """
    if not holdings.rejects_part.is_file():
        return []
    rows = read_table(holdings.rejects_part).to_pylist()
    _, cropping_version = read_footer(holdings.rejects_part)
    are_final = bool(holdings.collection_faces) and cropping_version == CROPPING
    return [
        Reject(row["collection"], row["source"], row["reason"], row["file_id"] if are_final else None) for row in rows
    ]
