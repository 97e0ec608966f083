"""The files of an export: each image with its mark, where it goes, and the lists of them."""

import csv
import io
import json
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TextIO

from PIL import ExifTags, Image

from raymorph.metrics.tables import as_text
from raymorph.settings import Export
from raymorph.storage import files, png
from raymorph.storage.paths import StoragePath

BONA_FIDE, ATTACK, LIVE = "bonafide", "attack", "live"
TEXT_COLUMNS = ("id", "label", "split", "method", "run", "pair_set")
SOURCE_COLUMNS = ("face_a", "face_b", "subject_a", "subject_b")
MANIFEST_COLUMNS = ("path", *TEXT_COLUMNS, "blend", *SOURCE_COLUMNS)
INDEXES = {  # by Revelio's names: the label of the suspect, and whose live photo stands beside it
    "BonafideAttemptIndex.txt": (BONA_FIDE, "face_a"),
    "Criminal_MorphAttemptIndex.txt": (ATTACK, "face_a"),
    "Accomplice_MorphAttemptIndex.txt": (ATTACK, "face_b"),
}
NO_BLEND = -1.0  # in a WebDataset record


@dataclass(kw_only=True)
class Entry:
    """One exported image: its line of the manifest, and what was measured on it for the data card."""

    path: str = ""
    id: str
    label: str
    split: str
    method: str = ""
    """Its run's readable name."""
    run: str = ""
    pair_set: str = ""
    blend: float | None = None
    face_a: str
    face_b: str = ""
    subject_a: str
    subject_b: str = ""

    form: str = ""
    """Its size, channels and codec, such as "64 × 64 px RGB PNG"."""
    is_grey: bool = False
    is_marked: bool = False
    """Whether its metadata says that it is a morph."""


def file_name(image_id: str, label: str, method: str, settings: Export) -> str:
    """An image's path within its split's folder, or in its shard."""
    name = f"{image_id}.{'png' if settings.codec == 'png' else 'jpg'}"
    if settings.format == "webdataset":
        return name
    if settings.format == "folders":
        return f"{method or BONA_FIDE}/{name}"
    prefixes = {BONA_FIDE: "bona_fide/source/", LIVE: "bona_fide/live/live_", ATTACK: f"morph_{method}/"}
    return prefixes[label] + name


def encoded(image: Image.Image, settings: Export, notice: str, facts: Mapping[str, Any]) -> bytes:
    """An image's file, with the notice and the facts in its metadata."""
    if settings.codec == "png":
        text = {name: value if isinstance(value, str) else json.dumps(value) for name, value in facts.items()}
        return png.encode(image, Description=notice, Software="raymorph", **text)
    exif = Image.Exif()
    exif.update({ExifTags.Base.ImageDescription: notice, ExifTags.Base.Software: "raymorph"})
    file = io.BytesIO()
    image.save(file, "JPEG", quality=settings.quality, exif=exif, comment=json.dumps(facts))
    return file.getvalue()


def read_header(data: bytes) -> tuple[str, str | None]:
    """The form and the notice that an image's file states."""
    image = Image.open(io.BytesIO(data))
    form = f"{image.width} × {image.height} px {image.mode} {image.format}"
    if image.format == "PNG":
        return form, image.info.get("Description")
    return form, image.getexif().get(ExifTags.Base.ImageDescription)


def shard_bytes(samples: Iterable[tuple[Entry, bytes]], settings: Export) -> bytes:
    """A WebDataset shard: a tar file in which the files of one stem are a sample."""
    file = io.BytesIO()
    with tarfile.open(mode="w", fileobj=file) as tar:
        for entry, image in samples:
            members = {
                file_name(entry.id, entry.label, entry.method, settings): image,
                f"{entry.id}.json": json.dumps(_shard_record(entry)).encode(),
                f"{entry.id}.cls": b"1" if entry.label == ATTACK else b"0",
            }
            for name, data in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    return file.getvalue()


def _shard_record(entry: Entry) -> dict[str, str | float]:
    """A sample's JSON. Every key is always there and never null, as readers infer a schema from the first few."""
    record = {column: getattr(entry, column) for column in TEXT_COLUMNS + SOURCE_COLUMNS}
    record["blend"] = NO_BLEND if entry.blend is None else float(entry.blend)
    return record


def write_lists(out: StoragePath, entries: Iterable[Entry], probe_ids: Mapping[str, str], settings: Export) -> None:
    """Writes the manifest and the format's own lists. `probe_ids` has the id of each photo's live photo."""
    with ExitStack() as stack:
        opened: dict[str, TextIO] = {}

        def add_line(name: str, cells: Sequence[object], header: Sequence[str] = (), separator: str = ",") -> None:
            is_first = name not in opened
            if is_first:
                opened[name] = stack.enter_context(files.writing(out / name))
            writer = csv.writer(opened[name], delimiter=separator, lineterminator="\n")
            if is_first and header:
                writer.writerow(header)
            writer.writerow(cells)

        for entry in entries:
            values = [getattr(entry, column) for column in MANIFEST_COLUMNS]
            cells = ["" if value is None else as_text(str(value)) for value in values]
            add_line("manifest.csv", cells, MANIFEST_COLUMNS)
            if settings.format != "webdataset" and entry.label != LIVE:
                for name in ("labels.csv", f"{entry.split}/labels.csv"):
                    add_line(name, [out / entry.path, entry.label], ["image_path", "label"])
            for index, (label, side) in INDEXES.items():
                probe_id = probe_ids.get(getattr(entry, side))
                if settings.format == "revelio" and entry.label == label and probe_id:
                    suspect = file_name(entry.id, entry.label, entry.method, settings)
                    live = file_name(probe_id, LIVE, "", settings)
                    add_line(f"{entry.split}/{index}", [suspect, live], separator=" ")
