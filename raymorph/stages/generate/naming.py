"""From the settings of `generate` to runs, each named after everything that shapes its morphs, and back."""

from contextlib import suppress
from dataclasses import fields
from typing import Any

from raymorph.errors import UserError
from raymorph.faces.detection import DLIB_WEIGHTS
from raymorph.generators.generator import Generator
from raymorph.morphing.choice import MethodChoice, chosen_methods
from raymorph.morphing.method import Recipe, WeightHashes
from raymorph.morphing.methods import METHODS
from raymorph.morphing.settings import Generate, section_name
from raymorph.recognition.catalog import find_weighted
from raymorph.recognition.installed import InstalledSystem
from raymorph.settings import Resources
from raymorph.stages.generate.precision import settled_precision
from raymorph.stages.generate.setup import MethodSetup
from raymorph.storage import png
from raymorph.storage.contents import FileContents
from raymorph.storage.hashing import digest
from raymorph.validation import check_settings
from raymorph.views import MASTER
from raymorph.workspace.model_choice import UNTRAINED, Model, find_model
from raymorph.workspace.runs import Run
from raymorph.workspace.tables import read_range
from raymorph.workspace.workspace import Workspace


def set_up(workspace: Workspace, settings: Generate) -> list[tuple[MethodSetup, Run]]:
    """Every run that the settings ask for, once, with all that it needs found and checked."""
    runs = {}
    for choice in chosen_methods(settings):
        family = choice.method.family
        model = find_model(workspace, choice.model, family) if family else None
        generator = model.load() if model else None
        recipes = choice.recipes(model.layout, generator.needs_inversion) if model and generator else choice.recipes()
        for recipe in recipes:
            setup, run = _set_up_run(workspace, choice, recipe, model, generator)
            runs[run.name] = setup, run
    return list(runs.values())


def _set_up_run(
    workspace: Workspace, choice: MethodChoice, recipe: Recipe, model: Model | None, generator: Generator | None
) -> tuple[MethodSetup, Run]:
    method = choice.method
    if model and generator:
        method.check_model(recipe, generator, model.name)
    systems = find_systems_for(choice, recipe)
    extra_networks = _read_extra_networks(choice)
    model_name, model_sha256 = _model_name_and_hash(choice, model)
    system_records = [system.record(weight) for system, weight in systems]
    if recipe.get("precision") == "auto":
        key = digest(model_sha256, recipe, system_records)
        recipe = recipe | {"precision": settled_precision(workspace, key, choice.shared)}

    version = [method.version] if method.version > 1 else []  # The names of stored runs leave out version 1.
    master_size = _master_size(workspace)
    run = Run(
        name=f"{choice.name}-{digest(model_sha256, recipe, system_records, *version)[:10]}",
        method=choice.name,
        model=model_name,
        model_sha256=model_sha256,
        view=list(generator.view if generator else MASTER),
        size=generator.size if generator else master_size,
        recipe=recipe,
        systems=system_records,
        training=model.training if model else UNTRAINED,
        version=method.version,
    )
    setup = MethodSetup(
        workspace=workspace,
        method_name=choice.name,
        recipe=recipe,
        model=model,
        systems=systems,
        extra_networks=extra_networks,
        batch=choice.shared.batch,
        size=run.size,
        master_size=master_size,
    )
    return setup, run


def find_systems_for(choice: MethodChoice, recipe: Recipe) -> list[tuple[InstalledSystem, float]]:
    """The FR systems that a run uses, each with its weight."""
    if not choice.method.uses_systems(recipe):
        return []
    if not choice.shared.systems:
        raise UserError(f"--systems is empty; name at least one FR system for {choice.name} to optimise against")
    return find_weighted(choice.shared.systems)


def _read_extra_networks(choice: MethodChoice) -> dict[str, FileContents]:
    files = {}
    for name, network in choice.method.extra_networks.items():
        files[name] = network.published.weights.read_verified()
        network.published.load_from(files[name])  # A wrong file should stop the command here, not on a worker.
    return files


def _model_name_and_hash(choice: MethodChoice, model: Model | None) -> tuple[str, str]:
    """What a run records as its model. For a method without a generator, that is the predictor of outlines, if any."""
    predictor = DLIB_WEIGHTS.read_verified().origin.name if choice.method.uses_outlines else None
    if model:
        return model.name, model.sha256
    if predictor:
        return predictor, str(DLIB_WEIGHTS.sha256[predictor])
    return "none", ""


def _master_size(workspace: Workspace) -> int:
    first_face = read_range(workspace.parts("faces")[0], ["image"], 0, 1)
    return png.open_png(first_face["image"][0].as_py()).width


def set_up_again(workspace: Workspace, run: Run, resources: Resources) -> tuple[Generate, MethodSetup]:
    """The settings that give a stored run again, and its set-up."""
    method = METHODS[run.method]
    if run.version != method.version:
        raise UserError(f"{run.name} was made by version {run.version} of {run.method}, which this release lacks")
    values: dict[str, Any] = {setting.name: getattr(resources, setting.name) for setting in fields(Resources)}
    values |= {name: run.recipe[name] for name in ("optimiser", "precision", "blend") if name in run.recipe}
    values[section_name(run.method)] = method.settings_for(run.recipe)
    systems = tuple(f"{system['name']}:{system['weight']!r}" for system in run.systems)
    settings = check_settings(Generate(method=run.method, model=run.model, systems=systems, **values))
    with suppress(UserError):
        for setup, same_run in set_up(workspace, settings):
            if same_run.name == run.name:
                return settings, setup
    raise UserError(f"{run.name} has a model or FR weights that are not here; run its generate command again")


def latents_key(run: Run) -> str:
    """The name under which `latents/` holds the results of a run's phase 1."""
    hashes = WeightHashes(run.model_sha256, DLIB_WEIGHTS.sha256, run.systems)
    version = (run.method, run.version) if run.version > 1 else ()
    return digest(*METHODS[run.method].phase_1_key(run.recipe, hashes), *version)
