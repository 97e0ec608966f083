"""The morphing methods, what each is made of, and which settings shape its morphs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from raymorph.errors import UserError, suggest
from raymorph.generators.snapshot import Latent
from raymorph.morphing.landmark import Landmark
from raymorph.morphing.method import Method, Recipe
from raymorph.morphing.mipgan import Mipgan
from raymorph.morphing.morcode import MorCode
from raymorph.morphing.morcode_plus import MorCodePlus
from raymorph.morphing.settings import Generate
from raymorph.morphing.two_phase import TwoPhase

PHASE_1 = ("optimiser", "face_passes", "pixel_weight", "precision")
BOTH_PHASES = (*PHASE_1, "morph_passes", "pull")
FACE_PASSES = {"paper": 150, "fast": 80, "whitened": 32, "grid": 8}
PULLS = {"fast": 150.0, "whitened": 150.0, "grid": 4000.0}


@dataclass(frozen=True)
class Kind:
    build: Callable[..., Method]
    family: str | None
    """Of its generator."""
    settings: tuple[str, ...] = ()
    morph_passes: dict[str, int] = field(default_factory=lambda: {"paper": 150, "fast": 96, "whitened": 56, "grid": 16})
    """For each search."""
    warps: bool = False
    """It is given `outline`, and its phase 1 finds outlines instead of latents."""
    perceptual: bool = False
    """It is given VGG-16's `features`."""
    version: int = 1
    """Raise it with any change that alters the method's morphs. Its runs and their latents then get new names."""


METHODS = {
    "wali": Kind(TwoPhase, "WALI", (*BOTH_PHASES, "colour_correction", "whiten")),
    "landmark": Kind(Landmark, None, ("splice",), warps=True),
    "morcode": Kind(MorCode, "VQGAN"),
    "morcode-plus": Kind(
        MorCodePlus,
        "VQGAN",
        ("morph_passes", "plus_pull", "jitter", "precision"),
        {"paper": 8, "fast": 8},
        warps=True,
    ),
    "stylegan": Kind(TwoPhase, "StyleGAN2"),
    "mipgan": Kind(Mipgan, "StyleGAN2", ("optimiser", "morph_passes", "precision"), perceptual=True),
    "improved-mipgan": Kind(TwoPhase, "StyleGAN2", BOTH_PHASES),
}
BASELINE = "landmark"
"""The method that detectors are commonly trained on."""


def one_each(settings: Generate) -> Iterator[Generate]:
    """The settings of each run that these ask for: one method by its plain name, its model, one splice."""
    entries = [settings.method] if isinstance(settings.method, str) else settings.method
    asked = [(name.strip().lower(), model or None) for name, _, model in (entry.partition("=") for entry in entries)]
    for name, model in asked:
        if name not in METHODS:
            raise UserError(f'no method "{name}"{suggest(name, METHODS) or "; use any of " + " ".join(METHODS)}')
        if model and not METHODS[name].family:
            raise UserError(f"{name} takes no model; leave out ={model}")
    if not asked:
        raise UserError(f"--method is empty; use any of {' '.join(METHODS)}")
    families = sorted({family for name, model in asked if not model and (family := METHODS[name].family)})
    if settings.model and len(families) > 1:
        raise UserError(f"--model cannot be a {' and a '.join(families)} at once; write --method METHOD=MODEL instead")
    for name, model in dict.fromkeys(asked):
        splices = dict.fromkeys(settings.splice) if "splice" in METHODS[name].settings else settings.splice[:1]
        for splice in splices:
            own = (model or settings.model) if METHODS[name].family else None
            yield replace(settings, method=name, model=own, splice=(splice,))


def recorded(settings: Generate, needs_inversion: bool = False, latent: Latent = "flat") -> dict[str, Any]:
    """The `Recipe`'s values for one of `one_each`. Its precision may still be `auto`."""
    kind = METHODS[str(settings.method)]
    names = [*(PHASE_1 if needs_inversion and not kind.warps else ()), *kind.settings, "blend"]
    values = {name: getattr(settings, name) for name in names}
    defaults: dict[str, dict] = {"face_passes": FACE_PASSES, "morph_passes": kind.morph_passes, "pull": PULLS}
    fast = settings.optimiser == "fast"
    # Whitening draws latents from WALI's prior, and gains a grid nothing.
    values["whiten"] = values.get("whiten", False) and fast and latent == "flat"
    search = "whitened" if values["whiten"] else "grid" if fast and latent == "grid" else settings.optimiser
    if values.get("optimiser") == "paper":
        values |= {name: value for name, value in (("pull", 0.0), ("precision", "float32")) if name in values}
    values |= {name: own[search] for name, own in defaults.items() if values.get(name, 0) is None}
    values["blend"] = tuple(sorted(set(settings.blend)))
    # A run is named after these values, and stored runs lack these where they are plain.
    plain = {name for name in ("blend", "colour_correction", "whiten") if values.get(name) == getattr(Recipe, name)}
    return {name: value for name, value in values.items() if name not in plain}


def default_batch(on_gpu: bool, size: int) -> int:
    """A CPU's batch should stay in its caches, and a GPU's keep it busy."""
    return max(1, 256 * 128**2 // max(size, 128) ** 2 if on_gpu else 16 * 256**2 // max(size, 256) ** 2)
