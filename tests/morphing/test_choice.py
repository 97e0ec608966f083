from dataclasses import replace

import pytest

from raymorph.errors import UserError
from raymorph.morphing.choice import blend_of, chosen_methods
from raymorph.morphing.methods.wali import WaliSettings
from raymorph.morphing.settings import Generate
from raymorph.presets import PRESETS


def recipe_of(settings, **model_traits):
    (choice,) = chosen_methods(settings)
    (recipe,) = choice.recipes(**model_traits)
    return recipe


def test_each_method_has_its_own_model_and_landmark_makes_three_runs():
    choices = chosen_methods(Generate(method=("WALI", "landmark", "mipgan=my.Gan:make", "wali"), model="mine"))
    assert [(choice.name, choice.model) for choice in choices] == [
        ("wali", "mine"),
        ("landmark", None),
        ("mipgan", "my.Gan:make"),
    ]
    assert choices[1].recipes() == [{"splice": (splice,)} for splice in ("none", "a", "b")]


def test_one_methods_setting_never_reaches_another():
    settings = Generate(method=("wali", "morcode-plus", "mipgan"), wali=WaliSettings(morph_passes=56))
    assert [choice.recipes()[0]["morph_passes"] for choice in chosen_methods(settings)] == [56, 8, 150]


def test_a_short_setting_goes_to_the_one_method_that_has_it():
    wali, landmark = chosen_methods(Generate(method=("wali", "landmark"), morph_passes=3, splice=("b",)))
    assert (wali.settings.morph_passes, landmark.settings.splice) == (3, ("b",))


def test_methods_on_one_generator_share_the_settings_of_its_inversion():
    choices = chosen_methods(Generate(method=("stylegan", "improved-mipgan"), face_passes=40, morph_passes=20))
    assert [choice.recipes(needs_inversion=True)[0]["face_passes"] for choice in choices] == [40, 40]


def test_a_run_records_only_the_settings_that_shape_it():
    settings = Generate(face_passes=3, morph_passes=4, colour_correction=True, optimiser="fast", splice=("b",))
    assert recipe_of(replace(settings, method="landmark")) == {"splice": ("b",)}
    assert recipe_of(replace(settings, method="stylegan")) == recipe_of(replace(settings, method="morcode")) == {}
    assert recipe_of(replace(settings, method="stylegan"), needs_inversion=True)["face_passes"] == 3
    assert "colour_correction" not in recipe_of(replace(settings, method="improved-mipgan"))


@pytest.mark.parametrize(
    ("preset", "method", "layout", "pull"),
    [
        ("demo", "wali", "grid", 4000),
        ("small", "wali", "grid", 4000),
        ("long", "wali", "grid", 4000),
        ("long", "wali", "flat", 150),
        ("long", "improved-mipgan", None, 150),
        ("small", "wali", "flat", 80),
        ("paper", "wali", "grid", 0),
    ],
)
def test_the_pull_suits_the_model(preset, method, layout, pull):
    assert recipe_of(replace(PRESETS[preset].generate, method=method), layout=layout)["pull"] == pull


def test_a_range_of_blends_is_drawn_evenly_from_the_ids():
    recipe = recipe_of(Generate(blend=(0.7, 0.3)))
    assert [blend_of(recipe, digit + 19 * "0") for digit in "048c"] == pytest.approx([0.3, 0.4, 0.5, 0.6])
    assert blend_of(recipe_of(Generate()), 20 * "f") == 0.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "morcode_plus"}, 'did you mean "morcode-plus"'),
        ({"method": ()}, "--method is empty"),
        ({"method": "landmark=x"}, "takes no model"),
        ({"method": ("wali", "morcode"), "model": "x"}, "METHOD=MODEL"),
        ({"method": ("wali", "morcode-plus"), "morph_passes": 5}, "--wali.morph-passes or --morcode-plus.morph-passes"),
        ({"method": ("wali", "stylegan"), "face_passes": 5}, "--wali.face-passes or --stylegan.face-passes"),
    ],
)
def test_unclear_settings_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        chosen_methods(Generate(**settings))
