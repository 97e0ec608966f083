"""evaluate: what the morphs do to each FR system, as `metrics/` and `report.html`."""

from collections.abc import Sequence
from dataclasses import asdict

from raymorph.errors import UserError
from raymorph.metrics.results import Group, metric_rows
from raymorph.presets import PRESETS
from raymorph.recognition.catalog import Installed, find_system, installed_names, named_numbers
from raymorph.report.page import render
from raymorph.settings import Evaluate
from raymorph.stages.calibration import calibrate
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.morph_embeddings import embed_morphs
from raymorph.stages.progress import Outcome, note
from raymorph.stages.scoring import groups
from raymorph.validation import checked
from raymorph.workspace import files
from raymorph.workspace.pair_sets import pair_sets
from raymorph.workspace.runs import plans
from raymorph.workspace.tables import METRICS, parquet_bytes
from raymorph.workspace.workspace import Location, Workspace


def evaluate(location: Location, settings: Evaluate | None = None) -> Outcome:
    """Measures every finished run. Embeddings are kept; the metrics and the report are written anew."""
    workspace = Workspace.open(location)
    settings = checked(settings or PRESETS[workspace.preset].evaluate)
    planned, sets = plans(workspace), pair_sets(workspace)
    finished = [plan for plan in planned if not plan.missing(workspace)]
    left_out = [f'{plan.run} on "{plan.pair_set}" is unfinished' for plan in planned if plan not in finished]
    left_out += [
        f'{plan.run} on "{plan.pair_set}" has only failures' for plan in finished if not plan.tally(workspace)[0]
    ]
    if len(left_out) == len(planned):
        raise UserError(f"{location} has no finished morphs; first run: raymorph generate {location}")
    for name in {plan.pair_set for plan in finished} - sets.keys():
        raise UserError(f'the pair set "{name}" has morphs but is missing from {location}/pairs; make it again')
    systems = [find_system(name) for name in dict.fromkeys(map(str.lower, settings.systems or installed_names()))]
    given = _given_thresholds(settings, systems)

    with shared_cluster():
        collections = sorted({sets[plan.pair_set].collection for plan in finished})
        bona_fide = {name: calibrate(workspace, name, systems, given, settings) for name in collections}
        embed_morphs(workspace, finished, systems)
    found: list[Group] = []
    for plan in finished:
        pair_set = sets[plan.pair_set]
        found += groups(workspace, plan, pair_set, bona_fide[pair_set.collection], systems, settings.seed)

    record = {"settings": asdict(settings), "systems": [system.record() for system in systems]}
    rows, page = [row for group in found for row in metric_rows(group)], render(found, left_out)
    files.replace(workspace.part("metrics", "vulnerability"), parquet_bytes(METRICS, rows, record))
    files.replace(workspace.root / "report.html", page.encode())
    for line in [*map(_summary, found), *(f"{text} and is left out" for text in left_out)]:
        note(line)
    return Outcome(f"Wrote {len(rows)} rows to {location}/metrics, and the report.", f"open {location}/report.html")


def _given_thresholds(settings: Evaluate, systems: Sequence[Installed]) -> dict[str, float]:
    given, comparators = named_numbers(settings.thresholds), {s.name: s.description.comparator for s in systems}
    for name, value in given.items():
        if name not in comparators:
            raise UserError(f'--thresholds names "{name}", which is not being measured ({", ".join(comparators)})')
        if not (-1 <= value <= 1 if comparators[name] == "cosine" else value > 0):
            raise UserError(f"{value:g} is no possible {comparators[name]} score; give {name}'s own threshold")
    return given


def _summary(group: Group) -> str:
    rates = [
        f"{attack.calibration.system} ({'white' if attack.white_box else 'black'} box) {attack.mmpmr.value:.1%} "
        f"against a bound of {attack.bound.value:.1%}"
        for attack in sorted(group.attacks, key=lambda attack: attack.white_box)
    ]
    people = "unseen people" if group.unseen else "people seen in training"
    return (
        f'{group.run} on "{group.pair_set}", {group.face_found.n:,} morphs of {people}: a face in '
        f"{group.face_found.value:.1%}; MMPMR: {', '.join(rates) or 'none, as their subjects have no probe photos'}"
    )
