"""Cropping photos on the cluster. The crops wait in `staging/` until their subjects have been checked."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from raymorph.compute.hardware import best_device
from raymorph.errors import Damaged
from raymorph.faces.alignment import Align, Aligner
from raymorph.faces.copies import thumbnail
from raymorph.faces.photos import UnusablePhoto
from raymorph.recognition.installed import InstalledSystem
from raymorph.recognition.system import System
from raymorph.settings import Prepare
from raymorph.stages.cluster import cluster, this_node
from raymorph.stages.cluster.attempts import Attempt, Batcher, Failed
from raymorph.stages.cluster.shards import chunks, run_shards, shard_size
from raymorph.stages.embeddings.reading import load_for_scoring
from raymorph.stages.prepare.photo_transfer import UNEXPECTED_ERROR, fetch_photo
from raymorph.storage import png
from raymorph.storage.files import put_once
from raymorph.storage.hashing import digest
from raymorph.storage.paths import StoragePath
from raymorph.views import MASTER
from raymorph.workspace.tables import CROPS, parquet_bytes, read_checked
from raymorph.workspace.workspace import Workspace

PHOTOS_PER_BATCH = 16
_MAX_PHOTOS_PER_SHARD = 128
CROPPING = {"cropping": 2}
"""The version of how a photo becomes a crop. Raise it when photos that were rejected may now give a face."""


def stage_crops(
    workspace: Workspace, photos: Mapping[str, StoragePath], settings: Prepare, aligner: Aligner, dlib: InstalledSystem
) -> list[StoragePath]:
    """Crops those of the photos, given by face id, that are not staged yet. Returns all the staged parts."""
    key = staging_key(settings)
    staged_ids = _staged_ids(workspace, key)
    unstaged = [(face_id, path) for face_id, path in photos.items() if face_id not in staged_ids]
    if unstaged:
        if settings.detector == "dlib" and settings.gpus_per_worker is None:
            settings = replace(settings, gpus_per_worker=0)  # That face detector has no use for a GPU.
        with cluster():
            make_worker = partial(Cropper, workspace, key, aligner, dlib, this_node())
            shards = chunks(unstaged, shard_size(len(unstaged), settings, most=_MAX_PHOTOS_PER_SHARD))
            run_shards(workspace, make_worker, shards, settings, "Aligning", "photo")
    return workspace.parts("staging", f"{key}-")


def staging_key(settings: Prepare) -> str:
    """The start of the staged parts' names. It keeps crops that were made in another way from being used."""
    return digest(settings.detector, settings.master_size, CROPPING)


def _staged_ids(workspace: Workspace, key: str) -> set[str]:
    """The faces that an unfinished command has cropped. A damaged part is deleted, so its photos are cropped anew."""
    face_ids: set[str] = set()
    for part in workspace.parts("staging", f"{key}-"):
        try:
            table = read_checked(part, CROPS, needs_checksum=True)
        except Damaged:
            part.unlink()
        else:
            face_ids.update(table["face_id"].to_pylist())
    return face_ids


class Cropper:
    """The worker that stages a shard of photos. A photo that raises an error or kills the worker becomes a reject."""

    def __init__(
        self, workspace: Workspace, key: str, aligner: Aligner, dlib: InstalledSystem, driver_node: str
    ) -> None:
        self.workspace = workspace
        self.key = key
        self.driver_node = driver_node
        self.align = aligner.load()
        self.dlib = load_for_scoring(dlib)
        self.batcher = Batcher(PHOTOS_PER_BATCH)
        # A worker that can crop nothing must fail here, where no photo is blamed for it.
        blank = Image.new("RGB", (aligner.master_size, aligner.master_size))
        crop_photos([lambda: blank], self.align, self.dlib)

    def __call__(self, shard: Sequence[tuple[str, StoragePath]], attempt: Attempt) -> None:
        """Stores one part of `staging/` for the shard, which has each photo's face id and path."""
        face_ids = [face_id for face_id, _ in shard]
        readers = [partial(fetch_photo, path, self.driver_node) for _, path in shard]

        def crop_batch(indices: list[int]) -> list[dict[str, Any]]:
            return crop_photos([readers[index] for index in indices], self.align, self.dlib)

        rows = []
        for face_id, result in zip(face_ids, self.batcher.run(len(shard), attempt, crop_batch), strict=True):
            if isinstance(result, Failed):
                rows.append({"face_id": face_id, "reason": f"{UNEXPECTED_ERROR}: {result.reason}"})
            else:
                rows.append({"face_id": face_id, **result})
        part = self.workspace.part("staging", f"{self.key}-{digest(face_ids)}")
        put_once(part, parquet_bytes(CROPS, rows))


def crop_photos(readers: Iterable[Callable[[], Image.Image]], align: Align, dlib: System) -> list[dict[str, Any]]:
    """A row of `staging/` for each photo, without its id. The row of a photo that gave no crop has only a reason.

    Each photo is given as a function that reads it, so that a batch of full-size photos is never in memory at once.
    """
    rows: list[dict[str, Any]] = []
    crops = []
    for read in readers:
        try:
            photo = read()
            crop, landmarks = align(photo)
        except UnusablePhoto as reason:
            rows.append({"reason": str(reason)})
            continue
        except MemoryError:
            rows.append({"reason": f"{UNEXPECTED_ERROR}: too little memory for this photo"})
            continue
        crops.append(np.asarray(crop))
        rows.append(
            {
                "image": png.encode(crop),
                "landmarks": landmarks.tolist(),
                "thumbnail": thumbnail(crop),
                "pixels": photo.width * photo.height,
            }
        )
    if crops:
        embeddings = dlib(png.from_pixels(crops).to(best_device()), MASTER).tolist()
        rows_with_crop = [row for row in rows if "image" in row]
        for row, embedding in zip(rows_with_crop, embeddings, strict=True):
            row["embedding"] = embedding
    return rows
