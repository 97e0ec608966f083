"""An exported image: what is recorded of it, its file with the mark of its label, and where that file goes."""

import io
import json
import tarfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from raymorph.settings import Export
from raymorph.storage import png

# The labels.
BONA_FIDE = "bonafide"
ATTACK = "attack"
LIVE = "live"  # a probe, which only the Revelio format has

IMAGE_COLUMNS = ("id", "label", "split", "method", "run", "pair_set")
SOURCE_COLUMNS = ("face_a", "face_b", "subject_a", "subject_b")
NO_BLEND = -1.0  # It stands for None in a WebDataset record.


@dataclass(kw_only=True)
class ImageRecord:
    """One exported image's line of the manifest, and what was measured on the image for the data card.

    An export's receipts store these fields by name. A photo has only the sources that end in `_a`: itself.
    """

    path: str = ""
    """The path of its file, or of its WebDataset shard, within the export."""
    id: str
    label: str
    split: str
    method: str = ""
    """The readable name of its run."""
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


class ExportedImage(NamedTuple):
    """An image's record, and the bytes of its file."""

    record: ImageRecord
    data: bytes


def file_name(image_id: str, label: str, run_name: str, settings: Export) -> str:
    """An image's path within its split's folder, or within its WebDataset shard."""
    suffix = "png" if settings.codec == "png" else "jpg"
    name = f"{image_id}.{suffix}"
    if settings.format == "webdataset":
        return name
    if settings.format == "folders":
        return f"{run_name or BONA_FIDE}/{name}"
    revelio_prefixes = {BONA_FIDE: "bona_fide/source/", LIVE: "bona_fide/live/live_", ATTACK: f"morph_{run_name}/"}
    return revelio_prefixes[label] + name


def encode_image(image: Image.Image, settings: Export, notice: str, facts: Mapping[str, Any]) -> bytes:
    """An image's file, whose metadata holds the notice of what it is and the facts of how it was made."""
    if settings.codec == "png":
        text = {name: value if isinstance(value, str) else json.dumps(value) for name, value in facts.items()}
        return png.encode(image, Description=notice, Software="raymorph", **text)
    exif = Image.Exif()
    exif.update({ExifTags.Base.ImageDescription: notice, ExifTags.Base.Software: "raymorph"})
    file = io.BytesIO()
    image.save(file, "JPEG", quality=settings.quality, exif=exif, comment=json.dumps(facts))
    return file.getvalue()


def read_form_and_notice(data: bytes) -> tuple[str, str | None]:
    """An image file's form, as `ImageRecord` has it, and the notice in its metadata."""
    image = Image.open(io.BytesIO(data))
    form = f"{image.width} × {image.height} px {image.mode} {image.format}"
    if image.format == "PNG":
        return form, image.info.get("Description")
    return form, image.getexif().get(ExifTags.Base.ImageDescription)


def webdataset_shard(images: Iterable[ExportedImage], settings: Export) -> bytes:
    """A WebDataset shard: a tar file in which an image, its record and its class share a stem."""
    file = io.BytesIO()
    with tarfile.open(mode="w", fileobj=file) as tar:
        for record, image_data in images:
            members = {
                file_name(record.id, record.label, record.method, settings): image_data,
                f"{record.id}.json": _webdataset_json(record),
                f"{record.id}.cls": b"1" if record.label == ATTACK else b"0",
            }
            for name, data in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    return file.getvalue()


def _webdataset_json(record: ImageRecord) -> bytes:
    """A sample's JSON. Every key is always there and never null, as readers infer a schema from the first few."""
    values = {column: getattr(record, column) for column in IMAGE_COLUMNS + SOURCE_COLUMNS}
    values["blend"] = NO_BLEND if record.blend is None else float(record.blend)
    return json.dumps(values).encode()
