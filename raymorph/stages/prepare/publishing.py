"""The last steps of `prepare`: giving the new subjects their splits, and storing the outcome."""

from collections.abc import Sequence
from typing import Any

from raymorph.faces.splits import assign_splits
from raymorph.recognition.installed import InstalledSystem
from raymorph.settings import Prepare
from raymorph.stages.embeddings.reading import EmbeddingSpec
from raymorph.stages.prepare.crops import CROPPING
from raymorph.stages.prepare.declarations import Declarations
from raymorph.stages.prepare.intake import Intake
from raymorph.storage import files
from raymorph.storage.hashing import digest
from raymorph.storage.paths import StoragePath
from raymorph.workspace import inventory
from raymorph.workspace.tables import EMBEDDINGS, FACES, REJECTS, parquet_bytes, read_table
from raymorph.workspace.upgrade import splits_of_format_2
from raymorph.workspace.workspace import MARKER, Workspace

_FIRST_FORMAT_WITH_ROSTERS = 3


def add_to_roster(intake: Intake, shares: tuple[float, ...], seed: int) -> None:
    """Enters the new faces in the collection's roster, and gives each new subject its split."""
    holdings = intake.holdings
    labels = intake.new.values()
    subjects = {label.subject for label in labels}
    settled_splits = dict(holdings.roster.splits)
    for subject in subjects & holdings.splits.keys():  # They may be stored in another collection.
        settled_splits[subject] = holdings.splits[subject]

    predates_rosters = holdings.workspace.first_format < _FIRST_FORMAT_WITH_ROSTERS
    was_prepared_before = holdings.collection in holdings.records
    labels_fix_a_split = any(label.split or label.role == "train" for label in labels)
    if predates_rosters and was_prepared_before and not labels_fix_a_split:
        settled_splits |= splits_of_format_2({*settled_splits, *subjects}, settled_splits, shares, seed)

    splits = assign_splits(labels, settled_splits, shares, seed)
    for source, label in intake.new.items():
        holdings.roster.add(intake.file_ids[source], label.subject, splits[label.subject])


def publish(
    intake: Intake,
    staged_parts: Sequence[StoragePath],
    declarations: Declarations,
    settings: Prepare,
    dlib: InstalledSystem,
) -> None:
    """Stores the collection's record, roster, rejects and new faces, and empties `staging/`.

    The roster is stored before the faces, so that a kill in between cannot move a subject to another split.
    """
    holdings = intake.holdings
    workspace = holdings.workspace
    has_subjects = bool(holdings.roster.splits)
    record_file = workspace.collection_file(holdings.collection)
    record = settings.recorded("check_identities") | declarations._asdict()
    reject_rows = [intake.rejects[source]._asdict() for source in sorted(intake.rejects)]

    with inventory.changing(workspace, f"collections/{record_file.name}", "faces/"):
        files.replace(record_file, files.json_bytes(record))
        if has_subjects:
            holdings.roster.store(workspace)
        files.replace(holdings.rejects_part, parquet_bytes(REJECTS, reject_rows, CROPPING))
        if intake.new:
            _store_faces(intake, staged_parts, EmbeddingSpec(dlib))
    if has_subjects:  # Until there are some, the marker may change, as another preset can still be chosen.
        inventory.add_new_files(workspace, (MARKER,))
    if staged_parts:
        for part in workspace.parts("staging"):
            part.unlink()


def _store_faces(intake: Intake, staged_parts: Sequence[StoragePath], spec: EmbeddingSpec) -> None:
    """Stores the new faces and their embeddings, which the next `prepare` checks its photos against."""
    workspace = intake.holdings.workspace
    splits = intake.holdings.roster.splits
    new_faces = [intake.new_face(source) for source in intake.new]
    unembedded_ids = {face.face_id for face in workspace.lacking("embeddings", spec.key, new_faces)}
    unstored = {face.face_id: face for face in new_faces}

    for part in staged_parts:
        rows = []
        for crop in read_table(part).to_pylist():
            # A face may be staged twice, by a worker that outlived its driver. Only the first is stored.
            face = unstored.pop(crop["face_id"], None)
            if face is not None:
                face = face._replace(split=splits[face.subject])
                rows.append(crop | face._asdict())
        if rows:
            files.put_once(workspace.part("faces", _digest_of_ids(rows)), parquet_bytes(FACES, rows))
        unembedded_rows = [row for row in rows if row["face_id"] in unembedded_ids]
        if unembedded_rows:
            _store_embeddings(workspace, unembedded_rows, spec)


def _store_embeddings(workspace: Workspace, face_rows: Sequence[dict[str, Any]], spec: EmbeddingSpec) -> None:
    part = workspace.part("embeddings", f"{spec.key}-{_digest_of_ids(face_rows)}")
    rows = (row | {"key": spec.key, "system": spec.label} for row in face_rows)
    files.put_once(part, parquet_bytes(EMBEDDINGS, rows))


def _digest_of_ids(face_rows: Sequence[dict[str, Any]]) -> str:
    return digest([row["face_id"] for row in face_rows])
