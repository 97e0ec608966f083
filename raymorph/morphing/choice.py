"""From the settings of `generate` to the methods that they choose, each with its own model and settings."""

from dataclasses import dataclass, fields, replace
from typing import Any

from raymorph.errors import UserError, suggest
from raymorph.morphing.method import Context, Method, Recipe
from raymorph.morphing.methods import METHODS
from raymorph.morphing.settings import EVEN_BLEND, Generate, section_name, short_settings
from raymorph.morphing.two_phase_method import InversionSettings

INVERSION_SETTINGS = {setting.name for setting in fields(InversionSettings)}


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
    entries = _methods_and_models(settings)
    names = [name for name, _ in entries]
    short_values = _short_values(settings)
    for setting in short_values:
        _refuse_if_ambiguous(setting, names)
    _refuse_one_model_for_two_families(settings.model, entries)

    choices = []
    for name, model in entries:
        its_short_values = {setting: value for setting, value in short_values.items() if _has_setting(name, setting)}
        method_settings = replace(getattr(settings, section_name(name)), **its_short_values)
        if model is None and METHODS[name].family:
            model = settings.model
        choices.append(MethodChoice(name, model, method_settings, settings))
    return choices


def unused_flags(settings: Generate) -> list[str]:
    """The flags that were given without a method's name, and that none of the chosen methods has."""
    names = [name for name, _ in _methods_and_models(settings)]
    unused = [setting for setting in _short_values(settings) if not any(_has_setting(name, setting) for name in names)]
    return [f"--{_as_flag(setting)}" for setting in unused]


def _methods_and_models(settings: Generate) -> list[tuple[str, str | None]]:
    """Each entry of `--method` as its method's name and the model after its "=", without repeats."""
    entries = [settings.method] if isinstance(settings.method, str) else settings.method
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


def _short_values(settings: Generate) -> dict[str, Any]:
    """The methods' settings that were given without a method's name."""
    values = {setting: getattr(settings, setting) for setting in short_settings()}
    return {setting: value for setting, value in values.items() if value is not None}


def _has_setting(method: str, setting: str) -> bool:
    return any(declared.name == setting for declared in fields(METHODS[method].settings))


def _refuse_if_ambiguous(setting: str, methods: list[str]) -> None:
    owners = [name for name in dict.fromkeys(methods) if _has_setting(name, setting)]
    families = [METHODS[name].family for name in owners]
    if setting in INVERSION_SETTINGS and all(family is families[0] for family in families):
        return  # Methods on the same generator share its phase 1, so they need the same settings for it.
    if len(owners) > 1:
        flag = _as_flag(setting)
        full_flags = " or ".join(f"--{name}.{flag}" for name in owners)
        raise UserError(f"--{flag} is a setting of {' and of '.join(owners)}; say whose you mean, with {full_flags}")


def _refuse_one_model_for_two_families(model: str | None, entries: list[tuple[str, str | None]]) -> None:
    families = [METHODS[name].family for name, its_model in entries if its_model is None]
    titles = sorted({family.title for family in families if family})
    if model and len(titles) > 1:
        raise UserError(f"--model cannot be a {' and a '.join(titles)} at once; write --method METHOD=MODEL instead")


def _as_flag(setting: str) -> str:
    return setting.replace("_", "-")
