"""The two steps of the reference detectors, as Ray Data actors run them: extracting features, and training."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from raymorph.compute.hardware import best_device
from raymorph.mad.detectors.interface import Examples, LabelledExamples, MorphDetector
from raymorph.mad.framing import Framing
from raymorph.mad.grey import GreyImages
from raymorph.mad.protocol import BONA_FIDE, CONTROL, MORPH, RECONSTRUCTION, Experiment, Item
from raymorph.recognition.installed import InstalledSystem
from raymorph.settings import Detect
from raymorph.stages.cluster.attempts import Attempt
from raymorph.stages.embeddings.reading import load_for_scoring
from raymorph.storage import png
from raymorph.storage.contents import FileContents
from raymorph.storage.files import put_once
from raymorph.views import MASTER, cut
from raymorph.workspace.tables import DETECTOR_SCORES, parquet_bytes, read_where
from raymorph.workspace.workspace import Workspace

EMBEDDING_BATCH_SIZE = 16

# The table that holds the image of each kind of item, and that table's id column.
TABLE_AND_ID_COLUMN = {
    BONA_FIDE: ("faces", "face_id"),
    CONTROL: ("faces", "face_id"),
    MORPH: ("morphs", "morph_id"),
    RECONSTRUCTION: ("reconstructions", "face_id"),
}

FeaturesByDetector = dict[str, Any]


class FeatureExtractor:
    """A worker that reads images, frames them, and has each detector take its features."""

    def __init__(
        self,
        workspace: Workspace,
        detectors: Mapping[str, MorphDetector],
        framing: Framing,
        grey: GreyImages,
        system: InstalledSystem | None,
    ) -> None:
        self.workspace = workspace
        self.detectors = detectors
        self.framing = framing
        self.grey = grey
        self.network = load_for_scoring(system) if system else None

    @torch.no_grad()
    def __call__(self, items: Sequence[Item], _: Attempt) -> dict[Item, FeaturesByDetector]:
        """The features of items that lie in one part."""
        images = self._read_images(items)
        features: dict[Item, FeaturesByDetector] = {item: {} for item in items}
        for item, image, embedding in zip(items, images, self._embed(images), strict=True):
            for name, detector in self.detectors.items():
                features[item][name] = detector.features(image, embedding if detector.needs_system else None)
        return features

    def _read_images(self, items: Sequence[Item]) -> list[Image.Image]:
        """The items' images, as a detector gets them."""
        table, id_column = TABLE_AND_ID_COLUMN[items[0].kind]
        part = self.workspace.part(table, items[0].part)
        rows = read_where(part, [id_column, "image"], id_column, [item.id for item in items]).to_pylist()
        stored_by_id = {row[id_column]: row["image"] for row in rows}
        return [self._frame(item, stored_by_id[item.id]) for item in items]

    def _frame(self, item: Item, stored: bytes) -> Image.Image:
        if item.kind == CONTROL:  # The photo is first cut and stored as a morph would be.
            stored = png.encode_morph(cut(png.decode([stored]), MASTER, item.view, item.size)[0])
        # A control or a reconstruction has its photo's id, but must not get the same print.
        medium_seed = item.id if item.kind in (BONA_FIDE, MORPH) else item.run_name + item.id
        return self.framing(stored, item.view, medium_seed, self.grey.includes(item.id, *item.face_ids))

    def _embed(self, images: Sequence[Image.Image]) -> Sequence[np.ndarray | None]:
        """Each image's FR embedding, or None for each if there is no system."""
        if not self.network:
            return [None] * len(images)
        pixels = png.from_pixels([np.asarray(image) for image in images]).to(best_device())
        embeddings = [self.network(batch, self.framing.view) for batch in pixels.split(EMBEDDING_BATCH_SIZE)]
        return list(torch.cat(embeddings).cpu().numpy())


@dataclass(frozen=True)
class DetectorJob:
    """One detector in one experiment. Its scores are stored under its key."""

    key: str
    detector: str
    experiment: Experiment

    def __len__(self) -> int:
        """Its amount of work, which `run_shards` counts."""
        return 1


class EmbeddedProbe(NamedTuple):
    """A live photo, as a detector gets it."""

    face_id: str
    embedding: np.ndarray


class _Presentation(NamedTuple):
    """An item as it is shown to a detector: alone, or beside a probe."""

    item: Item
    features: Any
    probe: EmbeddedProbe | None


@dataclass(frozen=True)
class DetectorTrainer:
    """A worker that fits a job's detector, and stores its scores of the job's test images."""

    workspace: Workspace
    detectors: Mapping[str, MorphDetector]
    weights: Mapping[str, FileContents]
    """The pretrained weights of the detectors that have any."""
    items: Sequence[Item]
    features: Mapping[Item, FeaturesByDetector]
    probes: Mapping[str, EmbeddedProbe]
    """Each photo's probe, by the photo's face id."""
    settings: Detect

    def __call__(self, job: DetectorJob, _: Attempt) -> None:
        train = self._presentations(job.detector, job.experiment.train)
        test = self._presentations(job.detector, job.experiment.test)
        has_both_labels = len({shown.item.kind == BONA_FIDE for shown in train}) == 2
        rows = []
        if has_both_labels and test:  # Otherwise the subjects lack probes.
            scores = self._fit_and_score(job.detector, train, test).tolist()
            rows = [_score_row(job, shown, score) for shown, score in zip(test, scores, strict=True)]
        put_once(self.workspace.part("detector_scores", job.key), parquet_bytes(DETECTOR_SCORES, rows))

    def _presentations(self, detector_name: str, item_indices: Sequence[int]) -> list[_Presentation]:
        """Each item once; or, for a detector that needs probes, once for each of its sources that has a probe."""
        presentations = []
        for index in item_indices:
            item = self.items[index]
            features = self.features[item][detector_name]
            if self.detectors[detector_name].needs_probes:
                probes = [self.probes[face_id] for face_id in item.face_ids if face_id in self.probes]
                presentations += [_Presentation(item, features, probe) for probe in probes]
            else:
                presentations.append(_Presentation(item, features, probe=None))
        return presentations

    def _fit_and_score(
        self, detector_name: str, train: Sequence[_Presentation], test: Sequence[_Presentation]
    ) -> np.ndarray:
        detector = self.detectors[detector_name]
        weights = self.weights.get(detector_name)
        with weights.on_disk() if weights else nullcontext() as weights_path:
            learned = detector.fit(_labelled_examples(train), self.settings, weights_path)
        return detector.score(learned, _examples(test))


def _examples(presentations: Sequence[_Presentation]) -> Examples:
    features = [shown.features for shown in presentations]
    probes = [shown.probe.embedding for shown in presentations if shown.probe]
    return Examples(features, np.stack(probes) if probes else None)


def _labelled_examples(presentations: Sequence[_Presentation]) -> LabelledExamples:
    examples = _examples(presentations)
    attacks = [shown.item.method or shown.item.run_name for shown in presentations]  # A control has no method.
    return LabelledExamples(examples.features, examples.probes, attacks)


def _score_row(job: DetectorJob, shown: _Presentation, score: float) -> dict[str, object]:
    """A row of `detector_scores/`."""
    return {
        "key": job.key,
        "detector": job.detector,
        "trained_on": job.experiment.training_set,
        "fold": job.experiment.fold,
        "kind": shown.item.kind,
        "method": shown.item.run_name,
        "id": shown.item.id,
        "probe": shown.probe.face_id if shown.probe else None,
        "score": score,
    }
