"""run and demo: every stage in turn, on one cluster."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path

from raymorph.errors import UserError
from raymorph.faces.orl import write_orl
from raymorph.morphing.choice import MethodChoice, chosen_methods
from raymorph.presets import Preset
from raymorph.recognition.catalog import find_systems, find_weighted
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.evaluate import evaluate
from raymorph.stages.generate import generate
from raymorph.stages.generate.naming import find_systems_for
from raymorph.stages.pairs import pairs
from raymorph.stages.prepare import prepare
from raymorph.stages.progress import Outcome, note
from raymorph.stages.train import train
from raymorph.storage.paths import Location
from raymorph.validation import check_settings
from raymorph.workspace.workspace import default_settings


def run(photos: Location, location: Location, settings: Preset | None = None, preset: str | None = None) -> Outcome:
    """Goes from photos to the report, and trains what the methods need. Run again, it does only what is missing."""
    preset, defaults = default_settings(location, preset)
    settings = check_settings(settings or defaults)
    find_systems(settings.evaluate.systems)
    with _flags_prefixed("generate", settings):
        choices = chosen_methods(settings.generate)
        for choice in choices:
            _check_weights(choice, settings)
    training_sections = dict.fromkeys(filter(None, map(_training_section, choices)))
    methods = tuple(_with_its_model(choice, settings) for choice in choices)

    with shared_cluster():
        with _flags_prefixed("prepare", settings):
            note(prepare(photos, location, settings.prepare, preset).summary)
        with _flags_prefixed("pairs", settings):
            note(pairs(location, settings.pairs).summary)
        for section in training_sections:
            with _flags_prefixed(section, settings):
                note(train(location, getattr(settings, section)).summary)
        with _flags_prefixed("generate", settings):
            generated = generate(location, replace(settings.generate, method=methods, model=None))
        if settings.generate.dry_run:
            return generated
        note(generated.summary)
        with _flags_prefixed("evaluate", settings):
            return evaluate(location, settings.evaluate)


def _training_section(choice: MethodChoice) -> str | None:
    """The section of the settings that trains the method's model, or None if no model is to be trained for it."""
    family = choice.method.family
    if choice.model or family is None or family.training is None:
        return None
    return family.training.section


def _with_its_model(choice: MethodChoice, settings: Preset) -> str:
    """The method as an entry of `--method`, with the model that was named or trained for it."""
    section = _training_section(choice)
    model = getattr(settings, section).name if section else choice.model
    return f"{choice.name}={model}" if model else choice.name


def _check_weights(choice: MethodChoice, settings: Preset) -> None:
    """Stops the command now, and not after the training, if the method lacks any pretrained weights."""
    section = _training_section(choice)
    family = choice.method.family
    if section:
        find_weighted(getattr(settings, section).fr_systems())
    elif family and not choice.model:
        published = [model.weights for model in family.published.values()]
        installed = [weights for weights in published if weights.find()]
        (installed or published)[0].read_verified()
    for recipe in choice.recipes():
        find_systems_for(choice, recipe)
    for network in choice.method.extra_networks.values():
        network.published.weights.read_verified()


@contextmanager
def _flags_prefixed(section: str, settings: Preset) -> Iterator[None]:
    """Rewrites the flags in a stage's error as `run` takes them: `--steps` becomes `--train.steps`.

    A command that the message goes on to suggest keeps its own flags.
    """
    try:
        yield
    except UserError as error:
        flags = "|".join(setting.name.replace("_", "-") for setting in fields(getattr(settings, section)))
        advice, separator, suggested_command = str(error).partition(" raymorph ")
        advice = re.sub(rf"(?<!\S)--({flags})(?![\w-])", rf"--{section}.\1", advice)
        error.args = (advice + separator + suggested_command,)
        raise


def demo(location: Location, settings: Preset | None = None, preset: str | None = None) -> Outcome:
    """Does what `run` does, on the ORL faces."""
    with sample_photos() as photos:
        return run(photos, location, settings, preset)


@contextmanager
def sample_photos() -> Iterator[Path]:
    """A temporary folder with the ORL faces."""
    with tempfile.TemporaryDirectory(prefix="raymorph-") as scratch:
        folder = Path(scratch, "orl")
        write_orl(folder)
        yield folder
