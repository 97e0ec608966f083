"""Every stage in turn, on one cluster."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from raymorph.errors import UserError
from raymorph.faces.orl import write_orl
from raymorph.generators.published import PUBLISHED
from raymorph.morphing.methods import METHODS, Kind, one_each, recorded
from raymorph.morphing.settings import Generate
from raymorph.presets import PRESETS, Preset
from raymorph.recognition.catalog import find_systems, find_weighted
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.evaluate import evaluate
from raymorph.stages.generate import generate
from raymorph.stages.pairs import pairs
from raymorph.stages.prepare import prepare
from raymorph.stages.progress import Outcome, note
from raymorph.stages.train import train
from raymorph.storage.paths import Location
from raymorph.training.vqgan_settings import Vqgan
from raymorph.training.wali_settings import Train
from raymorph.validation import check_settings
from raymorph.workspace.workspace import preset_of


def run(photos: Location, location: Location, settings: Preset | None = None, preset: str | None = None) -> Outcome:
    """From photos to the report, training what the methods need. Run again, it does only what is missing."""
    preset = preset or preset_of(location)
    settings = check_settings(settings or PRESETS[preset])
    trainings: dict[str | None, Train | Vqgan] = {"WALI": settings.train, "VQGAN": settings.vqgan}
    with _flags_of("generate", settings):
        asked = [(one, None if one.model else trainings.get(_kind(one).family)) for one in one_each(settings.generate)]
    _check_weights(settings, asked)
    with shared_cluster():
        with _flags_of("prepare", settings):
            note(prepare(photos, location, settings.prepare, preset).summary)
        with _flags_of("pairs", settings):
            note(pairs(location, settings.pairs).summary)
        for training in dict.fromkeys(filter(None, (trained for _, trained in asked))):
            with _flags_of("train" if isinstance(training, Train) else "vqgan", settings):
                note(train(location, training).summary)
        models = ((one.method, trained.name if trained else one.model) for one, trained in asked)
        methods = tuple(f"{method}={model}" if model else str(method) for method, model in models)
        with _flags_of("generate", settings):
            generated = generate(location, replace(settings.generate, method=methods, model=None))
        if settings.generate.dry_run:
            return generated
        note(generated.summary)
        with _flags_of("evaluate", settings):
            return evaluate(location, settings.evaluate)


@contextmanager
def _flags_of(section: str, settings: Preset) -> Iterator[None]:
    """A stage's complaint names its flags as `run` takes them, except within a command that it suggests."""
    try:
        yield
    except UserError as error:
        own = "|".join(asdict(getattr(settings, section))).replace("_", "-")
        advice, *command = str(error).partition(" raymorph ")
        error.args = (re.sub(rf"(?<!\S)--({own})(?![\w-])", rf"--{section}.\1", advice) + "".join(command),)
        raise


def _kind(one: Generate) -> Kind:
    return METHODS[str(one.method)]


def _check_weights(settings: Preset, asked: list[tuple[Generate, Train | Vqgan | None]]) -> None:
    """Missing ones should stop the run now, not after training."""
    find_systems(settings.evaluate.systems)
    for one, trained in asked:
        find_weighted(trained.systems if isinstance(trained, Train) else ())
        find_weighted(one.systems if "precision" in recorded(one) else ())
        if _kind(one).family == "StyleGAN2" and not one.model:
            PUBLISHED["stylegan2"][0].read_verified()
        if _kind(one).perceptual:
            PUBLISHED["vgg16"][0].read_verified()


def demo(location: Location, settings: Preset | None = None, preset: str | None = None) -> Outcome:
    """`run` on the ORL faces."""
    with sample_photos() as photos:
        return run(photos, location, settings, preset)


@contextmanager
def sample_photos() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="raymorph-") as scratch:
        write_orl(Path(scratch, "orl"))
        yield Path(scratch, "orl")
