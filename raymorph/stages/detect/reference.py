"""The figures of the reference detectors: choosing them, training and testing them, and reading their scores."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.faces.media import medium_title
from raymorph.mad.detectors import DETECTORS
from raymorph.mad.detectors.interface import MorphDetector
from raymorph.mad.grey import GreyImages, grey_images
from raymorph.mad.protocol import MORPH, RECONSTRUCTION, Experiment, Item, Protocol
from raymorph.mad.results import Detection, DetectorScore
from raymorph.mad.selection import Selection
from raymorph.recognition.catalog import find_system
from raymorph.recognition.installed import InstalledSystem
from raymorph.report.detection import Findings
from raymorph.settings import Detect
from raymorph.stages.cluster.shards import chunks, run_shards
from raymorph.stages.detect.workers import (
    DetectorJob,
    DetectorTrainer,
    EmbeddedProbe,
    FeatureExtractor,
    FeaturesByDetector,
)
from raymorph.stages.embeddings import face_embeddings
from raymorph.stages.embeddings.reading import EmbeddingSpec
from raymorph.stages.generate.reconstructions import reconstruct
from raymorph.stages.progress import note
from raymorph.storage.contents import FileContents
from raymorph.storage.hashing import digest, slug
from raymorph.storage.paths import map_in_threads
from raymorph.workspace.tables import read_table

IMAGES_PER_SHARD = 256


@dataclass(frozen=True)
class _Lineup:
    """The detectors to be tested, by name, with the pretrained models that they need."""

    detectors: Mapping[str, MorphDetector]
    weights: Mapping[str, FileContents]
    system: InstalledSystem | None


@dataclass(frozen=True)
class _Images:
    """All that the detectors learn from or are tested on."""

    selection: Selection
    items: Sequence[Item]
    grey: GreyImages
    probes: Mapping[str, Face]
    """The probe of each of the items' photos that has one, by the photo's face id."""


def reference_findings(selection: Selection, settings: Detect) -> list[Findings]:
    """The figures of each reference detector. Only those whose scores are not stored yet are trained."""
    for line in selection.left_out:
        note(line)
    probe_of = selection.probe_of()
    lineup = _choose_detectors(settings, has_probes=bool(probe_of))
    protocol = Protocol(selection, settings.folds, settings.most, settings.seed)
    images = _gather_images(protocol, probe_of, settings)
    jobs = _plan_jobs(lineup, protocol, images, settings)

    stored_keys = set(selection.workspace.part_names("detector_scores"))
    missing_jobs = [job for job in jobs if job.key not in stored_keys]
    if missing_jobs:
        features = _extract_features(lineup, images, settings)
        _train_and_test(missing_jobs, lineup, images, features, settings)

    all_findings = [_read_findings(name, protocol, images.items, jobs, settings) for name in lineup.detectors]
    return [findings for findings in all_findings if findings.detections[0].figures]


def _choose_detectors(settings: Detect, has_probes: bool) -> _Lineup:
    """The detectors that were asked for, or else all that can run here."""
    detectors = {}
    weights = {}
    for name in dict.fromkeys(settings.detectors or DETECTORS):
        detector = DETECTORS[name]
        obstacle = detector.why_unavailable(name, has_probes)
        if obstacle and not settings.detectors:
            note(f"{name} is left out: {obstacle}")
            continue
        if detector.weights:  # If they are missing, this says where they were looked for.
            weights[name] = detector.weights.read_verified()
        if obstacle:
            raise UserError(f"the {name} detector cannot run: {obstacle}; leave it out of --detectors")
        detectors[name] = detector
    system = find_system(settings.system) if any(map(_uses_system, detectors.values())) else None
    return _Lineup(detectors, weights, system)


def _uses_system(detector: MorphDetector) -> bool:
    """Whether it gets FR embeddings, of the images or of their probes."""
    return detector.needs_system or detector.needs_probes


def _gather_images(protocol: Protocol, probe_of: Mapping[str, Face], settings: Detect) -> _Images:
    """The protocol's images, and the reconstructions, which are made here unless they are stored."""
    selection = protocol.selection
    items = [*protocol.photos, *protocol.morphs, *protocol.controls()]
    protocol.experiments(items)  # If there are none, this refuses before any reconstruction is made.
    items += _reconstructions(protocol, settings)
    face_ids = [face_id for item in items for face_id in item.face_ids]
    probes = {face_id: probe_of[face_id] for face_id in face_ids if face_id in probe_of}
    return _Images(selection, items, grey_images(selection, selection.splits), probes)


def _reconstructions(protocol: Protocol, settings: Detect) -> Iterator[Item]:
    """The first of the tested faces, each morphed with itself by each run that can do so."""
    faces = protocol.tested_faces()[: settings.reconstructions]
    for run in protocol.selection.runs.values():
        parts = reconstruct(protocol.selection.workspace, run, faces, settings)
        for face in faces:
            if face.face_id in parts:
                yield protocol.item_of_run(RECONSTRUCTION, run, face.face_id, (face,), parts[face.face_id])


def _plan_jobs(lineup: _Lineup, protocol: Protocol, images: _Images, settings: Detect) -> list[DetectorJob]:
    """A job for each detector in each experiment. Its key is a hash of all that shapes its scores."""
    jobs = []
    for experiment in protocol.experiments(images.items):
        images_key = _images_key(images, experiment)
        for name, detector in lineup.detectors.items():
            inputs = _other_inputs(detector, lineup.system, images.probes, settings)
            key = digest(name, inputs, experiment.training_set, experiment.fold, images_key)
            jobs.append(DetectorJob(key, name, experiment))
    return jobs


