"""export: morphs and bona fide images as the files that detector code reads."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from PIL import Image

from raymorph.faces.labels import SPLITS, Face
from raymorph.faces.media import medium_title
from raymorph.mad.census import Census
from raymorph.mad.data_card import data_card
from raymorph.mad.export_folder import FORMAT, ExportFolder
from raymorph.mad.export_lists import write_lists
from raymorph.mad.exported import (
    ATTACK,
    BONA_FIDE,
    LIVE,
    SOURCE_COLUMNS,
    ExportedImage,
    ImageRecord,
    encode_image,
    file_name,
    read_form_and_notice,
    webdataset_shard,
)
from raymorph.mad.framing import Framing
from raymorph.mad.grey import GreyImages, colourfulness, grey_images
from raymorph.mad.selection import Selection, select
from raymorph.mad.terms import ingredients_of
from raymorph.settings import Export
from raymorph.stages.cluster.attempts import Attempt
from raymorph.stages.cluster.shards import chunks, run_shards
from raymorph.stages.progress import Outcome, counted, note
from raymorph.storage import files, png
from raymorph.storage.hashing import digest
from raymorph.storage.paths import Location, to_path
from raymorph.validation import check_settings
from raymorph.views import MASTER, View
from raymorph.workspace.tables import read_table
from raymorph.workspace.workspace import Workspace

MAX_PHOTOS_PER_BATCH = 1024
PHOTO_NOTICE = "Bona fide photograph, cropped by raymorph."


class LabelledPhoto(NamedTuple):
    """A photo that is to be exported as BONA_FIDE or as LIVE."""

    face: Face
    label: str


@dataclass
class ExportBatch:
    """What one worker writes at a time: a shard's morphs, and a share of the photos."""

    number: int
    shard: str | None = None
    """The name of its part of `morphs/`, unless it has only photos."""
    morph_count: int = 0
    morphs_hash: str = ""
    """A hash of the morphs' ids and splits."""
    photos: list[LabelledPhoto] = field(default_factory=list)

    def __len__(self) -> int:
        return self.morph_count + len(self.photos)


def export(location: Location, target: Location, settings: Export | None = None) -> Outcome:
    """Writes the data set into a new or empty folder. Run again, it writes what is missing or damaged there.

    It only reads the workspace.
    """
    workspace = Workspace.open(location)
    settings = check_settings(settings or workspace.settings.export)
    selection = select(workspace, settings)
    ingredients = ingredients_of(selection, settings.terms)
    probe_of = selection.probe_of() if settings.format == "revelio" else {}
    batches = _plan_batches(selection, probe_of)
    folder = ExportFolder(to_path(target), _export_key(selection, batches, settings))

    with folder.claimed(settings.recorded("terms")):
        _write_images(selection, batches, folder, settings)
        census = Census([*selection.faces, *selection.sources.values()])
        records = folder.image_records([batch.number for batch in batches])
        probe_ids = {face_id: probe.face_id for face_id, probe in probe_of.items()}
        write_lists(folder.root, census.counting(records), probe_ids, settings)
        files.replace(folder.root / "README.md", data_card(selection, settings, census, ingredients).encode())

    _note_what_is_missing(selection)
    morphs = counted(census.total(ATTACK), "morph")
    photos = counted(census.total(BONA_FIDE), "bona fide image")
    return Outcome(
        f"Wrote {morphs} and {photos} to {target}, at {selection.framing.size} px, {medium_title(settings.medium)}.",
        f"read {target}/README.md",
    )


