"""The morph side of an evaluation: one plan's morphs against their subjects' probes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from raymorph import png
from raymorph.metrics.intervals import share
from raymorph.metrics.results import Attack, Example, Group
from raymorph.metrics.vulnerability import matches, mmpmr
from raymorph.recognition.catalog import Installed
from raymorph.recognition.system import similarity, worst_case
from raymorph.stages.calibration import BonaFide
from raymorph.stages.morph_embeddings import read_shard
from raymorph.views import MASTER, View, cut
from raymorph.workspace.pair_sets import PairSet
from raymorph.workspace.runs import Plan, Run
from raymorph.workspace.tables import read_table
from raymorph.workspace.workspace import Workspace

EXAMPLES = 12


@dataclass(frozen=True)
class _Scored:
    """Arrays over a plan's morphs."""

    ids: list[tuple[str, str]]
    """Shard and morph_id."""
    sources: np.ndarray
    """(N, 2) places among the bona fide faces."""
    face_found: np.ndarray
    scores: np.ndarray
    """(N, systems, 2, 2): the morph, then the worst case, against each subject's probe."""


def _score(workspace: Workspace, plan: Plan, bona_fide: BonaFide, systems: Sequence[Installed]) -> _Scored:
    places = {face.face_id: place for place, face in enumerate(bona_fide.faces)}
    ids, sources, found, scores = [], [], [], []
    for shard in plan.shards():
        rows = read_table(workspace.part("morphs", shard), ["morph_id", "face_a", "face_b"]).to_pylist()
        if not rows:
            continue
        pairs = np.array([(places[row["face_a"]], places[row["face_b"]]) for row in rows])
        detections, embeddings = read_shard(workspace, shard, systems)
        block = torch.empty(len(rows), len(bona_fide.embeddings), 2, 2)
        for column, faces in enumerate(bona_fide.embeddings):
            comparator = systems[column].description.comparator
            attempts = torch.stack(
                [embeddings[column], worst_case(faces[pairs[:, 0]], faces[pairs[:, 1]], comparator)], 1
            )
            block[:, column] = similarity(attempts[:, :, None], faces[bona_fide.probes[pairs]][:, None], comparator)
        ids += [(shard, row["morph_id"]) for row in rows]
        sources.append(pairs)
        found.append(detections)
        scores.append(block.numpy())
    return _Scored(ids, np.concatenate(sources), np.concatenate(found), np.concatenate(scores))


def groups(
    workspace: Workspace, plan: Plan, pair_set: PairSet, bona_fide: BonaFide, systems: Sequence[Installed], seed: int
) -> Iterator[Group]:
    """The plan's morphs of unseen people, then those with someone the model trained on."""
    morphs, failures = plan.tally(workspace)
    if not morphs:
        return
    run, scored = Run.load(workspace, plan.run), _score(workspace, plan, bona_fide, systems)
    # A model from another workspace may know a person under another name, so photos count as well as names.
    trained_on = set(run.training["faces"])
    seen = {*run.training["subjects"], *(face.subject for face in workspace.faces() if face.face_id in trained_on)}
    is_seen = np.array([face.subject in seen for face in bona_fide.faces])[scored.sources].any(1)
    has_probes = (bona_fide.probes[scored.sources] >= 0).all(1)
    subjects = np.sort(bona_fide.subjects[scored.sources], axis=1)

    for unseen in (True, False):
        members = is_seen != unseen
        if not members.any():
            continue
        kept = members & has_probes
        attacks = [
            Attack(
                calibration,
                white_box=systems[column].is_among(run.systems + run.training["systems"]),
                selection=systems[column].is_among(pair_set.chosen_by),
                mmpmr=mmpmr(scored.scores[kept, column, 0], subjects[kept], calibration.threshold.value, seed),
                bound=mmpmr(scored.scores[kept, column, 1], subjects[kept], calibration.threshold.value, seed),
                scores=scored.scores[kept, column, 0].min(1),
                bound_scores=scored.scores[kept, column, 1].min(1),
            )
            for column, calibration in enumerate(bona_fide.calibrations if kept.any() else [])
        ]
        shown = np.random.default_rng(seed).permutation(np.flatnonzero(members))[:EXAMPLES]
        yield Group(
            run=run.name,
            method=run.method,
            pair_set=pair_set.name,
            collection=pair_set.collection,
            unseen=unseen,
            face_found=share(scored.face_found[members], subjects[members], seed),
            failures=len(failures),
            unscored=int((members & ~has_probes).sum()),
            attacks=attacks,
            examples=[_example(workspace, run, bona_fide, scored, row, has_probes[row]) for row in shown],
            settings={
                "model": f"{run.model} ({run.size} px, {run.model_sha256[:10]})",
                "trained with": ", ".join(system["name"] for system in run.training["systems"]) or "no FR system",
                "optimised against": ", ".join(f"{system['name']} × {system['weight']:g}" for system in run.systems),
                **run.recipe,
            },
        )


def _example(workspace: Workspace, run: Run, bona_fide: BonaFide, scored: _Scored, row: int, probed: bool) -> Example:
    (shard, morph_id), (a, b) = scored.ids[row], (bona_fide.faces[place] for place in scored.sources[row])
    morph = read_table(workspace.part("morphs", shard), ["morph_id", "image"], only=("morph_id", [morph_id]))
    left, right = cut(png.decode(workspace.images([a, b])), MASTER, View(*run.view), 128)
    accepted = [
        calibration.system
        for column, calibration in enumerate(bona_fide.calibrations)
        if matches(scored.scores[row, column, 0], calibration.threshold.value).all()
    ]
    images = png.encode(png.picture(left)), morph["image"][0].as_py(), png.encode(png.picture(right))
    return Example((a.subject, b.subject), images, accepted if probed else None)
