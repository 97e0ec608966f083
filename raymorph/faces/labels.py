"""What is known of a photo besides its pixels, and what follows from it."""

from typing import NamedTuple

ROLES = ("source", "probe", "either", "train")
"""What a photo is for: going into morphs, being compared with them, either of those, or only training."""
SPLITS = ("train", "validation", "test")


class Label(NamedTuple):
    """What the user's folders, file names or table say about a photo."""

    subject: str
    role: str = "either"
    sitting: str | None = None
    """The occasion on which it was taken. Two photos of one sitting are too alike for one to be the other's probe."""
    split: str | None = None
    """The subject's split, if the user fixed it."""
    identified: bool = True
    """Whether anybody knows who it is. If not, the photo is a subject of its own."""


Labels = dict[str, Label | str]
"""For each photo its label, or the reason why it has none."""


class StoredFace(NamedTuple):
    """The fields of a `Face` that are needed to find its image."""

    face_id: str
    part: str


class Face(NamedTuple):
    """A row of `faces/` without its image."""

    face_id: str
    collection: str
    source: str
    """The path of its photo within the collection's folder."""
    subject: str
    split: str
    role: str
    sitting: str | None
    identified: bool
    part: str
    """The file that holds its image."""

    @property
    def is_source(self) -> bool:
        """Whether it may go into a morph."""
        return self.role in ("source", "either")

    @property
    def is_probe(self) -> bool:
        """Whether a morph may be compared with it."""
        return self.role in ("probe", "either")

    @property
    def is_named(self) -> bool:
        """Whether somebody has said who this is, and results can depend on it."""
        return self.identified and self.role != "train"

    def can_probe(self, source: Face) -> bool:
        """Whether this photo is a fair later attempt by the person in `source`."""
        is_other_photo_of_subject = self.subject == source.subject and self.face_id != source.face_id
        is_same_sitting = self.sitting is not None and self.sitting == source.sitting
        return self.is_probe and is_other_photo_of_subject and not is_same_sitting