def _plan_batches(selection: Selection, probe_of: Mapping[str, Face]) -> list[ExportBatch]:
    """A batch for each shard of morphs. Each split's photos are spread over its batches, and over more if need be."""
    batches: list[ExportBatch] = []
    batches_by_split = defaultdict(list)
    for _, shard, table in selection.morphs("morph_id", "split"):
        morphs_hash = digest(table.to_pydict())
        batch = ExportBatch(number=len(batches), shard=shard.name, morph_count=len(table), morphs_hash=morphs_hash)
        batches.append(batch)
        for split in table["split"].unique().to_pylist():
            batches_by_split[split].append(batch)

    photos = _labelled_photos(selection, probe_of)
    for split in selection.splits:
        split_batches = batches_by_split[split]
        split_photos = [photo for photo in photos if photo.face.split == split]
        share_size = min(MAX_PHOTOS_PER_BATCH, len(split_photos) // len(split_batches) + 1)
        for index, share in enumerate(chunks(split_photos, share_size)):
            if index < len(split_batches):
                split_batches[index].photos += share
            else:
                batches.append(ExportBatch(number=len(batches), photos=list(share)))
    return [batch for batch in batches if len(batch)]


def _labelled_photos(selection: Selection, probe_of: Mapping[str, Face]) -> list[LabelledPhoto]:
    """The bona fide photos and their probes, in the order of their stored parts, so that a batch reads few parts."""
    probes = [probe_of[face.face_id] for face in selection.bona_fide if face.face_id in probe_of]
    photos = [LabelledPhoto(face, BONA_FIDE) for face in selection.bona_fide]
    photos += [LabelledPhoto(probe, LIVE) for probe in dict.fromkeys(probes)]
    return sorted(photos, key=lambda photo: photo.face.part)


def _export_key(selection: Selection, batches: Sequence[ExportBatch], settings: Export) -> str:
    """A hash of all that shapes the export's images and their paths."""
    batch_hashes = []
    for batch in batches:
        photos = [(face.face_id, face.subject, face.split, label) for face, label in batch.photos]
        batch_hashes.append(digest(batch.morphs_hash, photos))
    collections = sorted({face.collection for face in selection.faces})
    face_detectors = [selection.workspace.collection(name)["detector"] for name in collections]
    # The terms shape only the data card, and the batches show what `methods` and `pairs` chose.
    shaping_settings = settings.recorded("terms", "methods", "pairs")
    return digest(FORMAT, shaping_settings, vars(selection.framing), selection.names, face_detectors, batch_hashes)


def _write_images(selection: Selection, batches: Sequence[ExportBatch], folder: ExportFolder, settings: Export) -> None:
    """Has the cluster write each batch that the folder lacks."""
    workspace = selection.workspace
    grey = grey_images(selection, selection.splits)
    descriptions = {name: run.described() for name, run in selection.runs.items()}
    make_worker = partial(Exporter, workspace, folder, selection.framing, grey, selection.names, descriptions, settings)
    run_shards(workspace, make_worker, batches, replace(settings, gpus_per_worker=0), "Exporting", "image")


def _note_what_is_missing(selection: Selection) -> None:
    """Tells the user of the runs that were left out, and of the splits that have no morphs."""
    for line in selection.left_out:
        note(line)
    empty_splits = [split for split in SPLITS if split not in selection.splits]
    if empty_splits:
        note(
            f"There are no morphs of the {' or '.join(empty_splits)} split. "
            f"To get some, run raymorph pairs --split {empty_splits[0]}, and then generate."
        )


@dataclass(frozen=True)
class Exporter:
    """The worker that writes a batch, unless the folder already has it whole."""

    workspace: Workspace
    folder: ExportFolder
    framing: Framing
    grey: GreyImages
    run_names: Mapping[str, str]
    """Each run's readable name, by its stored name."""
    run_descriptions: Mapping[str, Mapping[str, object]]
    """The settings that each run was made with, by its stored name."""
    settings: Export

    def __call__(self, batch: ExportBatch, _: Attempt) -> None:
        self.folder.check_is_visible()
        if self.folder.has_batch(batch.number):
            return
        images = [*self._morphs(batch), *self._photos(batch)]
        images.sort(key=lambda image: image.record.id)  # Ids are hashes, so this mixes the labels.
        for image in images:
            image.record.path = self._path(image.record, batch)
        self.folder.write_batch(batch.number, self._files(images), [image.record for image in images])

    def _path(self, record: ImageRecord, batch: ExportBatch) -> str:
        """The path within the export of an image's file, or of its WebDataset shard."""
        if self.settings.format == "webdataset":
            return f"{record.split}/{record.split}-{batch.number:06d}.tar"
        return f"{record.split}/{file_name(record.id, record.label, record.method, self.settings)}"

    def _files(self, images: Sequence[ExportedImage]) -> dict[str, bytes]:
        """The files that hold the images, by path."""
        if self.settings.format != "webdataset":
            return {image.record.path: image.data for image in images}
        images_by_path = defaultdict(list)
        for image in images:
            images_by_path[image.record.path].append(image)
        return {path: webdataset_shard(members, self.settings) for path, members in images_by_path.items()}

    def _morphs(self, batch: ExportBatch) -> Iterator[ExportedImage]:
        if batch.shard is None:
            return
        for row in read_table(self.workspace.part("morphs", batch.shard)).to_pylist():
            copied_columns = {column: row[column] for column in ("split", "run", "pair_set", "blend", *SOURCE_COLUMNS)}
            record = ImageRecord(id=row["morph_id"], label=ATTACK, method=self.run_names[row["run"]], **copied_columns)
            is_grey = self.grey.includes(record.id, record.face_a, record.face_b)
            image = self.framing(row["image"], View(*row["view"]), record.id, is_grey)
            facts = {
                "morph_id": record.id,
                "method": record.method,
                "run": record.run,
                "face_a": record.face_a,
                "face_b": record.face_b,
                "blend": record.blend,
                "medium": medium_title(self.framing.medium),
                "settings": self.run_descriptions[record.run],
            }
            yield self._encode(record, image, png.MORPH_NOTICE, facts)

    def _photos(self, batch: ExportBatch) -> Iterator[ExportedImage]:
        masters = self.workspace.images([photo.face for photo in batch.photos])
        for (face, label), master in zip(batch.photos, masters, strict=True):
            record = ImageRecord(
                id=face.face_id, label=label, split=face.split, face_a=face.face_id, subject_a=face.subject
            )
            facts = {"face_id": face.face_id}
            if label == LIVE:
                image = self.framing.live(master)
            else:
                image = self.framing(master, MASTER, face.face_id, self.grey.includes(face.face_id))
                facts["medium"] = medium_title(self.framing.medium)
            yield self._encode(record, image, PHOTO_NOTICE, facts)

    def _encode(self, record: ImageRecord, image: Image.Image, notice: str, facts: Mapping[str, Any]) -> ExportedImage:
        """Encodes the image, and measures what the data card will say of it."""
        data = encode_image(image, self.settings, notice, facts)
        form, stated_notice = read_form_and_notice(data)
        is_marked = stated_notice == png.MORPH_NOTICE
        is_grey = colourfulness(image) == 0
        return ExportedImage(replace(record, form=form, is_marked=is_marked, is_grey=is_grey), data)
