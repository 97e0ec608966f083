"""Counts of the images that an export wrote. The data card's claims come from these."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from raymorph.faces.labels import Face
from raymorph.mad.exported import ATTACK, ImageRecord


class Census:
    """The counts of an export's images, taken as their records go by."""

    def __init__(self, faces: Iterable[Face]) -> None:
        """`faces` includes every photo that was written or that went into a morph."""
        self.collection_of = {face.face_id: face.collection for face in faces}
        self.by_method = Counter[tuple[str, str, str]]()
        """The number of images by split, label and method."""
        self.by_collection = Counter[tuple[str, str, str]]()
        """The number of images by split, collection and label."""
        self.grey_by_collection = Counter[tuple[str, str, str]]()
        """The number of grey images by split, collection and label."""
        self.forms: set[str] = set()
        """Every size, colour mode and codec that occurs."""
        self.subjects_by_split = defaultdict[str, set[str]](set)
        self.wrongly_marked = 0
        """The number of morphs whose metadata does not say that they are morphs, and of photos whose metadata does."""

    def counting(self, records: Iterable[ImageRecord]) -> Iterator[ImageRecord]:
        """Passes the records on, and counts each."""
        for record in records:
            collection = self.collection_of[record.face_a]
            self.by_method[record.split, record.label, record.method] += 1
            self.by_collection[record.split, collection, record.label] += 1
            if record.is_grey:
                self.grey_by_collection[record.split, collection, record.label] += 1
            self.forms.add(record.form)
            self.subjects_by_split[record.split].update(filter(None, (record.subject_a, record.subject_b)))
            if record.is_marked != (record.label == ATTACK):
                self.wrongly_marked += 1
            yield record

    def total(self, label: str) -> int:
        """The number of images with this label."""
        return sum(count for (_, image_label, _), count in self.by_method.items() if image_label == label)

    def subjects_in_two_splits(self) -> list[str]:
        split_counts = Counter(subject for subjects in self.subjects_by_split.values() for subject in subjects)
        return sorted(subject for subject, count in split_counts.items() if count > 1)

    def has_collection_with_one_label(self) -> bool:
        """Whether in some split a collection has morphs but no photos, or photos but no morphs."""
        with_morphs = {(split, collection) for split, collection, label in self.by_collection if label == ATTACK}
        with_photos = {(split, collection) for split, collection, label in self.by_collection if label != ATTACK}
        return with_morphs != with_photos
