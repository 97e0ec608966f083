"""The heavy half of prepare: photos to crops, held in `staging/` until their subjects have been checked."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ray
from PIL import Image

from raymorph.compute.hardware import best_device
from raymorph.errors import Damaged
from raymorph.faces.alignment import Align, Aligner
from raymorph.faces.copies import thumbnail
from raymorph.faces.photos import UnusablePhoto, read_photo
from raymorph.recognition.catalog import InstalledSystem, find_system
from raymorph.recognition.system import System
from raymorph.settings import Prepare
from raymorph.stages.cluster import cluster, on_node, this_node
from raymorph.stages.cluster.attempts import Attempt, Batcher, Failed
from raymorph.stages.cluster.shards import chunks, run_shards, shard_size
from raymorph.stages.embeddings.reading import scorer
from raymorph.storage import png
from raymorph.storage.contents import FileContents
from raymorph.storage.files import put_once
from raymorph.storage.hashing import digest
from raymorph.storage.paths import StoragePath
from raymorph.views import MASTER
from raymorph.workspace.tables import CROPS, parquet_bytes, read_checked
from raymorph.workspace.workspace import Workspace

BATCH = 16  # photos
CROPPING = {"cropping": 2}
"""The version of the way from photo to crop. Raise it when photos that were rejected may now give a face."""
UNEXPECTED = "unexpected error"  # begins a reason that may not be the photo's fault, so that it is tried again

_read_file = ray.remote(num_cpus=0)(lambda path: FileContents.read(path))


def read_from(driver: str, path: StoragePath) -> Image.Image:
    """A user's photo, on any node. `driver` is the one on whose disk local photos lie."""
    try:
        if isinstance(path, Path) and this_node() == driver:
            return read_photo(path)
        there = _read_file.options(scheduling_strategy=on_node(driver))
        file = ray.get(there.remote(path)) if isinstance(path, Path) else FileContents.read(path)
    except OSError as error:  # It was readable a moment ago. An outage of S3 is no OSError.
        raise UnusablePhoto(f"{UNEXPECTED}: the file cannot be read ({error.strerror})") from None
    with file.on_disk() as copy:
        return read_photo(copy)


def cropped(photos: Iterable[Callable[[], Image.Image]], align: Align, dlib: System) -> list[dict[str, Any]]:
    """A row of `staging/` for each photo, without its id."""
    rows: list[dict[str, Any]] = []
    crops = []
    for read in photos:
        try:
            photo = read()
            crop, landmarks = align(photo)
        except UnusablePhoto as reason:
            rows.append({"reason": str(reason)})
            continue
        except MemoryError:
            rows.append({"reason": f"{UNEXPECTED}: too little memory for this photo"})
            continue
        crops.append(np.asarray(crop))
        for_checks = {"thumbnail": thumbnail(crop), "pixels": photo.width * photo.height}
        rows.append({"image": png.encode(crop), "landmarks": landmarks.tolist(), **for_checks})
    if crops:
        embeddings = dlib(png.from_pixels(crops).to(best_device()), MASTER).tolist()
        for row, embedding in zip((row for row in rows if "image" in row), embeddings, strict=True):
            row["embedding"] = embedding
    return rows


class Cropper:
    """Stages a shard of photos. One that raises an error, or kills its worker, becomes a reject."""

    def __init__(self, workspace: Workspace, key: str, aligner: Aligner, dlib: InstalledSystem, driver: str) -> None:
        self.workspace, self.key, self.driver = workspace, key, driver
        self.align = aligner.load()
        self.dlib = scorer(dlib)
        self.batcher = Batcher(BATCH)
        blank = Image.new("RGB", (aligner.master_size,) * 2)
        cropped([lambda: blank], self.align, self.dlib)  # A worker that can crop nothing must not blame the photos.

    def __call__(self, photos: Sequence[tuple[str, StoragePath]], attempt: Attempt) -> None:
        def crop(items: list[int]) -> list[dict[str, Any]]:
            return cropped((partial(read_from, self.driver, photos[item][1]) for item in items), self.align, self.dlib)

        ids = [face_id for face_id, _ in photos]
        rows = []
        for face_id, result in zip(ids, self.batcher.run(len(photos), attempt, crop), strict=True):
            outcome = {"reason": f"{UNEXPECTED}: {result.reason}"} if isinstance(result, Failed) else result
            rows.append({"face_id": face_id, **outcome})
        put_once(self.workspace.part("staging", f"{self.key}-{digest(ids)}"), parquet_bytes(CROPS, rows))


def staging_key(settings: Prepare) -> str:
    """How the names of the staged parts begin. Crops that were made another way are not used."""
    return digest(settings.detector, settings.master_size, CROPPING)


def stage_crops(
    workspace: Workspace, photos: dict[str, StoragePath], settings: Prepare, aligner: Aligner
) -> list[StoragePath]:
    """Crops the photos (by face id) that are not staged yet, and returns the staged parts."""
    key = staging_key(settings)
    staged = _staged_ids(workspace, key)
    if todo := [(face_id, path) for face_id, path in photos.items() if face_id not in staged]:
        if settings.detector == "dlib" and settings.gpus_per_worker is None:
            settings = replace(settings, gpus_per_worker=0)  # That detector has no use for one.
        with cluster():
            worker = partial(Cropper, workspace, key, aligner, find_system("dlib"), this_node())
            shards = chunks(todo, shard_size(len(todo), settings, most=128))
            run_shards(workspace, worker, shards, settings, "Aligning", "photo")
    return workspace.parts("staging", f"{key}-")


def _staged_ids(workspace: Workspace, key: str) -> set[str]:
    """The faces that an unfinished command has cropped. A damaged part is deleted, so its photos are cropped anew."""
    ids: set[str] = set()
    for part in workspace.parts("staging", f"{key}-"):
        try:
            ids.update(read_checked(part, CROPS, needs_checksum=True)["face_id"].to_pylist())
        except Damaged:
            part.unlink()
    return ids
