"""detect: how well morph detectors do on each method, for each choice of methods to train on."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.hashing import digest, slug
from raymorph.mad.detectors import DESCRIPTIONS, RESNET18
from raymorph.mad.own_scores import own_findings
from raymorph.mad.protocol import MORPH, RECONSTRUCTION, Item, Protocol
from raymorph.mad.results import Detection, Verdict
from raymorph.mad.selection import Selection, select
from raymorph.media import titled
from raymorph.presets import PRESETS
from raymorph.recognition.catalog import Installed, find_system
from raymorph.report.detection import Findings
from raymorph.report.page import publish
from raymorph.settings import Detect
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.detect_workers import Learner, Lesson, Looker
from raymorph.stages.embeddings import face_embeddings
from raymorph.stages.progress import Outcome, note, open_report
from raymorph.stages.reading import Reading
from raymorph.stages.reconstructions import reconstruct
from raymorph.stages.shards import chunks, run_shards
from raymorph.storage import files
from raymorph.storage.carried import Carried
from raymorph.storage.places import Location, fetched
from raymorph.validation import checked
from raymorph.views import View
from raymorph.workspace.tables import METRICS, parquet_bytes, read_table
from raymorph.workspace.workspace import Workspace

LOOKED_AT_ONCE = 256


def detect(location: Location, settings: Detect | None = None) -> Outcome:
    """Each detector's scores are kept; its metrics and its section of the report are written anew."""
    workspace = Workspace.open(location)
    settings = checked(settings or PRESETS[workspace.preset].detect)
    is_own = settings.scores or settings.revelio
    with shared_cluster(), workspace.exclusive("testing detectors"):
        found = (
            [own_findings(workspace, settings)] if is_own else list(_reference(select(workspace, settings), settings))
        )
        for findings in found:
            owner = slug(f"{'own' if is_own else 'detector'}-{findings.detector}-{settings.medium}")
            rows = findings.detection.rows({"medium": settings.medium})
            files.replace(workspace.part("metrics", owner), parquet_bytes(METRICS, rows, findings.settings))
            publish(workspace.root, owner, ["detector"], {"detection": findings})
            for table in findings.tables():
                if is_own or "bpcer" not in table.name:
                    note(f"\n{findings.detector}. {table.title}:\n{table.markdown()}")
            for warning in findings.warnings():
                note(warning)
    names = ", ".join(findings.detector for findings in found)
    summary = f"Wrote the figures of {names} to {location}/metrics, and the report."
    return Outcome(summary, open_report(location, workspace.root))


def _detectors(selection: Selection, settings: Detect, has_probes: bool) -> list[str]:
    if "differential" in settings.detectors and not has_probes:
        raise UserError("the differential detector needs probe photos, and these subjects have none; leave it out")
    lacks = {} if has_probes else {"differential": "the subjects have no probe photos"}
    lacks |= {} if RESNET18.find() else {"resnet18": "first run: raymorph weights resnet18 --download"}
    for line in [
        *selection.left_out,
        *(f"{k} is left out; {why}" for k, why in lacks.items() if not settings.detectors),
    ]:
        note(line)
    return list(dict.fromkeys(settings.detectors)) or [name for name in DESCRIPTIONS if name not in lacks]


def _reference(selection: Selection, settings: Detect) -> Iterator[Findings]:
    workspace, probe_of = selection.workspace, selection.probe_of()
    detectors = _detectors(selection, settings, bool(probe_of))
    system = find_system(settings.system) if "differential" in detectors else None
    weights = RESNET18.verified() if "resnet18" in detectors else None
    protocol = Protocol(selection, settings.folds, settings.most, settings.seed)
    items = [*protocol.photos, *protocol.morphs, *protocol.controls()]
    protocol.trainings(items)  # It refuses now, if at all.
    faces = protocol.tested_faces(settings.reconstructions)
    for run in selection.runs.values():
        parts, shown = reconstruct(workspace, run, faces, settings), (View(*run.view), run.size)
        own = (face for face in faces if face.face_id in parts)
        items += [Item(RECONSTRUCTION, run.method, f.face_id, (f,), parts[f.face_id], *shown) for f in own]

    probes = {face.face_id: probe_of[face.face_id] for item in items for face in item.faces if face.face_id in probe_of}
    particular = {"resnet18": settings.steps, "differential": [system and system.key, sorted(probes.items())]}
    lessons = [
        Lesson(digest(name, particular.get(name), vars(selection.framing), one.name, one.fold, sides), name, one)
        for one in protocol.trainings(items)
        for sides in [digest([[items[place][:3] for place in side] for side in (one.train, one.test)])]
        for name in detectors
    ]
    stored = set(workspace.part_names("detector_scores"))
    if todo := [lesson for lesson in lessons if lesson.key not in stored]:
        _learn(selection, items, probes, todo, system, weights, settings)

    subjects = {(item.kind == MORPH, item.id): tuple(face.subject for face in item.faces) for item in items}
    people = len({face.subject for face in protocol.tested_faces(len(items))})
    text = (
        f"{people:,} people were tested, in the folds {', '.join(protocol.tested)}, each by detectors that trained on "
        f"everyone outside it. Images are cut to {selection.framing.size} px, {titled(settings.medium)}."
    )
    for name in detectors:
        parts_of = (workspace.part("detector_scores", lesson.key) for lesson in lessons if lesson.detector == name)
        verdicts = (
            Verdict(r["trained_on"], r["kind"], r["method"], subjects[r["kind"] == MORPH, r["id"]], r["score"])
            for table in fetched(read_table, parts_of)
            for r in table.to_pylist()
        )
        unused = [setting for other, setting in (("resnet18", "steps"), ("differential", "system")) if other != name]
        recorded = settings.recorded("detectors", *unused) | {"methods": list(selection.runs)}
        if (detection := Detection(name, verdicts, settings.seed, resolved_only=True)).figures:
            yield Findings(detection, DESCRIPTIONS[name], text, recorded)


def _learn(
    selection: Selection,
    items: Sequence[Item],
    probes: Mapping[str, Face],
    lessons: Sequence[Lesson],
    system: Installed | None,
    weights: Carried | None,
    settings: Detect,
) -> None:
    workspace, live = selection.workspace, dict[str, tuple[str, np.ndarray]]()
    if system:
        (embeddings,) = face_embeddings(workspace, faces := sorted({*probes.values()}), [Reading(system)], settings)
        vectors = dict(zip(faces, embeddings.numpy(), strict=True))
        live = {source: (probe.face_id, vectors[probe]) for source, probe in probes.items()}
    by_part = itertools.groupby(sorted(items, key=lambda item: item.part), lambda item: item.part)
    shards = [some for _, own in by_part for some in chunks(list(own), LOOKED_AT_ONCE)]
    looker = partial(Looker, workspace, selection.framing, system)
    looks = {
        k: v for some in run_shards(workspace, looker, shards, settings, "Looking", "image") for k, v in some.items()
    }
    learner = partial(Learner, workspace, items, [looks[item] for item in items], live, weights, settings)
    run_shards(workspace, learner, lessons, settings, "Training detectors", "detector")
