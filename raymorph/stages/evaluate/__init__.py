"""The `evaluate` command: measures how often each FR system accepts the morphs, and writes `metrics/` and the report.

For each collection the steps are:

1. `calibration`: set each system's thresholds on the bona fide photos.
2. `morph_embeddings`: embed the stored morphs on the cluster.
3. `scoring`: compare the morphs with their subjects' probes, block by block.
4. `aggregation` and `galleries`: turn those scores into figures and example pictures.
5. `score_export`: write the scores out, if the user asks for them.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from raymorph.errors import UserError
from raymorph.faces.attributes import Attributes
from raymorph.faces.labels import Face
from raymorph.metrics.results import MorphGroup
from raymorph.metrics.rows import metric_rows
from raymorph.recognition.catalog import find_systems, parse_named_numbers
from raymorph.recognition.installed import InstalledSystem
from raymorph.report.store import store_results
from raymorph.report.terminal import terminal_summary
from raymorph.report.vulnerability import VulnerabilityReport
from raymorph.settings import Evaluate
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.evaluate.aggregation import ScoreAggregator
from raymorph.stages.evaluate.calibration import calibrate
from raymorph.stages.evaluate.morph_embeddings import embed_morphs
from raymorph.stages.evaluate.score_export import ScoreFolder, open_score_folder, open_score_writer
from raymorph.stages.evaluate.scoring import Scorer
from raymorph.stages.progress import Outcome, how_to_open_report, note
from raymorph.storage.paths import Location, to_path
from raymorph.validation import check_settings
from raymorph.workspace import inventory
from raymorph.workspace.finished import FinishedRun, finished_runs
from raymorph.workspace.pair_sets import chosen_pair_sets
from raymorph.workspace.tables import METRICS, parquet_bytes
from raymorph.workspace.workspace import Workspace


def evaluate(location: Location, settings: Evaluate | None = None) -> Outcome:
    """Measures every finished run, and the worst-case bounds of the pair sets that have none.

    Embeddings are kept for the next evaluation. The metrics and the report are written anew each time.
    """
    workspace = Workspace.open(location)
    settings = check_settings(settings or workspace.settings.evaluate)
    settings = replace(settings, media=tuple(dict.fromkeys(settings.media)))  # A medium named twice counts once.
    # The sweeps' records say which systems helped to choose a model.
    inventory.require(workspace, "sweeps/", ending=(".json", ".yaml"))
    runs, left_out_notes = finished_runs(workspace)
    pair_sets = chosen_pair_sets(workspace, None)
    if left_out_notes and not runs:
        raise _no_morphs_error(location)
    systems = find_systems(settings.systems)
    faces = workspace.faces()
    given_thresholds = _given_thresholds(settings, systems)
    attributes = _read_attributes(settings, faces)

    groups: list[MorphGroup] = []
    with shared_cluster(), open_score_folder(settings.scores, workspace) as score_folder:
        for collection in sorted({pair_set.collection for pair_set in pair_sets}):
            collection_faces = [face for face in faces if face.collection == collection]
            bona_fide = calibrate(workspace, collection_faces, systems, given_thresholds, attributes, settings)
            shards = [shard for run in runs if run.pair_set.collection == collection for shard in run.shards]
            embed_morphs(workspace, shards, bona_fide.all_morph_specs, settings)
            for pair_set in pair_sets:
                if pair_set.collection == collection:
                    scorer = Scorer(workspace, pair_set, bona_fide, settings)
                    groups += _measure_pair_set(scorer, runs, faces, score_folder)
    if not any(group.figures for group in groups):
        raise _no_morphs_error(location)

    report = VulnerabilityReport(groups, left_out_notes, settings)
    rows = metric_rows(groups, settings.deployed)
    record = {"settings": settings.recorded(), "systems": [system.record() for system in systems]}
    metrics_file = parquet_bytes(METRICS, rows, record)
    store_results(workspace, "vulnerability", metrics_file, ("summary", "runs"), {"report": report})
    for text in terminal_summary(groups, report):
        note(text)

    summary = f"Wrote {len(rows)} rows to {location}/metrics, and the report."
    if settings.scores:
        summary += f" The scores are in {settings.scores}."
    return Outcome(summary, how_to_open_report(location, workspace.root))


def _measure_pair_set(
    scorer: Scorer, runs: Sequence[FinishedRun], faces: Sequence[Face], score_folder: ScoreFolder | None
) -> Iterator[MorphGroup]:
    """Measures those of the runs that morphed the scorer's pair set, or its worst-case bounds if none did."""
    pair_set_runs = [run for run in runs if run.pair_set.name == scorer.pair_set.name]
    if not pair_set_runs:
        yield from _measure_bounds(scorer)
    for run in pair_set_runs:
        yield from _measure_run(scorer, run, run.training_subjects(faces), score_folder)


