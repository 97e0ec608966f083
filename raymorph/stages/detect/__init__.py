"""detect: how well morph detectors do on each method, for each choice of methods to train on."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.faces.media import medium_title
from raymorph.mad.detectors import DESCRIPTIONS, RESNET18
from raymorph.mad.grey import GreyImages, grey_images
from raymorph.mad.protocol import MORPH, RECONSTRUCTION, Item, Protocol, Training
from raymorph.mad.results import Detection, Verdict
from raymorph.mad.selection import Selection, select
from raymorph.recognition.catalog import InstalledSystem, find_system
from raymorph.report.detection import Findings
from raymorph.report.store import store_results
from raymorph.settings import Detect
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.cluster.shards import chunks, run_shards
from raymorph.stages.detect.own_scores import own_findings
from raymorph.stages.detect.workers import DetectorJob, DetectorTrainer, FeatureExtractor, Features
from raymorph.stages.embeddings import face_embeddings
from raymorph.stages.embeddings.reading import EmbeddingSpec
from raymorph.stages.generate.reconstructions import reconstruct
from raymorph.stages.progress import Outcome, how_to_open_report, note
from raymorph.storage.contents import FileContents
from raymorph.storage.hashing import digest, slug
from raymorph.storage.paths import Location, map_in_threads
from raymorph.validation import check_settings
from raymorph.workspace.tables import METRICS, parquet_bytes, read_table
from raymorph.workspace.workspace import Workspace

IMAGES_PER_SHARD = 256
SETTING_OF_DETECTOR = {"resnet18": "steps", "differential": "system"}  # The other detectors do not use it.


def detect(location: Location, settings: Detect | None = None) -> Outcome:
    """Each detector's scores are kept; its metrics and its section of the report are written anew."""
    workspace = Workspace.open(location)
    settings = check_settings(settings or workspace.settings.detect)
    has_own_scores = bool(settings.scores or settings.revelio)
    with shared_cluster(), workspace.exclusive("testing detectors"):
        if has_own_scores:
            all_findings = [own_findings(workspace, settings)]
        else:
            all_findings = _reference_findings(select(workspace, settings), settings)
        for findings in all_findings:
            _store(workspace, findings, settings.medium)
            _show(findings, in_full=has_own_scores)
    names = ", ".join(findings.detector for findings in all_findings)
    summary = f"Wrote the figures of {names} to {location}/metrics, and the report."
    return Outcome(summary, how_to_open_report(location, workspace.root))


def _store(workspace: Workspace, findings: Findings, medium: str) -> None:
    """Writes a detector's part of the metrics and its section of the report."""
    rows = [row for detection in findings.detections for row in detection.rows({"medium": medium})]
    metrics = parquet_bytes(METRICS, rows, findings.settings)
    store_results(workspace, findings.owner, metrics, ["detector"], {"findings": findings})


def _show(findings: Findings, in_full: bool) -> None:
    """Prints a detector's tables and warnings. Only in full does that include the operating points."""
    if in_full:
        note(findings.protocol)
    for subsection in findings.subsections():
        for table in subsection.tables():
            if in_full or "bpcer" not in table.name:
                note(f"\n{subsection.title}. {table.title}:\n{table.markdown()}")
        for warning in subsection.warnings():
            note(warning)


def _detectors(settings: Detect, has_probes: bool) -> list[str]:
    """The detectors that were asked for, or else all that can be trained here."""
    if "differential" in settings.detectors and not has_probes:
        raise UserError("the differential detector needs probe photos, and these subjects have none; leave it out")
    if settings.detectors:
        return list(dict.fromkeys(settings.detectors))
    obstacles = {}
    if not has_probes:
        obstacles["differential"] = "the subjects have no probe photos"
    if not RESNET18.find():
        obstacles["resnet18"] = "first run: raymorph weights resnet18 --download"
    for detector, obstacle in obstacles.items():
        note(f"{detector} is left out; {obstacle}")
    return [detector for detector in DESCRIPTIONS if detector not in obstacles]


def _reference_findings(selection: Selection, settings: Detect) -> list[Findings]:
    """Trains and tests the reference detectors, as far as their scores are not stored yet."""
    for line in selection.left_out:
        note(line)
    probe_of = selection.probe_of()
    detectors = _detectors(settings, bool(probe_of))
    system = find_system(settings.system) if "differential" in detectors else None
    weights = RESNET18.read_verified() if "resnet18" in detectors else None

    protocol = Protocol(selection, settings.folds, settings.most, settings.seed)
    items = [*protocol.photos, *protocol.morphs, *protocol.controls()]
    protocol.trainings(items)  # If it refuses, it does so before any work is done.
    items += _reconstructions(protocol, settings)
    grey = grey_images(selection, selection.splits)
    probes = {face_id: probe_of[face_id] for item in items for face_id in item.face_ids if face_id in probe_of}

    jobs = []
    probe_ids = {face_id: probe.face_id for face_id, probe in probes.items()}
    particulars = {"resnet18": settings.steps, "differential": [system and system.key, probe_ids]}
    for training in protocol.trainings(items):
        images_key = _images_key(selection, grey, items, training)
        for detector in detectors:
            key = digest(detector, particulars.get(detector), training.name, training.fold, images_key)
            jobs.append(DetectorJob(key, detector, training))
    stored_keys = set(selection.workspace.part_names("detector_scores"))
    if missing_jobs := [job for job in jobs if job.key not in stored_keys]:
        features = _extract_features(selection, grey, items, system, settings)
        _train(selection.workspace, missing_jobs, items, features, probes, system, weights, settings)

    all_findings = [_findings(detector, protocol, items, jobs, settings) for detector in detectors]
    return [findings for findings in all_findings if findings.detections[0].figures]


