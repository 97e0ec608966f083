"""export: morphs and bona fide images as the files that detector code reads."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from PIL import Image

from raymorph.faces.labels import SPLITS, Face
from raymorph.faces.media import medium_title
from raymorph.mad.census import Census
from raymorph.mad.data_card import data_card, terms
from raymorph.mad.export_folder import FORMAT, ExportFolder
from raymorph.mad.exported import (
    ATTACK,
    BONA_FIDE,
    LIVE,
    SOURCE_COLUMNS,
    Entry,
    encoded,
    file_name,
    read_header,
    shard_bytes,
    write_lists,
)
from raymorph.mad.framing import Framing
from raymorph.mad.grey import GreyImages, colourfulness, grey_images
from raymorph.mad.selection import Selection, select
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

MOST_PHOTOS = 1024  # in a batch
PHOTO_NOTICE = "Bona fide photograph, cropped by raymorph."

Sample = tuple[Entry, bytes]
"""An image's entry and its file."""


@dataclass
class Batch:
    """What one worker writes at a time: a shard's morphs, and a share of the photos."""

    number: int
    shard: str | None = None
    morph_count: int = 0
    morphs_hash: str = ""
    """A hash of the morphs' ids and splits."""
    photos: list[tuple[Face, str]] = field(default_factory=list)
    """Each photo with its label."""

    def __len__(self) -> int:
        return self.morph_count + len(self.photos)


@dataclass(frozen=True)
class Exporter:
    """The worker that writes a batch, unless the folder already has it whole."""

    workspace: Workspace
    folder: ExportFolder
    framing: Framing
    grey: GreyImages
    names: Mapping[str, str]
    """Each run's readable name, by its stored name."""
    descriptions: Mapping[str, Mapping[str, object]]
    """How each run was made."""
    settings: Export

    def __call__(self, batch: Batch, _: Attempt) -> None:
        self.folder.check_is_visible()
        if self.folder.has_batch(batch.number):
            return
        samples = [*self._morphs(batch), *self._photos(batch)]
        samples.sort(key=lambda sample: sample[0].id)  # Ids are hashes, so this mixes the labels.
        contents = self._as_shards(samples, batch) if self.settings.format == "webdataset" else self._as_files(samples)
        self.folder.write_batch(batch.number, contents, [entry for entry, _ in samples])

    def _as_files(self, samples: Sequence[Sample]) -> dict[str, bytes]:
        for entry, _ in samples:
            entry.path = f"{entry.split}/{file_name(entry.id, entry.label, entry.method, self.settings)}"
        return {entry.path: data for entry, data in samples}

    def _as_shards(self, samples: Sequence[Sample], batch: Batch) -> dict[str, bytes]:
        by_path = defaultdict(list)
        for entry, data in samples:
            entry.path = f"{entry.split}/{entry.split}-{batch.number:06d}.tar"
            by_path[entry.path].append((entry, data))
        return {path: shard_bytes(members, self.settings) for path, members in by_path.items()}

    def _morphs(self, batch: Batch) -> Iterator[Sample]:
        if batch.shard is None:
            return
        for row in read_table(self.workspace.part("morphs", batch.shard)).to_pylist():
            copied = {column: row[column] for column in ("split", "run", "pair_set", "blend", *SOURCE_COLUMNS)}
            entry = Entry(id=row["morph_id"], label=ATTACK, method=self.names[row["run"]], **copied)
            is_grey = self.grey.includes(entry.id, entry.face_a, entry.face_b)
            image = self.framing(row["image"], View(*row["view"]), entry.id, is_grey)
            facts = {
                "morph_id": entry.id,
                "method": entry.method,
                "run": entry.run,
                "face_a": entry.face_a,
                "face_b": entry.face_b,
                "blend": entry.blend,
                "medium": medium_title(self.framing.medium),
                "settings": self.descriptions[entry.run],
            }
            yield self._sample(entry, image, png.MORPH_NOTICE, facts)

    def _photos(self, batch: Batch) -> Iterator[Sample]:
        masters = self.workspace.images([face for face, _ in batch.photos])
        for (face, label), master in zip(batch.photos, masters, strict=True):
            entry = Entry(id=face.face_id, label=label, split=face.split, face_a=face.face_id, subject_a=face.subject)
            facts = {"face_id": face.face_id}
            if label == LIVE:
                image = self.framing.live(master)
            else:
                image = self.framing(master, MASTER, face.face_id, self.grey.includes(face.face_id))
                facts["medium"] = medium_title(self.framing.medium)
            yield self._sample(entry, image, PHOTO_NOTICE, facts)

    def _sample(self, entry: Entry, image: Image.Image, notice: str, facts: Mapping[str, Any]) -> Sample:
        """Encodes the image, and measures what the data card will say of it."""
        data = encoded(image, self.settings, notice, facts)
        form, stated_notice = read_header(data)
        is_marked = stated_notice == png.MORPH_NOTICE
        return replace(entry, form=form, is_marked=is_marked, is_grey=colourfulness(image) == 0), data


