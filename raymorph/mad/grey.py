"""Which images a detector gets in grey, so that colour says nothing about the label.

A generator tints its morphs of grey photos, and a blend of a grey photo with a colour one is paler than any photo. So
a morph is grey if either of its photos is. In a collection that mixes grey and colour photos, that leaves one label
with more grey images than the other, so a seeded choice of the other's colour images is made grey too.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from raymorph.faces.labels import Face
from raymorph.mad.selection import Selection
from raymorph.storage import png
from raymorph.storage.hashing import digest
from raymorph.storage.paths import map_in_threads
from raymorph.workspace.tables import read_where
from raymorph.workspace.workspace import Workspace

# A photo counts as grey if its channels are at most this far apart on average, in levels of 255. A codec or a colour
# profile leaves a grey photo a level or two of colour, and a face in colour has tens.
GREY_TOLERANCE = 2.0


@dataclass(frozen=True)
class GreyImages:
    """The images of a data set that are made grey."""

    photos: frozenset[str]
    """The face ids of the photos that are grey as they are stored."""
    balancing: frozenset[str]
    """The ids of the photos and morphs that lose their colour to even out the labels."""

    def includes(self, image_id: str, *source_ids: str) -> bool:
        """Whether a photo, given by its id alone, or a morph of these sources is made grey."""
        return image_id in self.balancing or not self.photos.isdisjoint([image_id, *source_ids])


class _CountedImage(NamedTuple):
    """A bona fide photo or a morph, as it counts towards its label's share of grey images."""

    id: str
    split: str
    collection: str
    is_morph: bool
    is_grey: bool


def colourfulness(image: Image.Image) -> float:
    """The mean distance between a pixel's highest and lowest channel. It is 0 only if every pixel is grey."""
    red, green, blue = (np.asarray(channel) for channel in image.split())
    highest = np.maximum(np.maximum(red, green), blue)
    lowest = np.minimum(np.minimum(red, green), blue)
    return float((highest - lowest).mean())


def grey_images(selection: Selection, splits: Collection[str]) -> GreyImages:
    """The grey images of these splits. It reads each of their photos once."""
    faces = [face for face in {*selection.bona_fide, *selection.sources.values()} if face.split in splits]
    grey_photos = _grey_photos(selection.workspace, faces)
    is_mixed = 0 < len(grey_photos) < len(faces)
    if not is_mixed:
        return GreyImages(grey_photos, balancing=frozenset())

    groups = defaultdict(list)
    for image in _counted_images(selection, grey_photos):
        if image.split in splits:
            groups[image.split, image.collection].append(image)
    balancing: set[str] = set()
    for group in groups.values():
        balancing.update(_ids_to_make_grey(group, selection.framing.seed))
    return GreyImages(grey_photos, frozenset(balancing))


def _grey_photos(workspace: Workspace, faces: Iterable[Face]) -> frozenset[str]:
    """The ids of those faces that are grey as they are stored."""
    ids_by_part = defaultdict(list)
    for face in faces:
        ids_by_part[face.part].append(face.face_id)

    def grey_ids_in(part: str) -> list[str]:
        rows = read_where(workspace.part("faces", part), ["face_id", "image"], "face_id", ids_by_part[part]).to_pylist()
        return [row["face_id"] for row in rows if colourfulness(png.open_png(row["image"])) <= GREY_TOLERANCE]

    return frozenset(itertools.chain.from_iterable(map_in_threads(grey_ids_in, ids_by_part)))


def _counted_images(selection: Selection, grey_photos: frozenset[str]) -> Iterator[_CountedImage]:
    for face in selection.bona_fide:
        is_grey = face.face_id in grey_photos
        yield _CountedImage(face.face_id, face.split, face.collection, is_morph=False, is_grey=is_grey)
    for _, _, table in selection.morphs("morph_id", "face_a", "face_b"):
        for morph in table.to_pylist():
            source = selection.sources[morph["face_a"]]
            is_grey = morph["face_a"] in grey_photos or morph["face_b"] in grey_photos
            yield _CountedImage(morph["morph_id"], source.split, source.collection, is_morph=True, is_grey=is_grey)


def _ids_to_make_grey(group: Sequence[_CountedImage], seed: int) -> Iterator[str]:
    """The ids of the colour images that bring each label up to the other's share of grey ones."""
    totals = Counter(image.is_morph for image in group)
    grey_counts = Counter(image.is_morph for image in group if image.is_grey)
    target_share = max(grey_counts[is_morph] / total for is_morph, total in totals.items())
    for is_morph, total in totals.items():
        shortfall = round(target_share * total) - grey_counts[is_morph]
        if shortfall:
            colour_ids = [image.id for image in group if image.is_morph == is_morph and not image.is_grey]
            colour_ids.sort(key=lambda image_id: digest("grey", seed, image_id))
            yield from colour_ids[:shortfall]
