"""The settings of `generate`: those that all methods share, and a section for each method's own."""

from dataclasses import dataclass, field, fields, make_dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from raymorph.morphing.methods import DEFAULT_METHOD, METHODS
from raymorph.settings import Count, Limits, Precision, Resources, Share, strict

EVEN_BLEND = (0.5,)


@strict
@dataclass(frozen=True, kw_only=True)
class SharedSettings(Resources):
    """The settings that hold for every method that a command runs."""

    method: tuple[str, ...] | str = DEFAULT_METHOD
    """The methods to make morphs by. METHOD=MODEL gives a method a model of its own."""
    pairs: str | None = None
    """The pair set to morph. Default: all of them."""
    model: str | None = None
    """The generator: a model's name in the workspace, its file, or module:factory. Default: the only one that suits."""
    blend: Annotated[tuple[Share, ...], Limits(min_length=1, max_length=2)] = EVEN_BLEND
    """The first face's share of a morph. With two numbers, each morph draws its own share between them."""
    systems: tuple[str, ...] = ("mobilefacenet",)
    """The FR systems to optimise against, each as NAME or NAME:WEIGHT. A NAME may be module:factory."""
    optimiser: Literal["fast", "paper"] = "paper"
    """How latents are optimised. `fast` is L-BFGS. `paper` is Adam at 0.05 in float32, 150 passes in each phase."""
    precision: Precision = "auto"
    """The fast optimiser's number format. `auto` is bfloat16 where the hardware has it, else float32."""
    batch: Count | None = None
    """The number of morphs to optimise together. Default: 16 on a CPU and 256 on a GPU, or fewer for large images."""
    shard_size: Count | None = None
    """The number of morphs in a stored file. It is the most that a lost worker loses. Default: a few minutes' work."""
    dry_run: bool = False
    """Time one batch, estimate the time and storage that the missing morphs need, and store nothing."""
    retry_failures: bool = False
    """Try again the pairs that failed before."""


def section_name(method: str) -> str:
    """The name of the field that holds a method's own settings."""
    return method.replace("-", "_")


def short_settings() -> dict[str, Any]:
    """The type of each setting that some method has, by its name.

    Each is a field of `Generate` too, so that it can be given without its method's name: see `short_settings.py`.
    """
    types: dict[str, Any] = {}
    for method in METHODS.values():
        for setting in fields(method.settings):
            types.setdefault(setting.name, setting.type)
    shared_names = {setting.name for setting in fields(SharedSettings)}
    return {name: annotation for name, annotation in types.items() if name not in shared_names}


def _method_fields() -> list[tuple[str, Any, Any]]:
    sections = [
        (section_name(name), method.settings, field(default_factory=method.settings))
        for name, method in METHODS.items()
    ]
    short_forms = [
        (name, annotation | None, field(default=None, metadata={"short": True}))
        for name, annotation in short_settings().items()
    ]
    return [*sections, *short_forms]


if TYPE_CHECKING:  # A type checker cannot follow fields that come from `METHODS`.
    Generate = SharedSettings
else:  # It has a field for each method, such as `wali` and `morcode_plus`, and one for each short setting.
    Generate = make_dataclass("Generate", _method_fields(), bases=(SharedSettings,), frozen=True, kw_only=True)
    Generate.__module__ = __name__  # Pickle looks for the class there.
    Generate.__doc__ = "The settings of `raymorph generate`."
