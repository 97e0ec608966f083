from dataclasses import replace

import numpy as np
import pytest
import torch

from raymorph.compute.frozen import Frozen
from raymorph.families.vqgan import VQGAN
from raymorph.morphing import mipgan_losses as terms
from raymorph.morphing.blending import slerp
from raymorph.morphing.choice import chosen_methods
from raymorph.morphing.colours import colours_of, recoloured
from raymorph.morphing.method import Parts
from raymorph.morphing.methods import METHODS
from raymorph.morphing.methods.landmark import LandmarkMorpher
from raymorph.morphing.settings import Generate
from raymorph.views import MASTER, cut
from tests import tiny

MASTERS = tiny.images(6, 48).double()
_ring = torch.view_as_real(torch.exp(2j * torch.pi * torch.arange(68) / 68)).double()
RING = (0.5 + 0.3 * _ring).flatten()[None]


def fake_outlines(masters):
    """A ring of 68 landmarks for each master, whose position depends on that picture alone."""
    return RING + 0.2 * (masters[:, 0, 0, :1] - 0.5)


def tiny_morpher(name, optimiser="fast", **changes):
    """The method's morpher on tiny networks, in float64. Each change reaches it only if it has that setting."""
    short_settings = {"face_passes": 4, "morph_passes": 6, "splice": ("a",)} | changes
    (choice,) = chosen_methods(Generate(method=name, optimiser=optimiser, **short_settings))
    (recipe,) = choice.recipes(layout="flat")
    generator = tiny.vqgan() if choice.method.family is VQGAN else tiny.generator()
    parts = Parts(
        generator=generator.to(torch.float64),
        systems=[(tiny.system(1).double(), 2.0)] if choice.method.uses_systems(recipe) else [],
        find_outlines=fake_outlines,
        networks={"vgg16": Frozen(torch.nn.Flatten())},
    )
    return choice.method.build(recipe | {"precision": "float64"}, parts)


def invert(morpher, masters=MASTERS):
    return morpher.invert_with_photos(masters)


@pytest.mark.parametrize("name", METHODS)
def test_a_morph_depends_on_its_own_faces_and_blend_alone(name):
    morpher = tiny_morpher(name)
    blends = torch.tensor([0.3, 0.5, 0.9]).double()
    faces = invert(morpher)
    together = morpher.morph(faces[:3], faces[3:], blends)
    for pair in range(3):
        face_a = invert(morpher, MASTERS[pair][None])
        face_b = invert(morpher, MASTERS[pair + 3][None])
        alone = morpher.morph(face_a, face_b, blends[pair].item())
        torch.testing.assert_close(alone[0], together[pair], rtol=0, atol=1e-7)
    assert not torch.allclose(morpher.morph(faces[:1], faces[3:4]), together[:1])


@pytest.mark.parametrize("name", [name for name in METHODS if name != "landmark"])
def test_the_blend_weights_the_first_face(name):
    morpher = tiny_morpher(name)
    faces = invert(morpher)
    torch.testing.assert_close(morpher.morph(faces[:3], faces[3:], 0.8), morpher.morph(faces[3:], faces[:3], 0.2))
    unoptimised = morpher.with_at_most(0)
    only_a = unoptimised.morph(faces[:3], faces[:3])
    only_b = unoptimised.morph(faces[3:], faces[3:])
    mostly_a = unoptimised.morph(faces[:3], faces[3:], 0.9)
    assert (mostly_a - only_a).norm() < (mostly_a - only_b).norm() / 2


def test_slerp_keeps_to_the_circle_and_survives_parallel_and_opposed_latents():
    a = torch.tensor([[2.0, 0], [1, 1], [1, 0], [0, 0]])
    b = torch.tensor([[0.0, 2], [3, 3], [-1, 0], [3, 0]])
    expected = torch.tensor([[3**0.5, 1], [5 / 3, 5 / 3], [1 / 3, 0], [1, 0]])
    torch.testing.assert_close(slerp(a, b, torch.full((4, 1), 2 / 3)), expected)


def test_morcode_slerps_then_quantises_then_decodes():
    morpher = tiny_morpher("morcode")
    vq = morpher.generator
    faces = invert(morpher)
    a, b = vq.encode(cut(MASTERS[:2], MASTER, vq.view, 32)).split(1)
    angle = torch.cosine_similarity(a.flatten(1), b.flatten(1)).acos()
    points = ((angle / 2).sin() / angle.sin() * (a + b))[0].flatten(1).T
    codes = vq.quantise.network.codes
    nearest = codes[torch.cdist(points, codes).argmin(1)].T.view_as(a)
    torch.testing.assert_close(morpher.morph(faces[:1], faces[1:2]), vq.decode(nearest))


def test_a_whole_blend_gives_that_photo_back():
    morpher = LandmarkMorpher(fake_outlines)
    faces = invert(morpher)
    torch.testing.assert_close(morpher.morph(faces[:3], faces[3:], 1), MASTERS[:3])


@pytest.mark.parametrize("name", ["morcode-plus", "improved-mipgan"])
def test_the_worst_case_methods_move_towards_it(name):
    morpher = tiny_morpher(name, morph_passes=20, plus_pull=0)
    faces = invert(morpher)
    targets = morpher.worst_cases(faces[:3].embeddings, faces[3:].embeddings)
    before = morpher.loss(morpher.with_at_most(0).morph(faces[:3], faces[3:]), targets)
    after = morpher.loss(morpher.morph(faces[:3], faces[3:]), targets)
    assert (after < 0.98 * before).all()


@pytest.mark.parametrize("optimiser", ["paper", "fast"])
def test_mipgan_lowers_the_sum_of_its_four_terms(optimiser):
    morpher = tiny_morpher("mipgan", optimiser=optimiser, morph_passes=15)
    faces = invert(morpher)
    (system,) = morpher.systems
    images_a, images_b = cut(MASTERS, MASTER, morpher.view, 32).split(3)

    def loss(images):
        embeddings = (system(images, morpher.view), *faces.embeddings[0].split(3))
        identity = 2 * (10 * terms.identity(*embeddings) + terms.identity_difference(*embeddings))
        perceptual = terms.perceptual(images.flatten(1), images_a.flatten(1), images_b.flatten(1))
        return 0.0002 * perceptual + terms.structural(images, images_a, images_b) + identity

    start = (faces.latents[:3] + faces.latents[3:]) / 2
    half = torch.full((3, 1), 0.5).double()
    before = loss(morpher.generator.decode(start))
    assert (loss(morpher.morph(faces[:3], faces[3:])) < before).all()
    morpher.minimise = lambda objective, start, *_: objective(start)
    torch.testing.assert_close(morpher.optimise_blend(faces[:3], faces[3:], half, start), before)


def test_colour_correction_changes_what_is_encoded_but_not_whom_the_morph_must_match():
    colours = [[0.4, 0.5, 0.6], [0.05, 0.06, 0.07]]
    np.testing.assert_allclose(colours_of(recoloured(MASTERS[:1], colours)), colours)
    plain = tiny_morpher("wali")
    corrected = tiny_morpher("wali", colour_correction=True)
    corrected.generator = replace(corrected.generator, colours=colours)
    tinted = 0.1 + MASTERS * torch.tensor([0.5, 0.7, 0.9]).view(3, 1, 1)
    unoptimised = corrected.with_at_most(0)
    torch.testing.assert_close(unoptimised.invert(tinted).latents, unoptimised.invert(MASTERS).latents)
    assert torch.equal(corrected.invert(MASTERS).embeddings[0], plain.invert(MASTERS).embeddings[0])
