"""FR scores of morphs, gathered into arrays from a file for each system."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from raymorph.errors import UserError, suggest
from raymorph.faces.names import name_key
from raymorph.faces.subject_cells import SubjectCells
from raymorph.metrics.intervals import NOBODY
from raymorph.scores.morph_file import MorphScores, read_morph_file
from raymorph.scores.thresholds import Threshold
from raymorph.storage.paths import StoragePath, list_files

MAX_EMPTY_SCORES = 50_000_000
"""The limit for the padding that gives every morph of a system as many subjects and scores as the largest."""
_SUFFIXES = (".txt", ".csv", ".tsv")
_MORPH_FILE_ENDINGS = ("", "_mvr")


@dataclass(frozen=True)
class Attempts:
    """The scores of all systems, in the shapes that `vulnerability.outcomes` takes."""

    scores: np.ndarray
    """(morphs, systems, subjects, probes), padded with NaN. Higher means more alike."""
    probes: np.ndarray
    """(morphs, subjects): how many scores each subject has."""
    subjects: np.ndarray
    """A row for each morph, with the numbers of the people in it."""
    are_subjects_named: bool
    """False if subjects are only called S1, S2 and so on. Each morph then counts as having people of its own."""


def find_file(folder: StoragePath, system: str, endings: Sequence[str]) -> StoragePath | None:
    """The file whose name is the system's, an ending and a table's suffix. Earlier endings are preferred."""
    file_names = list_files(folder)
    for ending in endings:
        accepted_keys = {name_key(f"{system}{ending}{suffix}") for suffix in _SUFFIXES}
        matches = [name for name in file_names if name_key(name) in accepted_keys]
        if len(matches) > 1:
            raise UserError(f'{folder} has {" and ".join(matches)} for "{system}"; move one away')
        if matches:
            return folder / matches[0]
    return None


def read_attempts(
    folder: StoragePath, thresholds: Mapping[str, Threshold], form: str | None, note: Callable[[str], None]
) -> Attempts:
    """The scores in each system's file. All files must have the same morphs, subjects and numbers of probes."""
    paths = {system: _find_morph_file(folder, system) for system in thresholds}
    subject_cells = SubjectCells()
    grid = None
    for system_index, (system, threshold) in enumerate(thresholds.items()):
        morph_scores = read_morph_file(paths[system], threshold, form, subject_cells, note)
        if grid is None:
            grid = _ScoreGrid(paths[system], morph_scores, system_count=len(thresholds))
        grid.fill(system_index, paths[system], morph_scores)
        grid.scores[:, system_index] *= threshold.sign
        del morph_scores  # Only one file is in memory at a time.
    assert grid is not None

    morph_count, most_subjects = grid.subjects.shape
    are_subjects_named = grid.subject_count > most_subjects
    subjects = grid.subjects if are_subjects_named else np.arange(morph_count)[:, None]
    return Attempts(grid.scores, grid.probes, subjects, are_subjects_named)


def _find_morph_file(folder: StoragePath, system: str) -> StoragePath:
    if path := find_file(folder, system, _MORPH_FILE_ENDINGS):
        return path
    hint = suggest(f"{system}.txt", list_files(folder)) or "; add it, or take the system out of the thresholds"
    raise UserError(f"{folder} has no {system}.txt or {system}.csv{hint}")


class _ScoreGrid:
    """The arrays of `Attempts` while they are filled. The first system's file lays them out, and others must fit."""

    def __init__(self, first_path: StoragePath, morph_scores: MorphScores, system_count: int) -> None:
        self.first_path = first_path
        subjects_by_morph = _subjects_by_morph(first_path, morph_scores)
        self.morphs = set(subjects_by_morph)
        self.slots: dict[tuple[str, str], tuple[int, int]] = {}
        """For each morph and subject, the morph's index and the subject's index within that morph."""
        for morph_index, morph in enumerate(sorted(self.morphs)):
            for subject_index, subject in enumerate(subjects_by_morph[morph]):
                self.slots[morph, subject] = (morph_index, subject_index)

        morph_count = len(self.morphs)
        most_subjects = max(len(subjects) for subjects in subjects_by_morph.values())
        probe_counts = [len(probe_scores.scores) for probe_scores in morph_scores.values()]
        most_probes = max(probe_counts)
        if morph_count * most_subjects * most_probes - sum(probe_counts) > MAX_EMPTY_SCORES:
            raise UserError(
                f"{first_path}: its {morph_count:,} morphs are too unequal, with up to {most_subjects:,} subjects and "
                f"{most_probes:,} scores a subject; check the ids, or score the largest morphs on their own"
            )

        subject_names = sorted({subject for _, subject in morph_scores})
        subject_numbers = {subject: number for number, subject in enumerate(subject_names)}
        self.subject_count = len(subject_names)
        self.scores = np.full((morph_count, system_count, most_subjects, most_probes), np.nan)
        self.probes = np.zeros((morph_count, most_subjects), int)
        self.subjects = np.full((morph_count, most_subjects), NOBODY)
        self.first_file_lines = np.zeros((morph_count, most_subjects), int)
        for (morph, subject), probe_scores in morph_scores.items():
            slot = self.slots[morph, subject]
            self.probes[slot] = len(probe_scores.scores)
            self.subjects[slot] = subject_numbers[subject]
            self.first_file_lines[slot] = probe_scores.line

    def fill(self, system_index: int, path: StoragePath, morph_scores: MorphScores) -> None:
        """Puts in the scores of one system, and refuses them unless they fit the first file exactly."""
        first_name = self.first_path.name
        for (morph, subject), (line, scores) in morph_scores.items():
            slot = self.slots.get((morph, subject))
            if slot is None:
                unknown = f'subject "{subject}" of "{morph}"' if morph in self.morphs else f'morph "{morph}"'
                raise UserError(f"{path} line {line}: {first_name} has no {unknown}; all files need the same ids")
            if len(scores) != self.probes[slot]:
                raise UserError(
                    f'{path} line {line}: "{morph}" has {len(scores)} scores for "{subject}", and '
                    f"{self.probes[slot]} in {first_name}; write nan for a failure to acquire"
                )
            morph_index, subject_index = slot
            self.scores[morph_index, system_index, subject_index, : len(scores)] = scores
        self._check_nothing_is_missing(path, morph_scores)

    def _check_nothing_is_missing(self, path: StoragePath, morph_scores: MorphScores) -> None:
        for (morph, subject), slot in self.slots.items():
            if (morph, subject) not in morph_scores:
                where = f"{self.first_path} line {self.first_file_lines[slot]}"
                raise UserError(f'{where}: {path.name} lacks "{subject}" of "{morph}"; add it')


def _subjects_by_morph(path: StoragePath, morph_scores: MorphScores) -> dict[str, list[str]]:
    """The subjects of each morph in a file. A morph with only one is refused."""
    subjects_by_morph = defaultdict(list)
    for morph, subject in morph_scores:
        subjects_by_morph[morph].append(subject)
    for morph, subjects in subjects_by_morph.items():
        if len(subjects) == 1:
            line = morph_scores[morph, subjects[0]].line
            raise UserError(f'{path} line {line}: the morph "{morph}" has one subject; add the line of its other one')
    return subjects_by_morph
