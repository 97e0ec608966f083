"""The morphs and the bona fide images that make a data set for detectors."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from raymorph.errors import UserError, suggest
from raymorph.faces.comparisons import choose_probes
from raymorph.faces.labels import SPLITS, Face
from raymorph.faces.names import normal_name
from raymorph.mad.framing import Framing, shared_framing
from raymorph.mad.run_names import readable_names
from raymorph.settings import DatasetChoice
from raymorph.storage.paths import map_in_threads
from raymorph.workspace.finished import FinishedRun, finished_runs
from raymorph.workspace.runs import Run, Shard
from raymorph.workspace.tables import read_table
from raymorph.workspace.workspace import Workspace


@dataclass(frozen=True)
class Selection:
    """The chosen runs, and the photos that belong beside their morphs."""

    workspace: Workspace
    finished: list[FinishedRun]
    """The chosen runs, each once for every pair set that it has morphed."""
    left_out: list[str]
    """A sentence for each run that could not be used."""
    names: dict[str, str]
    """Each run's readable name, by its stored name."""
    faces: list[Face]
    """The photos of each split and collection that has morphs, but for those that may only train a generator."""
    sources: dict[str, Face]
    """The photos that went into a morph, by face id."""
    framing: Framing

    @property
    def runs(self) -> dict[str, Run]:
        """The chosen runs, by their stored names."""
        return {finished.run.name: finished.run for finished in self.finished}

    @property
    def runs_by_readable_name(self) -> dict[str, Run]:
        return {self.names[name]: run for name, run in self.runs.items()}

    @property
    def splits(self) -> list[str]:
        """The splits that have morphs."""
        with_morphs = {face.split for face in self.sources.values()}
        return [split for split in SPLITS if split in with_morphs]

    @cached_property
    def bona_fide(self) -> list[Face]:
        """The photos that could go into a morph. Probes are left out, as their expression or setting may differ."""
        return [face for face in self.faces if face.is_source]

    def probe_of(self) -> dict[str, Face]:
        """A live photo for each photo that has one, by face id."""
        probe_indices = choose_probes(self.faces, self.framing.seed, 1)[:, 0].tolist()
        probe_of = {}
        for face, probe_index in zip(self.faces, probe_indices, strict=True):
            if probe_index >= 0:
                probe_of[face.face_id] = self.faces[probe_index]
        return probe_of

    def morphs(self, *columns: str) -> Iterator[tuple[Run, Shard, pa.Table]]:
        """Each shard of morphs: its run, the shard, and a table of these columns."""
        return _morph_tables(self.workspace, self.finished, columns)


def select(workspace: Workspace, settings: DatasetChoice) -> Selection:
    """The data set that the settings choose. It is refused if a subject would be in two of its splits."""
    all_finished, left_out = finished_runs(workspace)
    if not all_finished:
        raise UserError(f"{workspace.root} has no finished morphs; first run: raymorph generate {workspace.root}")
    # All runs are named together, so that a run has the same name whatever is chosen with it.
    names = readable_names(finished.run for finished in all_finished)
    chosen = _chosen_runs(all_finished, names, settings)

    all_faces = workspace.faces()
    source_ids, morph_subjects = _morph_sources(workspace, chosen)
    sources = workspace.faces_by_id(sorted(source_ids), all_faces)
    faces = _faces_beside(sources, all_faces)
    photo_subjects = {(face.subject, face.split) for face in faces}
    _check_splits_are_disjoint(workspace, morph_subjects | photo_subjects)

    runs = [finished.run for finished in chosen]
    master_size = workspace.collection(sources[0].collection)["master_size"]
    return Selection(
        workspace=workspace,
        finished=chosen,
        left_out=left_out,
        names={run.name: names[run.name] for run in runs},
        faces=faces,
        sources={face.face_id: face for face in sources},
        framing=shared_framing(runs, master_size, settings.size, settings.medium, settings.seed),
    )


def _chosen_runs(candidates: list[FinishedRun], names: Mapping[str, str], settings: DatasetChoice) -> list[FinishedRun]:
    """The runs that `--pairs` and `--methods` choose."""

    def aliases(run: Run) -> set[str]:
        """The names by which `--methods` can choose a run."""
        return {run.method, run.name, names[run.name]}

    if settings.pairs:
        _check_known(settings.pairs, {finished.pair_set.name for finished in candidates}, "pair set")
        candidates = [finished for finished in candidates if finished.pair_set.name in settings.pairs]
    if settings.methods:
        methods = [name.lower() for name in settings.methods]
        all_aliases = {alias for finished in candidates for alias in aliases(finished.run)}
        _check_known(methods, all_aliases, "method or run")
        candidates = [finished for finished in candidates if aliases(finished.run).intersection(methods)]
    return candidates


def _check_known(names: Sequence[str], known_names: set[str], noun: str) -> None:
    """Refuses a name that is not known. `noun` says what it should be the name of."""
    for name in names:
        if name not in known_names:
            hint = suggest(name, known_names) or f"; there are: {', '.join(sorted(known_names))}"
            raise UserError(f'no {noun} "{name}" has finished morphs{hint}')


def _faces_beside(sources: Sequence[Face], all_faces: Sequence[Face]) -> list[Face]:
    """The photos that share a split and a collection with a morph's source, and are not for training only."""
    origins = {(face.split, face.collection) for face in sources}
    return [face for face in all_faces if (face.split, face.collection) in origins and face.role != "train"]


def _morph_tables(
    workspace: Workspace, chosen: Sequence[FinishedRun], columns: Sequence[str]
) -> Iterator[tuple[Run, Shard, pa.Table]]:
    shards = [(finished.run, shard) for finished in chosen for shard in finished.shards]
    parts = [workspace.part("morphs", shard.name) for _, shard in shards]
    tables = map_in_threads(lambda part: read_table(part, columns), parts)
    for (run, shard), table in zip(shards, tables, strict=True):
        yield run, shard, table


def _morph_sources(workspace: Workspace, chosen: Sequence[FinishedRun]) -> tuple[set[str], set[tuple[str, str]]]:
    """The ids of the faces that the morphs were made of, and their subjects, each with its morph's split."""
    face_ids: set[str] = set()
    subjects: set[tuple[str, str]] = set()
    for _, _, table in _morph_tables(workspace, chosen, ["split", "face_a", "face_b", "subject_a", "subject_b"]):
        columns = table.to_pydict()
        for side in ("a", "b"):
            face_ids.update(columns[f"face_{side}"])
            subjects.update(zip(columns[f"subject_{side}"], columns["split"], strict=True))
    return face_ids, subjects


def _check_splits_are_disjoint(workspace: Workspace, subjects: set[tuple[str, str]]) -> None:
    """Refuses a subject who is in two splits. `subjects` pairs each subject with the split of each of its images."""
    splits_of = defaultdict(set)
    for subject, split in subjects:
        splits_of[normal_name(subject)].add(split)
    for subject, splits in sorted(splits_of.items()):
        if len(splits) > 1:
            raise UserError(
                f'the subject "{subject}" would be in two splits ({" and ".join(sorted(splits))}), as {workspace.root} '
                "has its photos or morphs in both; prepare the photos into a new workspace"
            )