def _measure_bounds(scorer: Scorer) -> list[MorphGroup]:
    """Measures a pair set's worst-case bounds, which need no morphs."""
    aggregator = ScoreAggregator(scorer, None, is_unseen=True)
    for block in scorer.bound_blocks():
        aggregator.add(block, np.ones(len(block.pairs), bool))
    return [aggregator.result()] if aggregator.count else []


def _measure_run(
    scorer: Scorer, run: FinishedRun, training_subjects: set[str], score_folder: ScoreFolder | None
) -> list[MorphGroup]:
    """Measures a run's morphs of unseen people, and separately those with a subject that its model trained on."""
    is_face_seen = np.array([face.subject in training_subjects for face in scorer.bona_fide.faces])
    unseen = ScoreAggregator(scorer, run, is_unseen=True)
    seen = ScoreAggregator(scorer, run, is_unseen=False)
    with ExitStack() as stack:
        score_writer = stack.enter_context(open_score_writer(score_folder, scorer, run)) if score_folder else None
        for block in scorer.morph_blocks(run):
            has_seen_subject = is_face_seen[block.pairs].any(1)
            unseen.add(block, ~has_seen_subject)
            seen.add(block, has_seen_subject)
            if score_writer:
                score_writer.write(block)
    return [aggregator.result() for aggregator in (unseen, seen) if aggregator.count]


def _given_thresholds(settings: Evaluate, systems: Sequence[InstalledSystem]) -> dict[str, float]:
    """The values of `--thresholds` by system, each checked against that system's kind of score."""
    thresholds = parse_named_numbers(settings.thresholds)
    comparators = {system.name: system.description.comparator for system in systems}
    for name, threshold in thresholds.items():
        if name not in comparators:
            raise UserError(
                f'--thresholds names "{name}", which is not being measured; '
                f"name one of the measured systems: {', '.join(comparators)}"
            )
        if comparators[name] == "cosine":
            is_possible = -1 <= threshold <= 1
            scores = "cosine similarities, from -1 to 1"
        else:
            is_possible = threshold > 0
            scores = "distances, above 0"
        if not is_possible:
            raise UserError(
                f"--thresholds gives {name} {threshold:g}, but its scores are {scores}; give a threshold in that unit"
            )
    return thresholds


def _read_attributes(settings: Evaluate, faces: Sequence[Face]) -> dict[str, dict[str, str]]:
    """For each attribute that the results are broken down by, the value of each subject."""
    if not settings.attributes:
        if settings.by:
            raise UserError("--by needs a table of subjects; name it with --attributes")
        return {}
    subjects = {face.subject for face in faces if face.role != "train"}
    table = Attributes(to_path(settings.attributes), subjects, note)
    return {table.find_heading(name): table.values(name) for name in settings.by or table.names}


def _no_morphs_error(location: Location) -> UserError:
    return UserError(f"{location} has no finished morphs; first run: raymorph generate {location}")