def _reconstructions(protocol: Protocol, settings: Detect) -> Iterator[Item]:
    """Some tested faces, each morphed with itself by each run."""
    faces = protocol.tested_faces()[: settings.reconstructions]
    for run in protocol.selection.runs.values():
        parts = reconstruct(protocol.selection.workspace, run, faces, settings)
        for face in faces:
            if face.face_id in parts:
                yield protocol.item_of_run(RECONSTRUCTION, run, face.face_id, (face,), parts[face.face_id])


def _images_key(selection: Selection, grey: GreyImages, items: Sequence[Item], training: Training) -> str:
    """A hash of all that shapes the images of a training, so that stored scores are of those very images."""

    def described(item: Item) -> list[object]:
        return [item.kind, item.name, item.id, item.view, item.size, grey.includes(item.id, *item.face_ids)]

    train = [described(items[index]) for index in training.train]
    test = [described(items[index]) for index in training.test]
    return digest(vars(selection.framing), train, test)


def _extract_features(
    selection: Selection, grey: GreyImages, items: Sequence[Item], system: InstalledSystem | None, settings: Detect
) -> list[Features]:
    """The features of each item, in order."""
    shards = []
    for _, part_items in itertools.groupby(sorted(items, key=lambda item: item.part), lambda item: item.part):
        shards += chunks(list(part_items), IMAGES_PER_SHARD)
    make_worker = partial(FeatureExtractor, selection.workspace, selection.framing, grey, system)
    features: dict[Item, Features] = {}
    for shard_features in run_shards(selection.workspace, make_worker, shards, settings, "Reading images", "image"):
        features |= shard_features
    return [features[item] for item in items]


def _train(
    workspace: Workspace,
    jobs: Sequence[DetectorJob],
    items: Sequence[Item],
    features: Sequence[Features],
    probes: Mapping[str, Face],
    system: InstalledSystem | None,
    weights: FileContents | None,
    settings: Detect,
) -> None:
    """Stores each job's scores. `probes` has each photo's live photo, by face id."""
    live: dict[str, tuple[str, np.ndarray]] = {}
    if system:
        faces = sorted(set(probes.values()))
        embeddings = face_embeddings(workspace, faces, [EmbeddingSpec(system)], settings)[0]
        embedding_of = dict(zip(faces, embeddings.numpy(), strict=True))
        live = {face_id: (probe.face_id, embedding_of[probe]) for face_id, probe in probes.items()}
    make_worker = partial(DetectorTrainer, workspace, items, features, live, weights, settings)
    run_shards(workspace, make_worker, jobs, settings, "Training detectors", "detector")


def _findings(
    detector: str, protocol: Protocol, items: Sequence[Item], jobs: Sequence[DetectorJob], settings: Detect
) -> Findings:
    """One detector's figures, from its stored scores."""
    selection = protocol.selection
    parts = [selection.workspace.part("detector_scores", job.key) for job in jobs if job.detector == detector]
    item_of = {(item.kind == MORPH, item.id): item for item in items}
    verdicts = []
    for table in map_in_threads(read_table, parts):
        for row in table.to_pylist():
            item = item_of[row["kind"] == MORPH, row["id"]]
            subjects = tuple(face.subject for face in item.faces)
            verdict = Verdict(row["trained_on"], row["kind"], row["method"], subjects, item.collection, row["score"])
            verdicts.append(verdict)
    runs = {selection.names[run.name]: run for run in selection.runs.values()}
    detection = Detection(detector, verdicts, runs, settings.seed, resolved_only=True)

    people = len({face.subject for face in protocol.tested_faces()})
    text = (
        f"{people:,} people were tested, in the folds {', '.join(protocol.tested)}, each by detectors that trained on "
        f"the data set's other people. Images have {selection.framing.size} px, {medium_title(settings.medium)}."
    )
    unused = [setting for other, setting in SETTING_OF_DETECTOR.items() if other != detector]
    recorded = settings.recorded("detectors", *unused) | {"methods": list(selection.runs)}
    owner = slug(f"detector-{detector}-{settings.medium}")
    return Findings(owner, [detection], DESCRIPTIONS[detector], text, recorded)
