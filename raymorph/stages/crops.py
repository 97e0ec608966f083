"""The heavy half of prepare: photos to crops, held in `staging/` until their subjects have been checked."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from raymorph import png
from raymorph.faces.alignment import align
from raymorph.faces.detection import DETECTORS
from raymorph.faces.photos import Unusable, read_photo
from raymorph.hardware import best_device
from raymorph.hashing import digest
from raymorph.recognition.catalog import Installed, find_system
from raymorph.settings import Prepare
from raymorph.stages.cluster import cluster
from raymorph.stages.shards import chunks, run_shards, shard_size
from raymorph.views import MASTER
from raymorph.workspace.files import put_once
from raymorph.workspace.tables import CROPS, parquet_bytes
from raymorph.workspace.workspace import Workspace


class Cropper:
    def __init__(
        self, workspace: Workspace, key: str, settings: Prepare, weights: Path, dlib: Installed | None
    ) -> None:
        self.workspace, self.key, self.size = workspace, key, settings.master_size
        self.detect = DETECTORS[settings.detector][1](weights)
        self.dlib = dlib.load().to(best_device()).fast(torch.float32) if dlib else None

    def __call__(self, photos: Sequence[tuple[str, Path]]) -> None:
        rows = [{"face_id": face_id} | self._crop(path) for face_id, path in photos]
        part = self.workspace.part("staging", f"{self.key}-{digest([face_id for face_id, _ in photos])}")
        put_once(part, parquet_bytes(CROPS, rows))

    def _crop(self, path: Path) -> dict[str, object]:
        try:
            photo = read_photo(path)
        except Unusable as reason:
            return {"reason": str(reason)}
        landmarks = self.detect(photo)
        if landmarks is None:
            return {"reason": "no upright face found"}
        crop, landmarks = align(photo, landmarks, self.size)
        image = png.encode(crop)
        embedding = self.dlib(png.decode([image]).to(best_device()), MASTER)[0].tolist() if self.dlib else None
        return {"image": image, "landmarks": landmarks.tolist(), "embedding": embedding}


def stage_crops(
    workspace: Workspace, photos: dict[str, Path], settings: Prepare, weights: Path, embed: bool
) -> list[Path]:
    """Crops the photos (by face id) that are not staged yet, and returns the staged parts."""
    key = digest(settings.detector, settings.master_size, embed)
    staged = {row["face_id"] for row in workspace.rows("staging", ["face_id"], f"{key}-")}
    if todo := [(face_id, path) for face_id, path in photos.items() if face_id not in staged]:
        worker = partial(Cropper, workspace, key, settings, weights, find_system("dlib") if embed else None)
        with cluster():
            shards = chunks(todo, shard_size(len(todo), most=128))
            run_shards(worker, shards, "Aligning", "photo", gpu=settings.detector != "dlib")
    return workspace.parts("staging", f"{key}-")
