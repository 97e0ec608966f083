"""The faces that are cropped but not yet stored, as they are read back from `staging/`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.stages.prepare.intake import Intake
from raymorph.stages.prepare.photo_transfer import UNEXPECTED_ERROR
from raymorph.storage.paths import StoragePath
from raymorph.workspace.tables import read_table


@dataclass(frozen=True)
class Arrival:
    """A face that is cropped but not stored, with what the identity checks need of it."""

    face: Face
    embedding: np.ndarray
    thumbnail: bytes
    pixels: int
    """The number of pixels in its photo."""


def collect_arrivals(intake: Intake, staged_parts: Sequence[StoragePath]) -> list[Arrival]:
    """An arrival for each new photo that gave a crop. The intake's other new photos become rejects."""
    awaited_sources = {intake.file_ids[source]: source for source in intake.new}
    arrivals = []
    for part in staged_parts:
        table = read_table(part, ["face_id", "reason", "thumbnail", "pixels", "embedding"])
        rows = table.drop_columns("embedding").to_pylist()
        for row, embedding in zip(rows, table["embedding"].to_numpy(), strict=True):
            source = awaited_sources.pop(row["face_id"], None)
            if source is None:  # It was staged twice, or by an unfinished command on other photos.
                continue
            if row["reason"]:
                _reject_uncropped(intake, source, row["reason"])
            else:
                arrivals.append(Arrival(intake.new_face(source), embedding, row["thumbnail"], row["pixels"]))
    if awaited_sources:
        raise UserError(f"files vanished from {intake.holdings.workspace.root / 'staging'}; run the command again")
    return arrivals


def _reject_uncropped(intake: Intake, source: str, reason: str) -> None:
    """Rejects a photo that gave no crop. If it once gave a face that is now lost, the roster stops expecting that."""
    file_id = intake.file_ids[source]
    is_worth_retrying = reason.startswith(UNEXPECTED_ERROR)
    intake.reject(source, reason, None if is_worth_retrying else file_id)
    intake.holdings.roster.subjects.pop(file_id, None)
