"""generate: pairs become rows of `morphs/` or `failures/`, each exactly once."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.generators.snapshot import load_snapshot
from raymorph.hardware import best_device
from raymorph.hashing import digest
from raymorph.morphing.two_phase import Recipe, default_batch
from raymorph.presets import PRESETS
from raymorph.recognition.catalog import find_weighted
from raymorph.settings import Generate
from raymorph.stages.cluster import cluster
from raymorph.stages.generate_workers import Inverter, Morpher, MorphShard, Setup
from raymorph.stages.morph_embeddings import forget_measurements
from raymorph.stages.progress import Outcome, counted
from raymorph.stages.shards import chunks, run_shards, shard_size
from raymorph.validation import checked
from raymorph.workspace.models import find_model
from raymorph.workspace.pair_sets import PairSet, chosen_pair_sets
from raymorph.workspace.runs import Plan, Run, plans
from raymorph.workspace.tables import read_table
from raymorph.workspace.workspace import Location, Workspace

BATCHES_PER_SHARD = 16
SHARD_BYTES = 200e6


def generate(location: Location, settings: Generate | None = None) -> Outcome:
    workspace = Workspace.open(location)
    settings = checked(settings or PRESETS[workspace.preset].generate)
    pair_sets = chosen_pair_sets(workspace, settings.pairs)
    setup, run = set_up(workspace, settings)

    with workspace.exclusive(f"generating {run.name}"):
        names = {pair_set.name for pair_set in pair_sets}
        settled = [plan for plan in plans(workspace) if plan.run == run.name and plan.pair_set in names]
        done = {(plan.pair_set, plan.content) for plan in settled if not plan.missing(workspace)}
        if todo := [pair_set for pair_set in pair_sets if (pair_set.name, pair_set.content) not in done]:
            with cluster():
                run.store(workspace)
                _morph(setup, run, todo)
        tallies = [
            plan.tally(workspace) for plan in plans(workspace) if plan.run == run.name and plan.pair_set in names
        ]

    morphs, reasons = sum(count for count, _ in tallies), [reason for _, failed in tallies for reason in failed]
    if not morphs:
        raise UserError(f"all {len(reasons):,} morphs failed ({reasons[0]}); check the model and the weights")
    return Outcome(
        f"The run {run.name} has {counted(morphs, 'morph')} in {location}/morphs and "
        f"{counted(len(reasons), 'failure')}{'' if todo else ' (nothing was missing)'}.",
        f"raymorph evaluate {location}",
    )


def set_up(workspace: Workspace, settings: Generate) -> tuple[Setup, Run]:
    """Finds and checks the model and the FR systems, and names the run after everything that shapes a morph."""
    model = find_model(workspace, settings.model)
    snapshot, systems, device = load_snapshot(model), find_weighted(settings.systems), best_device()
    if not systems:
        raise UserError("--systems is empty; name at least one FR system to optimise against")
    recipe = Recipe.of(settings, device)
    records = [system.record(weight) for system, weight in systems]
    run = Run(
        name=f"{settings.method}-{digest(snapshot.sha256, asdict(recipe), records)[:10]}",
        method=settings.method,
        model=snapshot.training["settings"]["name"],
        model_sha256=snapshot.sha256,
        view=list(snapshot.generator.view),
        size=snapshot.generator.size,
        recipe=asdict(recipe),
        systems=records,
        training=snapshot.training,
    )
    return Setup(workspace, model, systems, recipe, settings.batch or default_batch(device)), run


def _morph(setup: Setup, run: Run, pair_sets: Sequence[PairSet]) -> None:
    workspace, shards = setup.workspace, []
    places: dict[str, int] = {}
    most = min(BATCHES_PER_SHARD * setup.batch, math.ceil(SHARD_BYTES / (3 * run.size**2)))
    for pair_set in pair_sets:
        size = shard_size(pair_set.count, most, multiple=min(setup.batch, most))
        plan = Plan(run.name, pair_set.name, pair_set.content, pair_set.count, size).settle(workspace)
        pairs = pair_set.pairs(workspace)
        for name, rows in plan.missing(workspace).items():
            numbered = [[places.setdefault(face_id, len(places)) for face_id in pair] for pair in pairs[rows]]
            shards.append(MorphShard(name, pair_set.name, np.array(numbered, np.int32)))
    forget_measurements(workspace, {shard.name for shard in shards})
    faces = workspace.faces_by_id(list(places))
    vectors = _invert(setup, run, faces)
    run_shards(partial(Morpher, setup, run, faces, vectors), shards, "Morphing (phase 2)", "morph")


def _invert(setup: Setup, run: Run, faces: Sequence[Face]) -> list[np.ndarray]:
    """Phase 1 for the faces that lack it; then the latents of all, and their embeddings for each system."""
    workspace = setup.workspace
    key = digest(run.model_sha256, run.systems, asdict(replace(setup.recipe, morph_passes=0, pull=0)))
    with workspace.exclusive(f"inverting faces for {key}", wait=True):
        if todo := workspace.lacking("latents", key, faces):
            shards = chunks(todo, shard_size(len(todo), BATCHES_PER_SHARD * setup.batch))
            run_shards(partial(Inverter, setup, key), shards, "Inverting faces (phase 1)", "face")
    found = {
        row["face_id"]: [np.array(vector, np.float32) for vector in (row["latent"], *row["embeddings"])]
        for part in workspace.parts("latents", f"{key}-")
        for row in read_table(part).to_pylist()
    }
    return [np.stack(column) for column in zip(*(found[face.face_id] for face in faces), strict=True)]
