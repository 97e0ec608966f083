"""Writing out every score for `evaluate --scores`.

Morph scores and thresholds are in the format of the MAP tool, and genuine scores in that of dasec/mvr.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TextIO
from urllib.parse import quote

import numpy as np

from raymorph.errors import UserError
from raymorph.metrics.results import Calibration
from raymorph.stages.evaluate.calibration import BonaFide
from raymorph.stages.evaluate.scoring import ScoreBlock, Scorer
from raymorph.storage import files
from raymorph.storage.hashing import digest, slug
from raymorph.storage.paths import Location, StoragePath, list_files, to_path
from raymorph.workspace.finished import FinishedRun
from raymorph.workspace.workspace import Workspace

LISTING = ".raymorph-scores.json"


class ScoreFolder:
    """The folder of `evaluate --scores`.

    A hidden listing names each file before it is written. So the next evaluation of the workspace can tell the
    files that it may replace, wherever this one was killed, from any that somebody else put there.
    """

    def __init__(self, location: Location, workspace: Workspace) -> None:
        self.root = to_path(location)
        self.workspace_id = digest(str(workspace.root))
        self.listed: list[str] = []

    def earlier_files(self) -> set[str]:
        """The files that the workspace's last evaluation listed. A folder with any other file is refused."""
        listing_file = self.root / LISTING
        listing = files.read_json(listing_file) if listing_file.is_file() else {}
        earlier = set(listing.get("files", ())) if listing.get("workspace") == self.workspace_id else set()
        present = [self.root.name] if self.root.is_file() else list_files(self.root, deep=True)
        foreign = [name for name in present if name not in earlier]
        if foreign:
            raise UserError(
                f"{self.root} is in use: {foreign[0]} is not a score file of this workspace; "
                "name a new or empty folder for --scores"
            )
        return earlier

    def clear(self) -> None:
        """Deletes the earlier scores."""
        earlier = self.earlier_files()
        with files.explaining_disk_errors(self.root):
            for name in earlier.intersection(list_files(self.root, deep=True)):
                (self.root / name).unlink()
            if isinstance(self.root, Path):
                _remove_empty_folders(self.root, earlier)

    def add_file(self, name: str) -> StoragePath:
        """Lists a file that is about to be written, and returns its path. The first call deletes the earlier scores."""
        if not self.listed:
            self.clear()
        self.listed.append(name)
        files.replace(self.root / LISTING, files.json_bytes({"workspace": self.workspace_id, "files": self.listed}))
        return self.root / name


@contextmanager
def open_score_folder(location: Location | None, workspace: Workspace) -> Iterator[ScoreFolder | None]:
    """Checks the folder at once, and keeps other evaluations out of it. Yields None if there is no `location`."""
    if not location:
        yield None
        return
    folder = ScoreFolder(location, workspace)
    with workspace.exclusive(f"writing scores to {folder.root}"):
        folder.earlier_files()
        yield folder
        if not folder.listed:
            folder.clear()


def _remove_empty_folders(root: Path, file_names: set[str]) -> None:
    """Removes the folders that held these files, deepest first. One that holds a user's hidden file stays."""
    folders = {root / parent for name in file_names for parent in PurePosixPath(name).parents}
    for folder in sorted(folders, reverse=True):
        if root in folder.resolve().parents:
            files.remove_half_written(folder)
            with suppress(OSError):
                folder.rmdir()


class _MorphScoreFile(NamedTuple):
    """The open file of one system's morph scores in one medium."""

    medium: str
    system_index: int
    stream: TextIO


class ScoreWriter:
    """Writes one run's scores, in each system's own unit and with every digit."""

    def __init__(self, scorer: Scorer, morph_files: list[_MorphScoreFile]) -> None:
        self._calibrations = scorer.bona_fide.calibrations
        self._probes_per_subject = scorer.probes_per_subject
        self._subject_names = _subject_names(scorer.bona_fide)
        self._morph_files = morph_files

    def write(self, block: ScoreBlock) -> None:
        """Writes a line for each scored morph and subject: the morph's id, the subject, and a score for each probe."""
        rows = np.flatnonzero(block.has_probes)
        line_starts = []
        for row in rows:
            for subject in self._subject_names[block.pairs[row]]:
                line_starts.append(f"{block.morph_ids[row]}\t{subject}")
        for file in self._morph_files:
            sign = self._calibrations[file.system_index].sign
            scores = sign * block.morph_scores[file.medium][rows, file.system_index]
            scores_by_line = scores.reshape(-1, self._probes_per_subject).tolist()
            for line_start, probe_scores in zip(line_starts, scores_by_line, strict=True):
                file.stream.write("\t".join([line_start, *map(str, probe_scores)]) + "\r\n")


@contextmanager
def open_score_writer(folder: ScoreFolder, scorer: Scorer, finished: FinishedRun) -> Iterator[ScoreWriter]:
    """Writes a run's thresholds and genuine scores, and opens the files for its morph scores.

    Each medium gets a folder, PAIR_SET/RUN/MEDIUM.
    """
    bona_fide = scorer.bona_fide
    with ExitStack() as stack:
        morph_files = []
        for medium in bona_fide.morph_specs:
            subfolder = f"{slug(finished.pair_set.name)}/{finished.run.name}/{medium}"
            for name, contents in _threshold_files(bona_fide.calibrations).items():
                files.replace(folder.add_file(f"{subfolder}/{name}"), contents)
            for system_index, calibration in enumerate(bona_fide.calibrations):
                stem = f"{subfolder}/{_file_stem(calibration.system)}"
                genuine_scores = calibration.sign * calibration.genuine_scores[medium]
                files.replace(folder.add_file(f"{stem}_bonafide.csv"), _genuine_file(bona_fide, genuine_scores))
                stream = stack.enter_context(files.writing(folder.add_file(f"{stem}.txt")))
                morph_files.append(_MorphScoreFile(medium, system_index, stream))
        yield ScoreWriter(scorer, morph_files)


def _subject_names(bona_fide: BonaFide) -> np.ndarray:
    """The subject of each face, percent-encoded so that no name holds a separator."""
    return np.array([quote(face.subject) for face in bona_fide.faces])


def _file_stem(system: str) -> str:
    return re.sub(r"[^\w.-]", "_", system)


def _genuine_file(bona_fide: BonaFide, scores: np.ndarray) -> bytes:
    """A line for each genuine comparison: the source's subject and face id, the probe's, and the score."""
    subjects = _subject_names(bona_fide)
    faces = bona_fide.faces
    lines = (
        f"{subjects[source]};{faces[source].face_id};{subjects[probe]};{faces[probe].face_id};{score}\n"
        for (source, probe), score in zip(bona_fide.genuine_pairs.tolist(), scores.tolist(), strict=True)
    )
    return "".join(lines).encode()


def _threshold_files(calibrations: list[Calibration]) -> dict[str, bytes]:
    """The MAP tool's thresholds file for each FMR, by its name. That of the first FMR has the tool's default name."""
    contents = {}
    for fmr in calibrations[0].thresholds:
        thresholds = {}
        for calibration in calibrations:
            is_similarity = not calibration.is_distance
            thresholds[_file_stem(calibration.system)] = [calibration.native_threshold(fmr).value, is_similarity]
        name = "FRS_Info.json" if fmr == calibrations[0].first_fmr else f"FRS_Info_{fmr:g}.json"
        contents[name] = files.json_bytes(thresholds)
    return contents
