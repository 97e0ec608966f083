"""Named sets of settings. A workspace remembers the one it was prepared with."""

from dataclasses import dataclass, field, replace

from raymorph.morphing.settings import Generate
from raymorph.settings import Bench, Detect, Evaluate, Export, Import, Pairs, Prepare, Sweep, Verify, strict
from raymorph.training.vqgan_settings import Vqgan
from raymorph.training.wali_settings import Gamma, Train


@strict
@dataclass(frozen=True, kw_only=True)
class Preset:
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


# Short trainings have no time for the adversarial game to converge, so reconstruction leads from the first step.
_SHORT = Train(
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
# The winner of the sweep in docs/results.md.
_SWEPT = replace(_SHORT.gamma, pixel=1.6, ffl=0.69, fr=0.00027, fr_morph=0.00032, fr_morph_alpha=0.0013)
_LONG = replace(
    _SHORT,
    size=128,
    latent=4096,
    grid=16,
    blocks=3,
    widths=(80, 80, 80, 32, 16),
    steps=44_000,
    finetune_share=0.2,
    gamma=replace(_SWEPT, fr=0.008, fr_morph=0.008, fr_morph_alpha=0.008, edges=4, adversarial=0.00001),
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
_LIGHT = Vqgan(
    size=128, view="tight", width=48, blocks=2, channels=4, codes=2048, batch=16, patch=48, learning_rate=0.003
)

PRESETS = {
    "demo": Preset(
        prepare=Prepare(master_size=192),
        pairs=Pairs(count=120, per_subject_pair=6, system="dlib"),
        train=replace(
            _SHORT, widths=(128, 96, 48, 24, 16), steps=1800, batch=16, augment=0.6, collage=0.5, systems=("dlib",)
        ),
        vqgan=replace(_LIGHT, steps=800),
        generate=Generate(optimiser="fast", systems=("dlib",), pull=200.0),
        sweep=Sweep(trials=12, steps=120, pairs=96),
        detect=Detect(system="dlib"),
    ),
    "small": Preset(
        prepare=Prepare(master_size=192),
        pairs=Pairs(count=96),
        train=replace(
            _SHORT,
            widths=(128, 128, 64, 32, 16),
            steps=12000,
            gamma=_SWEPT,
            augment=0.3,
            systems=("mobilefacenet", "dlib"),
        ),
        vqgan=replace(_LIGHT, steps=4000, codes=4096),
        sweep=Sweep(trials=12, steps=240),
        generate=Generate(optimiser="fast", systems=("mobilefacenet", "dlib"), pull=80.0),
    ),
    "paper": Preset(),
}
PRESETS["long"] = replace(PRESETS["small"], train=_LONG, generate=replace(PRESETS["small"].generate, pull=None))
DEFAULT_PRESET = "demo"  # the one that needs no weights beyond what pip installs