def _images_key(images: _Images, experiment: Experiment) -> str:
    """A hash of all that shapes an experiment's images, so that stored scores are of those very images."""

    def describe(item: Item) -> list[object]:
        is_grey = images.grey.includes(item.id, *item.face_ids)
        return [item.kind, item.run_name, item.id, item.view, item.size, is_grey]

    train = [describe(images.items[index]) for index in experiment.train]
    test = [describe(images.items[index]) for index in experiment.test]
    return digest(vars(images.selection.framing), train, test)


def _other_inputs(
    detector: MorphDetector, system: InstalledSystem | None, probes: Mapping[str, Face], settings: Detect
) -> object:
    """What shapes a detector's scores besides the images. Stored keys hash it as None, one value or a list."""
    inputs = [getattr(settings, name) for name in detector.setting_names]
    if system and _uses_system(detector):
        inputs.append(system.key)
    if detector.needs_probes:
        inputs.append({face_id: probe.face_id for face_id, probe in probes.items()})
    if not inputs:
        return None
    return inputs[0] if len(inputs) == 1 else inputs


def _extract_features(lineup: _Lineup, images: _Images, settings: Detect) -> dict[Item, FeaturesByDetector]:
    """Every detector's features of each item."""
    workspace = images.selection.workspace
    shards = []
    for _, part_items in itertools.groupby(sorted(images.items, key=lambda item: item.part), lambda item: item.part):
        shards += chunks(list(part_items), IMAGES_PER_SHARD)
    framing = images.selection.framing
    make_worker = partial(FeatureExtractor, workspace, lineup.detectors, framing, images.grey, lineup.system)
    resources = _resources(settings, uses_gpu=lineup.system is not None)
    features: dict[Item, FeaturesByDetector] = {}
    for shard_features in run_shards(workspace, make_worker, shards, resources, "Reading images", "image"):
        features |= shard_features
    return features


def _train_and_test(
    jobs: Sequence[DetectorJob],
    lineup: _Lineup,
    images: _Images,
    features: Mapping[Item, FeaturesByDetector],
    settings: Detect,
) -> None:
    """Runs the jobs, each of which stores its scores."""
    workspace = images.selection.workspace
    probes = _embed_probes(lineup, images, settings)
    make_worker = partial(
        DetectorTrainer, workspace, lineup.detectors, lineup.weights, images.items, features, probes, settings
    )
    resources = _resources(settings, uses_gpu=any(lineup.detectors[job.detector].uses_gpu for job in jobs))
    run_shards(workspace, make_worker, jobs, resources, "Training detectors", "detector")


def _embed_probes(lineup: _Lineup, images: _Images, settings: Detect) -> dict[str, EmbeddedProbe]:
    """Each photo's probe with its embedding, by the photo's face id. It is empty if no detector needs probes."""
    if not any(detector.needs_probes for detector in lineup.detectors.values()):
        return {}
    assert lineup.system
    probes = sorted(set(images.probes.values()))
    embeddings = face_embeddings(images.selection.workspace, probes, [EmbeddingSpec(lineup.system)], settings)[0]
    embedding_of = dict(zip(probes, embeddings.numpy(), strict=True))
    return {face_id: EmbeddedProbe(probe.face_id, embedding_of[probe]) for face_id, probe in images.probes.items()}


def _resources(settings: Detect, uses_gpu: bool) -> Detect:
    """The settings for a step's workers. They take no GPU that they would not use, unless the user asked for one."""
    if uses_gpu or settings.gpus_per_worker is not None:
        return settings
    return replace(settings, gpus_per_worker=0)


def _read_findings(
    name: str, protocol: Protocol, items: Sequence[Item], jobs: Sequence[DetectorJob], settings: Detect
) -> Findings:
    """One detector's figures, from its stored scores."""
    selection = protocol.selection
    scores = _read_scores(selection, items, [job for job in jobs if job.detector == name])
    detection = Detection(name, scores, selection.runs_by_readable_name, settings.seed, resolved_only=True)

    detector = DETECTORS[name]
    recorded = settings.recorded("detectors", *_unused_settings(detector)) | {"methods": list(selection.runs)}
    owner = slug(f"detector-{name}-{settings.medium}")
    return Findings(owner, [detection], detector.description, _describe(protocol), recorded)


def _describe(protocol: Protocol) -> str:
    """Sentences for the report that say who was tested, and on what images."""
    people = len({face.subject for face in protocol.tested_faces()})
    folds = ", ".join(protocol.tested_folds)
    framing = protocol.selection.framing
    return (
        f"{people:,} people were tested, in the folds {folds}, each by detectors that trained on the data set's other "
        f"people. The images are {framing.size} px wide, and their medium is {medium_title(framing.medium)}."
    )


def _read_scores(selection: Selection, items: Sequence[Item], jobs: Sequence[DetectorJob]) -> list[DetectorScore]:
    """The scores that the jobs have stored."""
    parts = [selection.workspace.part("detector_scores", job.key) for job in jobs]
    # A photo, its controls and its reconstructions share an id, and show the same subject.
    item_of = {(item.kind == MORPH, item.id): item for item in items}
    scores = []
    for table in map_in_threads(read_table, parts):
        for row in table.to_pylist():
            item = item_of[row["kind"] == MORPH, row["id"]]
            subjects = tuple(face.subject for face in item.faces)
            scores.append(
                DetectorScore(row["trained_on"], row["kind"], row["method"], subjects, item.collection, row["score"])
            )
    return scores


def _unused_settings(detector: MorphDetector) -> set[str]:
    """The settings that only other detectors use, and that are therefore not recorded with this one's figures."""
    unused = {name for other in DETECTORS.values() for name in other.setting_names} - set(detector.setting_names)
    if not _uses_system(detector):
        unused.add("system")
    return unused
