from dataclasses import replace

import numpy as np
import pytest
import torch

from raymorph.compute.layers import Frozen
from raymorph.errors import UserError
from raymorph.morphing import mipgan_losses as terms
from raymorph.morphing.colours import colours_of, recoloured
from raymorph.morphing.landmark import Landmark
from raymorph.morphing.method import Inverted, Recipe, slerp
from raymorph.morphing.methods import METHODS, one_each, recorded
from raymorph.morphing.settings import Generate
from raymorph.morphing.warping import spliced, to_common_shape
from raymorph.presets import PRESETS
from raymorph.views import MASTER, cut
from tests import tiny

MASTERS = tiny.images(6, 48).double()
_ring = torch.view_as_real(torch.exp(2j * torch.pi * torch.arange(68) / 68)).double()
RING = (0.5 + 0.3 * _ring).flatten()[None]


def outline(masters):
    """Depends on the picture alone."""
    return RING + 0.2 * (masters[:, 0, 0, :1] - 0.5)


def make(name, **settings):
    kind, settings = METHODS[name], {"face_passes": 4, "morph_passes": 6, "optimiser": "fast"} | settings
    recipe = recorded(Generate(method=name, splice=("a",), **settings))
    parts = {"recipe": replace(Recipe(**recipe), precision="float64")}
    if kind.family:
        parts["generator"] = (tiny.vqgan() if kind.family == "VQGAN" else tiny.generator()).to(torch.float64)
        parts["systems"] = [(tiny.system(1).double(), 2.0)] if "precision" in recipe else []
    if kind.warps:
        parts["outline"] = outline
    if kind.perceptual:
        parts["features"] = Frozen(torch.nn.Flatten())
    return kind.build(**parts)


def read(method, masters=MASTERS):
    return replace(method.invert(masters), masters=masters)


@pytest.mark.parametrize("name", METHODS)
def test_a_morph_depends_on_its_own_faces_and_blend_alone(name):
    method, blends = make(name), torch.tensor([0.3, 0.5, 0.9]).double()
    faces = read(method)
    together = method.morph(faces[:3], faces[3:], blends)
    for a in range(3):
        alone = method.morph(read(method, MASTERS[a][None]), read(method, MASTERS[a + 3][None]), blends[a].item())
        torch.testing.assert_close(alone[0], together[a], rtol=0, atol=1e-7)
    assert not torch.allclose(method.morph(faces[:1], faces[3:4]), together[:1])


@pytest.mark.parametrize("name", [name for name in METHODS if name != "landmark"])
def test_the_blend_weights_the_first_face(name):
    method = make(name)
    faces = read(method)
    torch.testing.assert_close(method.morph(faces[:3], faces[3:], 0.8), method.morph(faces[3:], faces[:3], 0.2))
    start = method.with_passes(0)
    own, other = (start.morph(side, side) for side in (faces[:3], faces[3:]))
    leaning = start.morph(faces[:3], faces[3:], 0.9)
    assert (leaning - own).norm() < (leaning - other).norm() / 2


def test_a_range_of_blends_is_drawn_evenly_from_the_ids():
    recipe = Recipe(**recorded(Generate(blend=(0.7, 0.3))))
    assert [recipe.blend_of(digit + 19 * "0") for digit in "048c"] == pytest.approx([0.3, 0.4, 0.5, 0.6])
    assert Recipe().blend_of(20 * "f") == 0.5


def test_slerp_keeps_to_the_circle_and_survives_parallel_and_opposed_latents():
    a, b = torch.tensor([[2.0, 0], [1, 1], [1, 0], [0, 0]]), torch.tensor([[0.0, 2], [3, 3], [-1, 0], [3, 0]])
    expected = torch.tensor([[3**0.5, 1], [5 / 3, 5 / 3], [1 / 3, 0], [1, 0]])
    torch.testing.assert_close(slerp(a, b, torch.full((4, 1), 2 / 3)), expected)


def test_morcode_slerps_then_quantises_then_decodes():
    method = make("morcode")
    vq, faces = method.generator, read(method)
    a, b = vq.encode(cut(MASTERS[:2], MASTER, vq.view, 32)).split(1)
    angle = torch.cosine_similarity(a.flatten(1), b.flatten(1)).acos()
    points = ((angle / 2).sin() / angle.sin() * (a + b))[0].flatten(1).T
    codes = vq.quantise.network.codes
    nearest = codes[torch.cdist(points, codes).argmin(1)].T.view_as(a)
    torch.testing.assert_close(method.morph(faces[:1], faces[1:2]), vq.decode(nearest))


def test_a_warp_carries_each_landmark_to_the_blend_of_the_two():
    steps = (torch.arange(200) + 0.5).double() / 200
    where = torch.stack([*torch.meshgrid(steps, steps, indexing="xy"), torch.zeros(200, 200)])[None]  # x, y as colours
    a, b = Inverted(RING, [], where), Inverted(0.8 * RING + 0.15, [], where)
    common = (0.25 * a.latents + 0.75 * b.latents).view(1, 1, 68, 2)
    for face, warped in zip((a, b), to_common_shape(a, b, torch.tensor([[0.25]])), strict=True):
        found = torch.nn.functional.grid_sample(warped, 2 * common - 1, align_corners=False)
        torch.testing.assert_close(found[0, :2, 0].T, face.latents.view(68, 2), rtol=0, atol=0.002)


