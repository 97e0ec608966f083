"""Counts of the images that an export wrote. The data card's claims come from these."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from raymorph.faces.labels import Face
from raymorph.mad.exported import ATTACK, Entry


class Census:
    def __init__(self, faces: Iterable[Face]) -> None:
        """`faces` includes every photo that was written or that went into a morph."""
        self.collection_of = {face.face_id: face.collection for face in faces}
        self.images = Counter[tuple[str, str, str]]()
        """By split, label and method."""
        self.origins = Counter[tuple[str, str, str]]()
        """By split, collection and label."""
        self.grey = Counter[tuple[str, str, str]]()
        """The grey ones among those."""
        self.forms = Counter[str]()
        self.subjects = defaultdict[str, set[str]](set)
        """By split."""
        self.wrongly_marked = 0
        """Morphs whose metadata does not say that they are, and photos whose metadata does."""

    def counting(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Passes the entries on, and counts each."""
        for entry in entries:
            origin = (entry.split, self.collection_of[entry.face_a], entry.label)
            self.images[entry.split, entry.label, entry.method] += 1
            self.origins[origin] += 1
            self.grey[origin] += entry.is_grey
            self.forms[entry.form] += 1
            self.subjects[entry.split].update(filter(None, (entry.subject_a, entry.subject_b)))
            self.wrongly_marked += entry.is_marked != (entry.label == ATTACK)
            yield entry

    def total(self, label: str) -> int:
        """The number of images with this label."""
        return sum(count for (_, image_label, _), count in self.images.items() if image_label == label)

    def subjects_in_two_splits(self) -> list[str]:
        split_counts = Counter(subject for subjects in self.subjects.values() for subject in subjects)
        return sorted(subject for subject, count in split_counts.items() if count > 1)

    def one_label_origins(self) -> list[tuple[str, str]]:
        """Each split and collection that has morphs but no photos, or photos but no morphs."""
        with_morphs = {(split, collection) for split, collection, label in self.origins if label == ATTACK}
        with_photos = {(split, collection) for split, collection, label in self.origins if label != ATTACK}
        return sorted(with_morphs ^ with_photos)
