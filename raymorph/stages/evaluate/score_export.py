"""An evaluation's scores as the MAP tool reads them, with genuine scores as dasec/mvr does."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from urllib.parse import quote

import numpy as np

from raymorph.errors import UserError
from raymorph.metrics.results import Calibration
from raymorph.stages.evaluate.calibration import BonaFide
from raymorph.stages.evaluate.scoring import Block, Scorer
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
        self.owner = digest(str(workspace.root))
        self.listed: list[str] = []

    def earlier_files(self) -> set[str]:
        """The files that the workspace's last evaluation listed. A folder with any other file is refused."""
        listing = files.read_json(self.root / LISTING) if (self.root / LISTING).is_file() else {}
        earlier = set(listing.get("files", ())) if listing.get("workspace") == self.owner else set()
        present = [self.root.name] if self.root.is_file() else list_files(self.root, deep=True)
        if others := [name for name in present if name not in earlier]:
            raise UserError(
                f"{self.root} is in use: {others[0]} is no score file of this workspace; "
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

    def new_file(self, name: str) -> StoragePath:
        """Lists a file that is about to be written, and returns its path. The earlier scores go before the first."""
        if not self.listed:
            self.clear()
        self.listed.append(name)
        files.replace(self.root / LISTING, files.json_bytes({"workspace": self.owner, "files": self.listed}))
        return self.root / name


@contextmanager
def open_score_folder(location: Location | None, workspace: Workspace) -> Iterator[ScoreFolder | None]:
    """Checks the folder at once, and keeps other evaluations out of it. Gives None if no scores are wanted."""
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


@contextmanager
def score_files(folder: ScoreFolder, scorer: Scorer, finished: FinishedRun) -> Iterator[Callable[[Block], None]]:
    """Gives a function that writes a block of a run's scores, in each system's own unit and with every digit."""
    bona_fide = scorer.bona_fide
    subjects = np.array([quote(face.subject) for face in bona_fide.faces])
    with ExitStack() as stack:
        outputs = []
        for medium in bona_fide.readings:
            prefix = f"{slug(finished.pair_set.name)}/{finished.run.name}/{medium}"
            for name, data in _threshold_files(bona_fide.calibrations).items():
                files.replace(folder.new_file(f"{prefix}/{name}"), data)
            for column, calibration in enumerate(bona_fide.calibrations):
                stem = f"{prefix}/{_stem(calibration)}"
                sign = -1 if calibration.is_distance else 1
                genuine = _genuine_file(bona_fide, subjects, sign * calibration.genuine[medium])
                files.replace(folder.new_file(f"{stem}_bonafide.csv"), genuine)
                file = stack.enter_context(files.writing(folder.new_file(f"{stem}.txt")))
                outputs.append((medium, column, sign, file))

        def write(block: Block) -> None:
            rows = np.flatnonzero(block.probed)
            starts = [f"{block.ids[row]}\t{subject}" for row in rows for subject in subjects[block.pairs[row]]]
            for medium, column, sign, file in outputs:
                scores = (sign * block.morphs[medium][rows, column]).reshape(-1, scorer.probes.shape[1]).tolist()
                for start, probe_scores in zip(starts, scores, strict=True):
                    file.write("\t".join([start, *map(str, probe_scores)]) + "\r\n")

        yield write


def _stem(calibration: Calibration) -> str:
    return re.sub(r"[^\w.-]", "_", calibration.system)


def _genuine_file(bona_fide: BonaFide, subjects: np.ndarray, scores: np.ndarray) -> bytes:
    faces = bona_fide.faces
    lines = (
        f"{subjects[a]};{faces[a].face_id};{subjects[b]};{faces[b].face_id};{score}\n"
        for (a, b), score in zip(bona_fide.genuine.tolist(), scores.tolist(), strict=True)
    )
    return "".join(lines).encode()


def _threshold_files(calibrations: list[Calibration]) -> dict[str, bytes]:
    """The MAP tool's thresholds file for each FMR, by its name."""
    contents = {}
    for number, fmr in enumerate(calibrations[0].thresholds):
        limits = {
            _stem(calibration): [calibration.own_threshold(fmr).value, not calibration.is_distance]
            for calibration in calibrations
        }
        contents[f"FRS_Info_{fmr:g}.json" if number else "FRS_Info.json"] = files.json_bytes(limits)
    return contents
