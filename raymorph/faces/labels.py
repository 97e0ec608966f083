"""What is known of a photo besides its pixels, and what follows from it."""

from typing import NamedTuple

ROLES = ("source", "probe", "either", "train")
SPLITS = ("train", "validation", "test")


class Label(NamedTuple):
    subject: str
    role: str = "either"
    sitting: str | None = None
    split: str | None = None
    """Only if the user fixed it."""
    identified: bool = True
    """False where nobody knows who it is: the photo is then a subject of its own."""


Labels = dict[str, Label | str]
"""For each photo its label, or the reason why it has none."""


class StoredFace(NamedTuple):
    """Enough of a `Face` to find its image."""

    face_id: str
    part: str


class Face(NamedTuple):
    """A row of `faces/` without its image."""

    face_id: str
    collection: str
    source: str
    subject: str
    split: str
    role: str
    sitting: str | None
    identified: bool
    part: str
    """The file that holds its image."""

    @property
    def is_source(self) -> bool:
        return self.role in ("source", "either")

    @property
    def is_probe(self) -> bool:
        return self.role in ("probe", "either")

    @property
    def is_named(self) -> bool:
        """Whether somebody has said who this is, and results can depend on it."""
        return self.identified and self.role != "train"

    def can_probe(self, source: "Face") -> bool:
        """Whether this photo is a fair later attempt by the person in `source`."""
        same_sitting = self.sitting is not None and self.sitting == source.sitting
        return self.is_probe and self.subject == source.subject and self.face_id != source.face_id and not same_sitting
