"""The morphs and the bona fide images that make a data set for detectors."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from raymorph.errors import UserError, suggest
from raymorph.faces.comparisons import probes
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
    left_out: list[str]
    """A sentence for each run that could not be used."""
    names: dict[str, str]
    """Each run's readable name, by its stored name."""
    faces: list[Face]
    """In each split that has morphs, the photos of those morphs' collections, without those for training only."""
    sources: dict[str, Face]
    """The photos that went into a morph, by face id."""
    framing: Framing

    @property
    def runs(self) -> dict[str, Run]:
        return {finished.run.name: finished.run for finished in self.finished}

    @property
    def splits(self) -> list[str]:
        """The splits that have morphs."""
        with_morphs = {face.split for face in self.sources.values()}
        return [split for split in SPLITS if split in with_morphs]

    @cached_property
    def bona_fide(self) -> list[Face]:
        """Photos that could go into a morph. Probes may differ from those in expression or setting."""
        return [face for face in self.faces if face.is_source]

    def probe_of(self) -> dict[str, Face]:
        """A live photo for each photo that has one, by face id."""
        indices = probes(self.faces, self.framing.seed, 1)[:, 0].tolist()
        return {face.face_id: self.faces[index] for face, index in zip(self.faces, indices, strict=True) if index >= 0}

    def morphs(self, *columns: str) -> Iterator[tuple[Run, Shard, pa.Table]]:
        """These columns of each shard's morphs."""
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
    with_morphs = {(face.split, face.collection) for face in sources}
    faces = [face for face in all_faces if (face.split, face.collection) in with_morphs and face.role != "train"]
    _check_splits_are_disjoint(workspace, morph_subjects | {(face.subject, face.split) for face in faces})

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
    def aliases(run: Run) -> set[str]:
        return {run.method, run.name, names[run.name]}

    if settings.pairs:
        _check_known(settings.pairs, {finished.pair_set.name for finished in candidates}, "pair set")
        candidates = [finished for finished in candidates if finished.pair_set.name in settings.pairs]
    if settings.methods:
        methods = [name.lower() for name in settings.methods]
        _check_known(methods, {alias for finished in candidates for alias in aliases(finished.run)}, "method or run")
        candidates = [finished for finished in candidates if aliases(finished.run).intersection(methods)]
    return candidates


def _check_known(wanted: Sequence[str], known: set[str], what: str) -> None:
    for name in wanted:
        if name not in known:
            hint = suggest(name, known) or f"; there are: {', '.join(sorted(known))}"
            raise UserError(f'no {what} "{name}" has finished morphs{hint}')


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
    """`subjects` has each subject with every split that one of its images is in."""
    splits_of = defaultdict(set)
    for subject, split in subjects:
        splits_of[normal_name(subject)].add(split)
    for subject, splits in sorted(splits_of.items()):
        if len(splits) > 1:
            raise UserError(
                f'the subject "{subject}" would be in two splits ({" and ".join(sorted(splits))}), as {workspace.root} '
                "has its photos or morphs in both; prepare the photos into a new workspace"
            )
