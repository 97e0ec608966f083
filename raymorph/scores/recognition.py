"""FR scores of morphs, gathered from a file for each system."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from raymorph.errors import UserError, suggest
from raymorph.faces.names import name_key
from raymorph.faces.subject_cells import SubjectCells
from raymorph.metrics.intervals import NOBODY
from raymorph.scores.morph_file import Entry, read_morph_file
from raymorph.scores.thresholds import Threshold
from raymorph.storage.paths import StoragePath, list_files

MOST_EMPTY_SCORES = 50_000_000
"""The limit for the padding that gives every morph of a system as many subjects and scores as the largest."""
_SUFFIXES = (".txt", ".csv", ".tsv")


@dataclass(frozen=True)
class Attempts:
    """The scores of all systems, in the shapes that `vulnerability.outcomes` takes. Higher means more alike."""

    scores: np.ndarray
    probes: np.ndarray
    subjects: np.ndarray
    names_people: bool
    """False if subjects are only called S1, S2 and so on. Each morph then counts as having people of its own."""


def find_file(folder: StoragePath, system: str, endings: Sequence[str]) -> StoragePath | None:
    """The file named after the system with the first of the `endings` that any has."""
    files = list_files(folder)
    for ending in endings:
        wanted = {name_key(f"{system}{ending}{suffix}") for suffix in _SUFFIXES}
        fits = [name for name in files if name_key(name) in wanted]
        if len(fits) > 1:
            raise UserError(f'{folder} has {" and ".join(fits)} for "{system}"; move one away')
        if fits:
            return folder / fits[0]
    return None


def read_attempts(
    folder: StoragePath, thresholds: Mapping[str, Threshold], form: str | None, note: Callable[[str], None]
) -> Attempts:
    """The scores in each system's file. All files must have the same morphs, subjects and numbers of probes."""
    paths = [_morph_file(folder, system) for system in thresholds]
    subject_cells = SubjectCells()
    grid = None
    for system_index, (path, threshold) in enumerate(zip(paths, thresholds.values(), strict=True)):
        entries = read_morph_file(path, threshold, form, subject_cells, note)
        grid = grid or _Grid(path, entries, len(paths))
        grid.fill(system_index, path, entries)
        grid.scores[:, system_index] *= threshold.sign
        entries.clear()
    assert grid is not None

    morph_count, most_subjects = grid.subjects.shape
    names_people = grid.people > most_subjects
    subjects = grid.subjects if names_people else np.arange(morph_count)[:, None]
    return Attempts(grid.scores, grid.probes, subjects, names_people)


def _morph_file(folder: StoragePath, system: str) -> StoragePath:
    if path := find_file(folder, system, ("", "_mvr")):
        return path
    hint = suggest(f"{system}.txt", list_files(folder)) or "; add it, or take the system out of the thresholds"
    raise UserError(f"{folder} has no {system}.txt or {system}.csv{hint}")


class _Grid:
    """The array of all scores. The first system's file lays it out, and the other files must fit it."""

    def __init__(self, path: StoragePath, entries: Mapping[tuple[str, str], Entry], systems: int) -> None:
        self.path = path
        subjects_of = defaultdict(list)
        for morph, subject in entries:
            subjects_of[morph].append(subject)
        self.morphs = set(subjects_of)
        self.slots: dict[tuple[str, str], tuple[int, int]] = {}
        """For each morph and subject, the morph's index and the subject's index within it."""
        for morph, subjects in subjects_of.items():
            if len(subjects) == 1:
                where = f"{path} line {entries[morph, subjects[0]].line}"
                raise UserError(f'{where}: the morph "{morph}" has one subject; add the line of its other one')
        for morph_index, morph in enumerate(sorted(subjects_of)):
            for subject_index, subject in enumerate(subjects_of[morph]):
                self.slots[morph, subject] = (morph_index, subject_index)

        most_subjects = max(map(len, subjects_of.values()))
        counts = [len(entry.scores) for entry in entries.values()]
        if len(subjects_of) * most_subjects * max(counts) - sum(counts) > MOST_EMPTY_SCORES:
            raise UserError(
                f"{path}: its {len(subjects_of):,} morphs are too unequal, with up to {most_subjects:,} subjects and "
                f"{max(counts):,} scores a subject; check the ids, or score the largest morphs on their own"
            )
        numbers = {name: number for number, name in enumerate(sorted({subject for _, subject in entries}))}
        self.people = len(numbers)
        shape = (len(subjects_of), most_subjects)
        self.probes = np.zeros(shape, int)
        self.lines = np.zeros(shape, int)
        self.subjects = np.full(shape, NOBODY)
        for (morph, subject), entry in entries.items():
            slot = self.slots[morph, subject]
            self.probes[slot] = len(entry.scores)
            self.lines[slot] = entry.line
            self.subjects[slot] = numbers[subject]
        self.scores = np.full((len(subjects_of), systems, most_subjects, max(counts)), np.nan)

    def fill(self, system_index: int, path: StoragePath, entries: Mapping[tuple[str, str], Entry]) -> None:
        """Puts in the scores of one system."""
        for (morph, subject), (line, scores) in entries.items():
            slot = self.slots.get((morph, subject))
            if slot is None:
                unknown = f'subject "{subject}" of "{morph}"' if morph in self.morphs else f'morph "{morph}"'
                raise UserError(f"{path} line {line}: {self.path.name} has no {unknown}; all files need the same ids")
            if len(scores) != self.probes[slot]:
                raise UserError(
                    f'{path} line {line}: "{morph}" has {len(scores)} scores for "{subject}", and '
                    f"{self.probes[slot]} in {self.path.name}; write nan for a failure to acquire"
                )
            morph_index, subject_index = slot
            self.scores[morph_index, system_index, subject_index, : len(scores)] = scores
        for (morph, subject), slot in self.slots.items():
            if (morph, subject) not in entries:
                where = f"{self.path} line {self.lines[slot]}"
                raise UserError(f'{where}: {path.name} lacks "{subject}" of "{morph}"; add it')