def export(location: Location, target: Location, settings: Export | None = None) -> Outcome:
    """Writes the data set into a new or empty folder. Run again, it writes what is missing or damaged there.

    It only reads the workspace.
    """
    workspace = Workspace.open(location)
    settings = check_settings(settings or workspace.settings.export)
    selection = select(workspace, settings)
    involved = terms(selection, settings.terms)
    probe_of = selection.probe_of() if settings.format == "revelio" else {}
    batches = _batches(selection, probe_of)
    folder = ExportFolder(to_path(target), _key(selection, batches, settings))

    with folder.claimed(settings.recorded("terms")):
        grey = grey_images(selection, selection.splits)
        descriptions = {name: run.described() for name, run in selection.runs.items()}
        make_worker = partial(
            Exporter, workspace, folder, selection.framing, grey, selection.names, descriptions, settings
        )
        run_shards(workspace, make_worker, batches, replace(settings, gpus_per_worker=0), "Exporting", "image")

        census = Census([*selection.faces, *selection.sources.values()])
        entries = folder.entries([batch.number for batch in batches])
        probe_ids = {face_id: probe.face_id for face_id, probe in probe_of.items()}
        write_lists(folder.root, census.counting(entries), probe_ids, settings)
        files.replace(folder.root / "README.md", data_card(selection, settings, census, involved).encode())

    for line in selection.left_out:
        note(line)
    if lacking := [split for split in SPLITS if split not in selection.splits]:
        note(f"No morphs of the {' or '.join(lacking)} split: for some, run raymorph pairs --split, then generate.")
    morphs = counted(census.total(ATTACK), "morph")
    photos = counted(census.total(BONA_FIDE), "bona fide image")
    return Outcome(
        f"Wrote {morphs} and {photos} to {target}, at {selection.framing.size} px, {medium_title(settings.medium)}.",
        f"read {target}/README.md",
    )


def _batches(selection: Selection, probe_of: Mapping[str, Face]) -> list[Batch]:
    """A batch for each shard of morphs. Each split's photos are spread over its batches, and over more if need be."""
    batches: list[Batch] = []
    batches_by_split = defaultdict(list)
    for _, shard, table in selection.morphs("morph_id", "split"):
        batch = Batch(len(batches), shard.name, len(table), digest(table.to_pydict()))
        batches.append(batch)
        for split in table["split"].unique().to_pylist():
            batches_by_split[split].append(batch)

    live = dict.fromkeys(probe_of[face.face_id] for face in selection.bona_fide if face.face_id in probe_of)
    photos = [(face, BONA_FIDE) for face in selection.bona_fide] + [(face, LIVE) for face in live]
    photos.sort(key=lambda photo: photo[0].part)  # A batch then reads few parts.
    for split in selection.splits:
        split_batches = batches_by_split[split]
        split_photos = [(face, label) for face, label in photos if face.split == split]
        share_size = min(MOST_PHOTOS, len(split_photos) // len(split_batches) + 1)
        for index, share in enumerate(chunks(split_photos, share_size)):
            if index < len(split_batches):
                split_batches[index].photos += share
            else:
                batches.append(Batch(len(batches), photos=list(share)))
    return [batch for batch in batches if len(batch)]


def _key(selection: Selection, batches: Sequence[Batch], settings: Export) -> str:
    """A hash of all that shapes the export's images and their paths."""
    contents = []
    for batch in batches:
        photos = [(face.face_id, face.subject, face.split, label) for face, label in batch.photos]
        contents.append(digest(batch.morphs_hash, photos))
    collections = sorted({face.collection for face in selection.faces})
    face_detectors = [selection.workspace.collection(name)["detector"] for name in collections]
    shaping_settings = settings.recorded("terms", "methods", "pairs")  # The batches show what those two chose.
    return digest(FORMAT, shaping_settings, vars(selection.framing), selection.names, face_detectors, contents)
