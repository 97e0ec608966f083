"""The two steps of the reference detectors, as Ray Data actors run them: extracting features, and training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from raymorph.compute.hardware import best_device
from raymorph.mad.detectors import RESNET_SIDES, resnet_scores, svm_scores, texture
from raymorph.mad.framing import Framing
from raymorph.mad.grey import GreyImages
from raymorph.mad.protocol import BONA_FIDE, CONTROL, MORPH, RECONSTRUCTION, Item, Training
from raymorph.recognition.catalog import InstalledSystem
from raymorph.settings import Detect
from raymorph.stages.cluster.attempts import Attempt
from raymorph.stages.embeddings.reading import scorer
from raymorph.storage import png
from raymorph.storage.contents import FileContents
from raymorph.storage.files import put_once
from raymorph.views import MASTER, cut
from raymorph.workspace.tables import DETECTOR_SCORES, parquet_bytes, read_where
from raymorph.workspace.workspace import Workspace

# The table and the id column of each kind of item. The other kinds are photos.
_STORED = {MORPH: ("morphs", "morph_id"), RECONSTRUCTION: ("reconstructions", "face_id")}


class Features(NamedTuple):
    """What each detector takes of an image."""

    texture: np.ndarray
    embedding: np.ndarray | None
    image: bytes


class FeatureExtractor:
    def __init__(
        self, workspace: Workspace, framing: Framing, grey: GreyImages, system: InstalledSystem | None
    ) -> None:
        self.workspace = workspace
        self.framing = framing
        self.grey = grey
        self.network = scorer(system) if system else None

    @torch.no_grad()
    def __call__(self, items: Sequence[Item], _: Attempt) -> dict[Item, Features]:
        """The features of items that lie in one part."""
        table, column = _STORED.get(items[0].kind, ("faces", "face_id"))
        part = self.workspace.part(table, items[0].part)
        rows = read_where(part, [column, "image"], column, [item.id for item in items]).to_pylist()
        stored = {row[column]: row["image"] for row in rows}
        images = [self._framed(item, stored[item.id]) for item in items]
        embeddings: Sequence[np.ndarray | None] = [None] * len(items)
        if self.network:
            batches = png.from_pixels([np.asarray(image) for image in images]).to(best_device()).split(16)
            embeddings = list(torch.cat([self.network(batch, self.framing.view) for batch in batches]).cpu().numpy())
        side = int(np.clip(images[0].width, *RESNET_SIDES))
        return {
            item: Features(texture(image), embedding, png.encode(image.resize((side, side))))
            for item, image, embedding in zip(items, images, embeddings, strict=True)
        }

    def _framed(self, item: Item, stored: bytes) -> Image.Image:
        if item.kind == CONTROL:
            stored = png.encode_morph(cut(png.decode([stored]), MASTER, item.view, item.size)[0])
        # A control or a reconstruction has its photo's id, but must not get the same print.
        medium_seed = item.id if item.kind in (BONA_FIDE, MORPH) else item.name + item.id
        return self.framing(stored, item.view, medium_seed, self.grey.includes(item.id, *item.face_ids))


@dataclass(frozen=True)
class DetectorJob:
    """One detector to train and test. Its scores are stored under its key."""

    key: str
    detector: str
    training: Training

    def __len__(self) -> int:
        return 1


class _Example(NamedTuple):
    """An item as a detector is shown it."""

    item: Item
    features: Features
    source_id: str | None
    """For the differential detector, the photo whose probe stands beside the item."""


@dataclass(frozen=True)
class DetectorTrainer:
    workspace: Workspace
    items: Sequence[Item]
    features: Sequence[Features]
    live: Mapping[str, tuple[str, np.ndarray]]
    """By a source's id, its probe's id and embedding."""
    weights: FileContents | None
    settings: Detect

    def __call__(self, job: DetectorJob, _: Attempt) -> None:
        train = self._examples(job.detector, job.training.train)
        test = self._examples(job.detector, job.training.test)
        has_both_labels = len({example.item.kind == BONA_FIDE for example in train}) == 2
        rows = []
        if has_both_labels and test:  # Otherwise the subjects lack probes.
            scores = self._scores(job.detector, train, test).tolist()
            rows = [self._row(job, example, score) for example, score in zip(test, scores, strict=True)]
        put_once(self.workspace.part("detector_scores", job.key), parquet_bytes(DETECTOR_SCORES, rows))

    def _examples(self, detector: str, indices: Sequence[int]) -> list[_Example]:
        """The differential detector sees a morph twice: beside a probe for each of its sources."""
        examples = []
        for index in indices:
            item = self.items[index]
            with_probes = [face_id for face_id in item.face_ids if face_id in self.live]
            source_ids = with_probes if detector == "differential" else [None]
            examples += [_Example(item, self.features[index], source_id) for source_id in source_ids]
        return examples

    def _scores(self, detector: str, train: Sequence[_Example], test: Sequence[_Example]) -> np.ndarray:
        if detector != "resnet18":
            is_attack = np.array([example.item.kind != BONA_FIDE for example in train])
            return svm_scores(self._vectors(train), is_attack, self._vectors(test))
        assert self.weights
        methods = [example.item.method or example.item.name for example in train]  # A control has only a name.
        train_images = [example.features.image for example in train]
        test_images = [example.features.image for example in test]
        with self.weights.on_disk() as path:
            return resnet_scores(path, train_images, methods, test_images, self.settings.steps, self.settings.seed)

    def _vectors(self, examples: Sequence[_Example]) -> np.ndarray:
        """What an SVM is given: a texture, or the difference from a probe's embedding."""
        vectors = []
        for _, features, source_id in examples:
            vectors.append(features.embedding - self.live[source_id][1] if source_id else features.texture)
        return np.stack(vectors)

    def _row(self, job: DetectorJob, example: _Example, score: float) -> dict[str, object]:
        return {
            "key": job.key,
            "detector": job.detector,
            "trained_on": job.training.name,
            "fold": job.training.fold,
            "kind": example.item.kind,
            "method": example.item.name,
            "id": example.item.id,
            "probe": self.live[example.source_id][0] if example.source_id else None,
            "score": score,
        }
