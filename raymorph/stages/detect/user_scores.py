"""The figures of a user's own detector, from its files of scores."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from raymorph.errors import UserError
from raymorph.faces.labels import SPLITS, Face
from raymorph.mad.protocol import BONA_FIDE, MORPH
from raymorph.mad.results import Detection, DetectorScore
from raymorph.mad.selection import Selection, select
from raymorph.report.detection import Findings
from raymorph.scores.detection import read_bare_scores, read_image_scores
from raymorph.settings import Detect
from raymorph.storage.hashing import slug
from raymorph.storage.paths import StoragePath, to_path
from raymorph.workspace.tables import read_footer
from raymorph.workspace.workspace import Workspace

TRAINED_ON = "your data"


class _KnownImage(NamedTuple):
    """What the workspace knows of an image that the user's file may name."""

    kind: str
    run_name: str
    faces: list[Face]


def user_findings(workspace: Workspace, settings: Detect) -> Findings:
    """The figures of the files that `--scores` or `--revelio` names."""
    if settings.detectors or (settings.scores and settings.revelio):
        raise UserError("--scores, --revelio and --detectors each say what to measure; give one of them")
    paths = [to_path(location) for location in settings.revelio or [str(settings.scores)]]
    detector = _detector_name(workspace, paths, settings.medium)
    if settings.revelio:
        detections = [_revelio_detection(detector, paths, settings.seed)]
        remarks = ["The files do not say who is in the images, so these intervals take all images as independent."]
    else:
        detections, left_out = _detections_by_split(detector, paths[0], select(workspace, settings), settings.seed)
        remarks = ["raymorph cannot know whether the detector trained on these people.", *left_out]
    recorded = {"files": [str(path) for path in paths], "medium": settings.medium, "seed": settings.seed}
    return Findings(_owner(detector, settings.medium), detections, "your own scores", " ".join(remarks), recorded)


def _owner(detector: str, medium: str) -> str:
    """The name under which a user's detector has its metrics and its section of the report."""
    return slug(f"own-{detector}-{medium}")


def _detector_name(workspace: Workspace, paths: Sequence[StoragePath], medium: str) -> str:
    """A name for the detector, after its last file.

    If the figures of other files are stored under that name, it gains the folder's name, and then a number.
    """
    stem = paths[-1].stem
    with_folder = f"{paths[-1].parent.name}/{stem}"
    numbered = (f"{with_folder}-{number}" for number in itertools.count(2))

    def is_available(name: str) -> bool:
        part = workspace.part("metrics", _owner(name, medium))
        if not part.is_file():
            return True
        _, stored_settings = read_footer(part)
        return stored_settings.get("files") == [str(path) for path in paths]

    return next(filter(is_available, itertools.chain([stem, with_folder], numbered)))


def _revelio_detection(detector: str, paths: Sequence[StoragePath], seed: int) -> Detection:
    """The figures of Revelio's two files. They name nobody, so each image counts as a subject of its own."""
    bona_fide_path, morphs_path = paths
    scores = []
    for kind, run_name, path in ((BONA_FIDE, "", bona_fide_path), (MORPH, "morphs", morphs_path)):
        for number, score in enumerate(sorted(read_bare_scores(path).tolist())):
            subject = f"{kind}{number:012d}"
            scores.append(DetectorScore(TRAINED_ON, kind, run_name, (subject,), collection="", score=score))
    return Detection(detector, scores, runs={}, seed=seed, resolved_only=False)


def _detections_by_split(
    detector: str, path: StoragePath, selection: Selection, seed: int
) -> tuple[list[Detection], list[str]]:
    """The figures of each split that has scores of both labels, the test split first, and what was left out."""
    scores_by_split, other_photo_count = _read_scores(path, selection)
    runs = selection.runs_by_readable_name
    detections = []
    left_out = []
    if other_photo_count:
        left_out.append(f"Photos that are not the data set's bona fide images are left out: {other_photo_count:,}.")
    for split in reversed(SPLITS):
        if split not in scores_by_split:
            continue
        detection = Detection(detector, scores_by_split[split], runs, seed, resolved_only=False, split=split)
        if detection.figures:
            detections.append(detection)
        else:
            left_out.append(f"The {split} split is left out, as no collection has scores of both labels there.")
    if not detections:
        raise UserError(f"{path} has no scores of morphs and bona fide images of one split; both labels are needed")
    return detections, left_out


def _read_scores(path: StoragePath, selection: Selection) -> tuple[dict[str, list[DetectorScore]], int]:
    """The file's scores by split, and the number of its scores that are of other photos, such as probes."""
    lines = read_image_scores(path)
    scored_ids = {image_id for _, image_id, _ in lines}
    images = _known_images(selection, scored_ids)
    has_other_images = bool(scored_ids - images.keys())
    photo_ids = {face.face_id for face in selection.workspace.faces()} if has_other_images else set()

    scores_by_split = defaultdict(list)
    other_photo_count = 0
    for where, image_id, score in lines:
        if image_id in images:
            kind, run_name, faces = images[image_id]
            subjects = tuple(face.subject for face in faces)
            image_score = DetectorScore(TRAINED_ON, kind, run_name, subjects, faces[0].collection, score)
            scores_by_split[faces[0].split].append(image_score)
        elif image_id in photo_ids:
            other_photo_count += 1
        else:
            raise UserError(
                f"{where}: {image_id} is no photo or finished morph of the chosen runs in {selection.workspace.root}; "
                "give the workspace, --methods and --pairs that the images were exported with"
            )
    return scores_by_split, other_photo_count


def _known_images(selection: Selection, scored_ids: Collection[str]) -> dict[str, _KnownImage]:
    """The data set's bona fide images, and those of its morphs that have a score, by id."""
    images = {face.face_id: _KnownImage(BONA_FIDE, "", [face]) for face in selection.bona_fide}
    for run, _, table in selection.morphs("morph_id", "face_a", "face_b"):
        for morph in table.to_pylist():
            if morph["morph_id"] in scored_ids:
                sources = [selection.sources[morph["face_a"]], selection.sources[morph["face_b"]]]
                images[morph["morph_id"]] = _KnownImage(MORPH, selection.names[run.name], sources)
    return images
