"""evaluate: what the morphs do to each FR system, as `metrics/` and `report.html`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from raymorph.errors import UserError
from raymorph.faces.attributes import Attributes
from raymorph.faces.labels import Face
from raymorph.faces.media import medium_title
from raymorph.metrics.genuine import WITHHELD
from raymorph.metrics.results import Attack, Group, metric_rows
from raymorph.metrics.vulnerability import Figure
from raymorph.recognition.catalog import InstalledSystem, find_systems, named_numbers
from raymorph.report.store import store_results
from raymorph.report.vulnerability import Results
from raymorph.settings import Evaluate
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.evaluate.aggregation import ScoreAggregator
from raymorph.stages.evaluate.calibration import calibrate
from raymorph.stages.evaluate.morph_embeddings import embed_morphs
from raymorph.stages.evaluate.score_export import ScoreFolder, open_score_folder, score_files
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
    """Measures every finished run, and the bounds of pair sets that have none. Only embeddings are kept."""
    workspace = Workspace.open(location)
    settings = check_settings(settings or workspace.settings.evaluate)
    settings = replace(settings, media=tuple(dict.fromkeys(settings.media)))
    inventory.require(workspace, "sweeps/", ending=(".json", ".yaml"))  # They say which systems chose a model.
    (finished, left_out), sets = finished_runs(workspace), chosen_pair_sets(workspace, None)
    no_morphs = UserError(f"{location} has no finished morphs; first run: raymorph generate {location}")
    if left_out and not finished:
        raise no_morphs
    systems, faces = find_systems(settings.systems), workspace.faces()
    given, attributes = _given_thresholds(settings, systems), _attributes(settings, faces)

    found: list[Group] = []
    with shared_cluster(), open_score_folder(settings.scores, workspace) as score_folder:
        for collection in sorted({pair_set.collection for pair_set in sets}):
            own = [face for face in faces if face.collection == collection]
            bona_fide = calibrate(workspace, own, systems, given, attributes, settings)
            shards = [shard for one in finished if one.pair_set.collection == collection for shard in one.shards]
            embed_morphs(workspace, shards, [one for some in bona_fide.readings.values() for one in some], settings)
            for pair_set in (pair_set for pair_set in sets if pair_set.collection == collection):
                scorer = Scorer(workspace, pair_set, bona_fide, settings)
                runs: list[FinishedRun | None] = [one for one in finished if one.pair_set.name == pair_set.name]
                for one in runs or [None]:
                    found += _groups(scorer, one, one.seen(faces) if one else set(), score_folder)
    if not any(group.figures for group in found):
        raise no_morphs

    record = {"settings": settings.recorded(), "systems": [system.record() for system in systems]}
    rows, results = list(metric_rows(found, settings.deployed)), Results(found, left_out, settings)
    metrics = parquet_bytes(METRICS, rows, record)
    store_results(workspace, "vulnerability", metrics, ("summary", "runs"), {"results": results})
    for line in [*(_summary(group, settings.media[0]) for group in found), *left_out]:
        note(line)
    for table in results.comparisons():
        note(f"\n{table.title} (*white box*):\n{table.markdown()}\n")
    for reason in results.reasons_withheld():
        note(f"{reason}.")
    scores = f" The scores are in {settings.scores}." if settings.scores else ""
    summary = f"Wrote {len(rows)} rows to {location}/metrics, and the report.{scores}"
    return Outcome(summary, how_to_open_report(location, workspace.root))


def _groups(
    scorer: Scorer, finished: FinishedRun | None, seen: set[str], score_folder: ScoreFolder | None
) -> Iterator[Group]:
    """The morphs of unseen people, then those with one of the subjects `seen` in training."""
    is_seen = np.array([face.subject in seen for face in scorer.bona_fide.faces])
    gatherings = [ScoreAggregator(scorer, finished, unseen) for unseen in (True, False)]
    with ExitStack() as stack:
        write = stack.enter_context(score_files(score_folder, scorer, finished)) if finished and score_folder else None
        for block in scorer.blocks(finished) if finished else scorer.bounds_alone():
            for gathering in gatherings:
                gathering.add(block, is_seen[block.pairs].any(1) != gathering.unseen)
            if write:
                write(block)
    return (gathering.group() for gathering in gatherings if gathering.count)


def _given_thresholds(settings: Evaluate, systems: Sequence[InstalledSystem]) -> dict[str, float]:
    given, comparators = named_numbers(settings.thresholds), {s.name: s.description.comparator for s in systems}
    for name, value in given.items():
        if name not in comparators:
            raise UserError(f'--thresholds names "{name}", which is not being measured ({", ".join(comparators)})')
        if not (-1 <= value <= 1 if comparators[name] == "cosine" else value > 0):
            raise UserError(f"{value:g} is no possible {comparators[name]} score; give {name}'s own threshold")
    return given


def _attributes(settings: Evaluate, faces: Sequence[Face]) -> dict[str, dict[str, str]]:
    if not settings.attributes:
        if settings.by:
            raise UserError("--by needs a table of subjects; name it with --attributes")
        return {}
    table = Attributes(to_path(settings.attributes), {face.subject for face in faces if face.role != "train"}, note)
    return {table.column(name): table.values(name) for name in settings.by or table.names}


def _headline(group: Group, attack: Attack, medium: str) -> str:
    """One system's MMPMR and its bound, at the first FMR."""
    fmr = next(iter(attack.calibration.thresholds))
    if not attack.calibration.recognises(fmr, medium):
        return f"{attack.system} {WITHHELD}"
    name = Figure("mmpmr", attack.system, fmr, medium)
    bound = group.figures[name.bound()].value
    if not group.run:
        return f"{attack.system} {bound:.1%}"
    return f"{attack.system} ({attack.role}) {group.figures[name].value:.1%} against a bound of {bound:.1%}"


def _summary(group: Group, medium: str) -> str:
    attacks = sorted(group.attacks, key=lambda attack: attack.white_box)
    rates = [_headline(group, attack, medium) for attack in attacks]
    mmpmr = f"MMPMR, {medium_title(medium)}: {', '.join(rates) or 'none, as their subjects have no probe photos'}"
    if not group.run:
        return f'"{group.pair_set}" has no finished morphs. The worst-case bound on its {mmpmr}'
    people = "unseen people" if group.unseen else "people seen in training"
    return (
        f'{group.run} on "{group.pair_set}", {group.count:,} morphs of {people}: a face in '
        f"{group.figures[Figure('face_found')].value:.1%}; {mmpmr}"
    )
