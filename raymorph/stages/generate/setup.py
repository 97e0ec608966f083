"""From generate's settings to the run that they name."""

from contextlib import suppress
from dataclasses import fields
from typing import Any

import ray
import torch

from raymorph.compute.hardware import best_device, resolve_precision
from raymorph.errors import UserError
from raymorph.faces.detection import DLIB_WEIGHTS
from raymorph.generators.published import PUBLISHED
from raymorph.morphing.method import Recipe
from raymorph.morphing.methods import METHODS, PHASE_1, recorded
from raymorph.morphing.settings import Generate
from raymorph.recognition.catalog import find_weighted
from raymorph.settings import Resources
from raymorph.stages.cluster import cluster, is_embedded
from raymorph.stages.cluster.pool import actor_pool
from raymorph.stages.generate.workers import MethodSetup
from raymorph.storage import files, png
from raymorph.storage.hashing import digest
from raymorph.validation import check_settings
from raymorph.views import MASTER
from raymorph.workspace.model_choice import UNTRAINED, find_model, load_published
from raymorph.workspace.records import read_record
from raymorph.workspace.runs import Run
from raymorph.workspace.tables import read_range
from raymorph.workspace.workspace import Workspace


def set_up(workspace: Workspace, settings: Generate) -> tuple[MethodSetup, Run]:
    """Finds and checks what one method needs, and names the run after everything that shapes a morph."""
    method = str(settings.method)
    kind, master = METHODS[method], png.open_png(_any_master(workspace)).width
    model = find_model(workspace, settings.model, kind.family) if kind.family else None
    generator = model.load() if model else None
    recipe = recorded(settings, bool(generator and generator.needs_inversion), model.latent if model else "other")
    if model and generator and recipe.get("colour_correction") and not generator.colours:
        raise UserError(f'the model "{model.name}" does not record the colours of its training photos; train a new one')
    systems = find_weighted(settings.systems) if "precision" in recipe else []
    if "precision" in recipe and not systems:
        raise UserError(f"--systems is empty; name at least one FR system for {method} to optimise against")
    vgg = PUBLISHED["vgg16"][0].read_verified() if kind.perceptual else None
    if vgg:
        load_published("vgg16", vgg)
    predictor = DLIB_WEIGHTS.read_verified().origin.name if kind.warps else ""
    sha256 = model.sha256 if model else str(DLIB_WEIGHTS.sha256[predictor])
    records = [system.record(weight) for system, weight in systems]
    if recipe.get("precision") == "auto":
        recipe["precision"] = _settled_precision(workspace, digest(sha256, recipe, records), settings)
    version = [kind.version] if kind.version > 1 else []  # The names of stored runs leave out version 1.
    run = Run(
        name=f"{method}-{digest(sha256, recipe, records, *version)[:10]}",
        method=method,
        model=model.name if model else predictor,
        model_sha256=sha256,
        view=list(generator.view if generator else MASTER),
        size=generator.size if generator else master,
        recipe=recipe,
        systems=records,
        training=model.training if model else UNTRAINED,
        version=kind.version,
    )
    return MethodSetup(workspace, method, model, systems, Recipe(**recipe), settings.batch, run.size, master, vgg), run


def set_up_again(workspace: Workspace, run: Run, resources: Resources) -> tuple[Generate, MethodSetup]:
    """The settings that give a stored run."""
    if run.version != METHODS[run.method].version:
        raise UserError(f"{run.name} was made by version {run.version} of {run.method}, which this release lacks")
    pool = {setting.name: getattr(resources, setting.name) for setting in fields(Resources)}
    systems = tuple(f"{system['name']}:{system['weight']!r}" for system in run.systems)
    recipe: dict[str, Any] = {"whiten": False} | run.recipe
    same = check_settings(Generate(method=run.method, model=run.model, systems=systems, **recipe, **pool))
    with suppress(UserError):
        setup, again = set_up(workspace, same)
        if again.name == run.name:
            return same, setup
    raise UserError(f"{run.name} has a model or FR weights that are not here; run its generate command again")


def _any_master(workspace: Workspace) -> bytes:
    return read_range(workspace.parts("faces")[0], ["image"], 0, 1)[0][0].as_py()


def _settled_precision(workspace: Workspace, key: str, settings: Generate) -> str:
    """The first answer is kept, or a rerun on other hardware would be another run and make everything again."""
    kept = workspace.root / "runs" / f"auto-{key}.json"
    if not settings.dry_run and not kept.is_file():
        files.put_once(kept, files.json_bytes({"precision": _workers_precision(settings)}))
    return read_record(kept)["precision"] if kept.is_file() else _workers_precision(settings)


def _workers_precision(settings: Generate) -> str:
    """The driver's own hardware says nothing about a cluster's."""
    if is_embedded():
        return resolve_precision("auto", torch.device("cpu") if settings.gpus_per_worker == 0 else best_device())
    with cluster():
        pool = actor_pool(settings)

        @ray.remote(num_cpus=pool.cpus, num_gpus=pool.gpus, max_calls=1, max_retries=-1)
        def ask() -> str:
            pool.set_up_worker()
            return resolve_precision("auto", best_device())

        return ray.get(ask.remote())


def latents_key(run: Run) -> str:
    """Runs with the same phase 1 share its results, whatever their methods."""
    version = (run.method, run.version) if run.version > 1 else ()
    if METHODS[run.method].warps:
        return digest(DLIB_WEIGHTS.sha256, run.systems, *version)
    shaping = (*PHASE_1, "colour_correction") if "face_passes" in run.recipe else ()
    phase_1: dict[str, Any] = {name: value for name, value in run.recipe.items() if name in shaping}
    return digest(run.model_sha256, run.systems, phase_1 | {"morph_passes": 0, "pull": 0}, *version)
