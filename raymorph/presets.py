"""Named sets of settings. A workspace stores those of the preset that it began with."""

from dataclasses import dataclass, field, fields, make_dataclass, replace
from typing import TYPE_CHECKING, Any

from raymorph.families import FAMILIES
from raymorph.morphing.settings import Generate
from raymorph.settings import Bench, Detect, Evaluate, Export, Import, Pairs, Prepare, Sweep, Verify, strict
from raymorph.training.vqgan_settings import Vqgan
from raymorph.training.wali_settings import Gamma, Train


@strict
@dataclass(frozen=True, kw_only=True)
class StageSettings:
    """The settings of every stage, each under the name that it has in a YAML file."""

    prepare: Prepare = field(default_factory=Prepare)
    pairs: Pairs = field(default_factory=Pairs)
    train: Train = field(default_factory=Train)
    vqgan: Vqgan = field(default_factory=Vqgan)
    sweep: Sweep = field(default_factory=Sweep)
    generate: Generate = field(default_factory=Generate)
    evaluate: Evaluate = field(default_factory=Evaluate)
    imported: Import = field(default_factory=Import)
    export: Export = field(default_factory=Export)
    detect: Detect = field(default_factory=Detect)
    verify: Verify = field(default_factory=Verify)
    bench: Bench = field(default_factory=Bench)


def _further_trainings() -> list[tuple[str, Any, Any]]:
    """A section for the training of each family that has none above."""
    declared = {section.name for section in fields(StageSettings)}
    trainings = [family.training for family in FAMILIES.values() if family.training]
    return [
        (training.section, training.settings, field(default_factory=training.settings))
        for training in trainings
        if training.section not in declared
    ]


if TYPE_CHECKING:  # A type checker cannot follow fields that come from `FAMILIES`.
    Preset = StageSettings
else:
    Preset = make_dataclass("Preset", _further_trainings(), bases=(StageSettings,), frozen=True, kw_only=True)
    Preset.__module__ = __name__  # Pickle looks for the class there.
    Preset.__doc__ = StageSettings.__doc__


def _fast_generate(systems: tuple[str, ...], pull: float | None = None) -> Generate:
    """Settings for the fast optimiser. `pull` replaces the default pull, except on a model whose latent is a grid."""
    settings: Any = Generate(optimiser="fast", systems=systems)
    if pull is None:
        return settings
    wali = replace(settings.wali, flat_pull=pull)
    improved_mipgan = replace(settings.improved_mipgan, pull=pull)
    return replace(settings, wali=wali, improved_mipgan=improved_mipgan)


# Short trainings have no time for the adversarial game to converge, so reconstruction leads from the first step.
_SHORT_TRAINING = Train(
    size=64,
    critic_width=0.25,
    finetune_share=0.4,
    reconstruct_from_start=True,
    latent=512,
    gamma=Gamma(fr=0.001, fr_morph=0.001, fr_morph_alpha=0.001, adversarial=0.00003),
    fr_batch=4,
    critic_steps=1,
    optimiser="muon",
    learning_rate=0.002,
    beta1=0.9,
    decay_share=0.5,
    latent_noise=0.15,
    balance=True,
    checkpoint_every=250,
)
# These weights won a sweep of the `small` preset.
_SWEPT_GAMMA = replace(_SHORT_TRAINING.gamma, pixel=1.6, ffl=0.69, fr=0.00027, fr_morph=0.00032, fr_morph_alpha=0.0013)
_LONG_TRAINING = replace(
    _SHORT_TRAINING,
    size=128,
    latent=4096,
    grid=16,
    blocks=3,
    widths=(80, 80, 80, 32, 16),
    steps=44_000,
    finetune_share=0.2,
    gamma=replace(_SWEPT_GAMMA, fr=0.008, fr_morph=0.008, fr_morph_alpha=0.008, edges=4, adversarial=0.00001),
    systems=("mobilefacenet", "dlib"),
    batch=16,
    fr_batch=8,
    critic_batch=4,
    learning_rate=0.0015,
    decay_share=0.2,
    latent_noise=0.1,
    augment=0.3,
    bend=0.025,
    focus=0.9,
)
_LIGHT_VQGAN = Vqgan(
    size=128, view="tight", width=48, blocks=2, channels=4, codes=2048, batch=16, patch=48, learning_rate=0.003
)

PRESETS = {
    "demo": Preset(
        prepare=Prepare(master_size=192),
        pairs=Pairs(count=120, per_subject_pair=6, system="dlib"),
        train=replace(
            _SHORT_TRAINING,
            widths=(128, 96, 48, 24, 16),
            steps=1800,
            batch=16,
            augment=0.6,
            collage=0.5,
            systems=("dlib",),
        ),
        vqgan=replace(_LIGHT_VQGAN, steps=800),
        generate=_fast_generate(("dlib",), pull=200.0),
        sweep=Sweep(trials=12, steps=120, pairs=96),
        detect=Detect(system="dlib"),
    ),
    "small": Preset(
        prepare=Prepare(master_size=192),
        pairs=Pairs(count=96),
        train=replace(
            _SHORT_TRAINING,
            widths=(128, 128, 64, 32, 16),
            steps=12000,
            gamma=_SWEPT_GAMMA,
            augment=0.3,
            systems=("mobilefacenet", "dlib"),
        ),
        vqgan=replace(_LIGHT_VQGAN, steps=4000, codes=4096),
        sweep=Sweep(trials=12, steps=240),
        generate=_fast_generate(("mobilefacenet", "dlib"), pull=80.0),
    ),
    "paper": Preset(),
}
PRESETS["long"] = replace(PRESETS["small"], train=_LONG_TRAINING, generate=_fast_generate(("mobilefacenet", "dlib")))
DEFAULT_PRESET = "demo"
"""The only preset that needs no weights beyond those that pip installs."""
