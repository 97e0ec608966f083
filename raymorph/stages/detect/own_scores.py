"""The figures of a user's detector, from its scores."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from raymorph.errors import UserError
from raymorph.faces.labels import SPLITS
from raymorph.mad.protocol import BONA_FIDE, MORPH
from raymorph.mad.results import Detection, ImageScore
from raymorph.mad.selection import Selection, select
from raymorph.report.detection import Findings
from raymorph.scores.detection import read_bare, read_named
from raymorph.settings import Detect
from raymorph.storage.hashing import slug
from raymorph.storage.paths import StoragePath, to_path
from raymorph.workspace.tables import read_footer
from raymorph.workspace.workspace import Workspace

TRAINED_ON = "your data"


def own_findings(workspace: Workspace, settings: Detect) -> Findings:
    """The figures of the files that `--scores` or `--revelio` names."""
    if settings.detectors or (settings.scores and settings.revelio):
        raise UserError("--scores, --revelio and --detectors each say what to measure; give one of them")
    paths = [to_path(location) for location in settings.revelio or [str(settings.scores)]]
    detector = _detector_name(workspace, paths, settings.medium)
    if settings.revelio:
        detections = [_from_revelio(detector, paths, settings.seed)]
        text = "The files do not say who is in the images, so these intervals take all as independent."
    else:
        detections, remarks = _by_split(detector, paths[0], select(workspace, settings), settings.seed)
        text = " ".join(["raymorph cannot know whether the detector trained on these people.", *remarks])
    recorded = {"files": [str(path) for path in paths], "medium": settings.medium, "seed": settings.seed}
    return Findings(_owner(detector, settings.medium), detections, "your own scores", text, recorded)


def _owner(detector: str, medium: str) -> str:
    return slug(f"own-{detector}-{medium}")


def _detector_name(workspace: Workspace, paths: Sequence[StoragePath], medium: str) -> str:
    """The name of the last file. If other files' figures are stored under that, its folder's name goes before it."""
    stem = paths[-1].stem
    with_folder = f"{paths[-1].parent.name}/{stem}"
    numbered = (f"{with_folder}-{number}" for number in itertools.count(2))

    def is_available(name: str) -> bool:
        part = workspace.part("metrics", _owner(name, medium))
        return not part.is_file() or read_footer(part)[1].get("files") == [str(path) for path in paths]

    return next(filter(is_available, itertools.chain([stem, with_folder], numbered)))


def _from_revelio(detector: str, paths: Sequence[StoragePath], seed: int) -> Detection:
    """Revelio's files name nobody, so each image counts as a subject of its own."""
    verdicts = []
    for kind, name, path in zip((BONA_FIDE, MORPH), ("", "morphs"), paths, strict=True):
        for number, score in enumerate(sorted(read_bare(path).tolist())):
            verdicts.append(ImageScore(TRAINED_ON, kind, name, (f"{kind}{number:012d}",), "", score))
    return Detection(detector, verdicts, {}, seed, resolved_only=False)


def _by_split(detector: str, path: StoragePath, selection: Selection, seed: int) -> tuple[list[Detection], list[str]]:
    """The figures of each split that has scores of both labels, the test split first, and what was left out."""
    verdicts_by_split, other_photo_count = _read_verdicts(path, selection)
    runs = {selection.names[run.name]: run for run in selection.runs.values()}
    detections = []
    remarks = []
    if other_photo_count:
        remarks.append(f"Photos that are not the data set's bona fide images are left out: {other_photo_count:,}.")
    for split in reversed(SPLITS):
        if split in verdicts_by_split:
            detection = Detection(detector, verdicts_by_split[split], runs, seed, resolved_only=False, split=split)
            if detection.figures:
                detections.append(detection)
            else:
                remarks.append(f"The {split} split is left out, as no collection has scores of both labels there.")
    if not detections:
        raise UserError(f"{path} has no scores of morphs and bona fide images of one split; both labels are needed")
    return detections, remarks


def _read_verdicts(path: StoragePath, selection: Selection) -> tuple[dict[str, list[ImageScore]], int]:
    """The file's scores by split, and the number of those that are of other photos, such as probes."""
    lines = read_named(path)
    scored_ids = {image_id for _, image_id, _ in lines}
    images = {face.face_id: (BONA_FIDE, "", [face]) for face in selection.bona_fide}
    for run, _, table in selection.morphs("morph_id", "face_a", "face_b"):
        for morph in table.to_pylist():
            if morph["morph_id"] in scored_ids:
                sources = [selection.sources[morph["face_a"]], selection.sources[morph["face_b"]]]
                images[morph["morph_id"]] = (MORPH, selection.names[run.name], sources)

    verdicts_by_split = defaultdict(list)
    other_photo_count = 0
    photo_ids = {face.face_id for face in selection.workspace.faces()} if scored_ids - images.keys() else set()
    for where, image_id, score in lines:
        if image_id in images:
            kind, name, faces = images[image_id]
            subjects = tuple(face.subject for face in faces)
            verdict = ImageScore(TRAINED_ON, kind, name, subjects, faces[0].collection, score)
            verdicts_by_split[faces[0].split].append(verdict)
        elif image_id in photo_ids:
            other_photo_count += 1
        else:
            root = selection.workspace.root
            raise UserError(f"{where}: {image_id} is no photo or finished morph of those chosen in {root}")
    return verdicts_by_split, other_photo_count