def test_a_whole_blend_gives_that_photo_back():
    method = Landmark(Recipe(), outline)
    faces = read(method)
    torch.testing.assert_close(method.morph(faces[:3], faces[3:], 1), MASTERS[:3])


def test_a_splice_keeps_the_background_and_the_faces_detail_and_has_no_seam():
    background, face = torch.full((1, 3, 96, 96), 0.3), torch.linspace(0.6, 0.9, 96).expand(1, 3, 96, 96).clone()
    assert (spliced(face, background, RING) - background).abs().max() < 1 / 255  # Light of its own leaves no trace.
    face[..., 44:52, 44:52] += 0.1
    result = spliced(face, background, RING)
    assert (result[..., 44:52, 44:52] - 0.4).abs().max() < 1 / 255
    assert torch.equal(result[..., :8], background[..., :8])


@pytest.mark.parametrize("name", ["morcode-plus", "improved-mipgan"])
def test_the_worst_case_methods_move_towards_it(name):
    method = make(name, morph_passes=20, plus_pull=0)
    faces = read(method)
    targets = method.worst_cases(faces[:3].embeddings, faces[3:].embeddings)
    before, after = (method.loss(own.morph(faces[:3], faces[3:]), targets) for own in (method.with_passes(0), method))
    assert (after < 0.98 * before).all()


@pytest.mark.parametrize("optimiser", ["paper", "fast"])
def test_mipgan_lowers_the_sum_of_its_four_terms(optimiser):
    method = make("mipgan", optimiser=optimiser, morph_passes=15)
    faces, (system,) = read(method), method.systems
    ends = cut(MASTERS, MASTER, method.view, 32).split(3)

    def loss(images):
        embeddings = system(images, method.view), *faces.embeddings[0].split(3)
        identity = 2 * (10 * terms.identity(*embeddings) + terms.identity_difference(*embeddings))
        return (
            0.0002 * terms.perceptual(*(x.flatten(1) for x in (images, *ends)))
            + terms.structural(images, *ends)
            + identity
        )

    start, half = (faces.latents[:3] + faces.latents[3:]) / 2, torch.full((3, 1), 0.5).double()
    before = loss(method.generator.decode(start))
    assert (loss(method.morph(faces[:3], faces[3:])) < before).all()
    method._minimise = lambda objective, start, *_: objective(start)
    torch.testing.assert_close(method._optimised(faces[:3], faces[3:], half, start), before)


def test_colour_correction_changes_what_is_encoded_but_not_whom_the_morph_must_match():
    colours = [[0.4, 0.5, 0.6], [0.05, 0.06, 0.07]]
    np.testing.assert_allclose(colours_of(recoloured(MASTERS[:1], colours)), colours)
    plain, corrected = make("wali"), make("wali", colour_correction=True)
    corrected.generator = replace(corrected.generator, colours=colours)
    tinted = 0.1 + MASTERS * torch.tensor([0.5, 0.7, 0.9]).view(3, 1, 1)
    start = corrected.with_passes(0)
    torch.testing.assert_close(start.invert(tinted).latents, start.invert(MASTERS).latents)
    assert torch.equal(corrected.invert(MASTERS).embeddings[0], plain.invert(MASTERS).embeddings[0])


def test_each_method_is_a_run_with_its_own_model_and_landmark_is_three():
    runs = one_each(Generate(method=("WALI", "landmark", "mipgan=my.Gan:make", "wali"), model="mine"))
    assert [(run.method, run.model, *run.splice) for run in runs] == [
        ("wali", "mine", "none"),
        *(("landmark", None, splice) for splice in ("none", "a", "b")),
        ("mipgan", "my.Gan:make", "none"),
    ]


def test_a_run_records_only_the_settings_that_shape_it():
    loud = Generate(face_passes=3, morph_passes=4, colour_correction=True, optimiser="fast", splice=("b",))
    assert recorded(replace(loud, method="landmark")) == {"splice": ("b",)}
    assert recorded(replace(loud, method="stylegan")) == recorded(replace(loud, method="morcode")) == {}
    assert recorded(replace(loud, method="stylegan"), needs_inversion=True)["face_passes"] == 3
    assert "colour_correction" not in recorded(replace(loud, method="improved-mipgan"))


@pytest.mark.parametrize(
    ("preset", "method", "latent", "pull"),
    [
        ("long", "wali", "grid", 4000),
        ("long", "wali", "flat", 150),
        ("long", "improved-mipgan", "other", 150),
        ("small", "wali", "flat", 80),
        ("paper", "wali", "grid", 0),
    ],
)
def test_the_pull_suits_the_model(preset, method, latent, pull):
    assert recorded(replace(PRESETS[preset].generate, method=method), latent=latent)["pull"] == pull


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "morcode_plus"}, 'did you mean "morcode-plus"'),
        ({"method": ()}, "--method is empty"),
        ({"method": "landmark=x"}, "takes no model"),
        ({"method": ("wali", "morcode"), "model": "x"}, "METHOD=MODEL"),
    ],
)
def test_unclear_methods_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        list(one_each(Generate(**settings)))
