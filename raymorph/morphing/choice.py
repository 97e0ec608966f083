"""From the settings of `generate` to the methods that they choose, each with its own model and settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raymorph.errors import UserError, suggest
from raymorph.morphing.method import Context, Method, Recipe
from raymorph.morphing.methods import METHODS
from raymorph.morphing.settings import EVEN_BLEND, Generate, section_name, short_settings
from raymorph.morphing.short_settings import with_short_values


@dataclass(frozen=True)
class MethodChoice:
    """One method that a command is to run."""

    name: str
    model: str | None
    """The model that the user named for it, if any."""
    settings: Any
    """An instance of the method's own settings."""
    shared: Generate

    @property
    def method(self) -> Method:
        return METHODS[self.name]

    def recipes(self, layout: str | None = None, needs_inversion: bool = False) -> list[Recipe]:
        """The recipe of each of its runs, for a model with these traits. Their precision may still be `auto`."""
        context = Context(
            optimiser=self.shared.optimiser,
            precision=self.shared.precision,
            layout=layout,
            needs_inversion=needs_inversion,
        )
        recipes = self.method.recipes(self.settings, context)
        blend = tuple(sorted(set(self.shared.blend)))
        if blend == EVEN_BLEND:  # The names of stored runs leave it out.
            return recipes
        return [recipe | {"blend": blend} for recipe in recipes]


def blend_of(recipe: Recipe, morph_id: str) -> float:
    """The first face's share of one morph. An id is a hash, so its first digits are a draw that no rerun changes."""
    blend = recipe.get("blend", EVEN_BLEND)
    lowest, highest = blend[0], blend[-1]
    return lowest + (highest - lowest) * int(morph_id[:8], 16) / 16**8


def chosen_methods(settings: Generate) -> list[MethodChoice]:
    """The methods that the settings choose, in order. A method comes once for each model that it is given."""
    entries = _methods_and_models(settings.method)
    _refuse_one_model_for_two_families(settings.model, entries)
    short_values = {name: getattr(settings, name) for name in short_settings() if getattr(settings, name) is not None}
    settings = with_short_values(settings, short_values, method_names(settings.method))

    choices = []
    for name, model in entries:
        if model is None and METHODS[name].family:
            model = settings.model
        choices.append(MethodChoice(name, model, getattr(settings, section_name(name)), settings))
    return choices


def method_names(value: Sequence[str] | str) -> list[str]:
    """The distinct methods in a value of `--method`."""
    return list(dict.fromkeys(name for name, _ in _methods_and_models(value)))


def _methods_and_models(value: Sequence[str] | str) -> list[tuple[str, str | None]]:
    """Each entry of `--method` as its method's name and the model after its "=", without repeats."""
    entries = [value] if isinstance(value, str) else value
    known_names = " ".join(METHODS)
    if not entries:
        raise UserError(f"--method is empty; use any of {known_names}")
    parsed = []
    for entry in entries:
        name, _, model = entry.partition("=")
        name = name.strip().lower()
        if name not in METHODS:
            hint = suggest(name, METHODS) or f"; use any of {known_names}"
            raise UserError(f'no method "{name}"{hint}')
        if model and not METHODS[name].family:
            raise UserError(f"{name} takes no model; leave out ={model}")
        parsed.append((name, model or None))
    return list(dict.fromkeys(parsed))


def _refuse_one_model_for_two_families(model: str | None, entries: list[tuple[str, str | None]]) -> None:
    families = [METHODS[name].family for name, its_model in entries if its_model is None]
    titles = sorted({family.title for family in families if family})
    if model and len(titles) > 1:
        raise UserError(f"--model cannot be a {' and a '.join(titles)} at once; write --method METHOD=MODEL instead")
