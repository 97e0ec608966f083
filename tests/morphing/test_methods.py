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
from raymorph.morphing.morpher import InvertedFaces
from raymorph.morphing.settings import Generate
from raymorph.morphing.steps.detail import lost_detail
from raymorph.morphing.steps.splice import splice
from raymorph.morphing.steps.warp import warp_to_common_shape
from raymorph.views import MASTER, cut
from tests import tiny

MASTERS = tiny.images(6, 48).double()
_ring = torch.view_as_real(torch.exp(2j * torch.pi * torch.arange(68) / 68)).double()
RING = (0.5 + 0.3 * _ring).flatten()[None]


def outline(masters):
    """Depends on the picture alone."""
    return RING + 0.2 * (masters[:, 0, 0, :1] - 0.5)


def make(name, optimiser="fast", **changes):
    """The method's morpher on tiny networks, in float64. Each change reaches it only if it has that setting."""
    short_settings = {"face_passes": 4, "morph_passes": 6, "splice": ("a",)} | changes
    (choice,) = chosen_methods(Generate(method=name, optimiser=optimiser, **short_settings))
    (recipe,) = choice.recipes(layout="flat")
    generator = tiny.vqgan() if choice.method.family is VQGAN else tiny.generator()
    parts = Parts(
        generator=generator.to(torch.float64),
        systems=[(tiny.system(1).double(), 2.0)] if choice.method.uses_systems(recipe) else [],
        find_outlines=outline,
        networks={"vgg16": Frozen(torch.nn.Flatten())},
    )
    return choice.method.build(recipe | {"precision": "float64"}, parts)


def read(morpher, masters=MASTERS):
    return morpher.invert_with_photos(masters)


@pytest.mark.parametrize("name", METHODS)
def test_a_morph_depends_on_its_own_faces_and_blend_alone(name):
    morpher, blends = make(name), torch.tensor([0.3, 0.5, 0.9]).double()
    faces = read(morpher)
    together = morpher.morph(faces[:3], faces[3:], blends)
    for a in range(3):
        alone = morpher.morph(read(morpher, MASTERS[a][None]), read(morpher, MASTERS[a + 3][None]), blends[a].item())
        torch.testing.assert_close(alone[0], together[a], rtol=0, atol=1e-7)
    assert not torch.allclose(morpher.morph(faces[:1], faces[3:4]), together[:1])


@pytest.mark.parametrize("name", [name for name in METHODS if name != "landmark"])
def test_the_blend_weights_the_first_face(name):
    morpher = make(name)
    faces = read(morpher)
    torch.testing.assert_close(morpher.morph(faces[:3], faces[3:], 0.8), morpher.morph(faces[3:], faces[:3], 0.2))
    start = morpher.with_at_most(0)
    own, other = (start.morph(side, side) for side in (faces[:3], faces[3:]))
    leaning = start.morph(faces[:3], faces[3:], 0.9)
    assert (leaning - own).norm() < (leaning - other).norm() / 2


def test_slerp_keeps_to_the_circle_and_survives_parallel_and_opposed_latents():
    a, b = torch.tensor([[2.0, 0], [1, 1], [1, 0], [0, 0]]), torch.tensor([[0.0, 2], [3, 3], [-1, 0], [3, 0]])
    expected = torch.tensor([[3**0.5, 1], [5 / 3, 5 / 3], [1 / 3, 0], [1, 0]])
    torch.testing.assert_close(slerp(a, b, torch.full((4, 1), 2 / 3)), expected)


def test_morcode_slerps_then_quantises_then_decodes():
    morpher = make("morcode")
    vq, faces = morpher.generator, read(morpher)
    a, b = vq.encode(cut(MASTERS[:2], MASTER, vq.view, 32)).split(1)
    angle = torch.cosine_similarity(a.flatten(1), b.flatten(1)).acos()
    points = ((angle / 2).sin() / angle.sin() * (a + b))[0].flatten(1).T
    codes = vq.quantise.network.codes
    nearest = codes[torch.cdist(points, codes).argmin(1)].T.view_as(a)
    torch.testing.assert_close(morpher.morph(faces[:1], faces[1:2]), vq.decode(nearest))


def test_a_warp_carries_each_landmark_to_the_blend_of_the_two():
    steps = (torch.arange(200) + 0.5).double() / 200
    where = torch.stack([*torch.meshgrid(steps, steps, indexing="xy"), torch.zeros(200, 200)])[None]  # x, y as colours
    a, b = InvertedFaces(RING, [], where), InvertedFaces(0.8 * RING + 0.15, [], where)
    common = (0.25 * a.latents + 0.75 * b.latents).view(1, 1, 68, 2)
    for face, warped in zip(
        (a, b), warp_to_common_shape(where, where, a.latents, b.latents, torch.tensor([[0.25]])), strict=True
    ):
        found = torch.nn.functional.grid_sample(warped, 2 * common - 1, align_corners=False)
        torch.testing.assert_close(found[0, :2, 0].T, face.latents.view(68, 2), rtol=0, atol=0.002)


def test_a_whole_blend_gives_that_photo_back():
    morpher = LandmarkMorpher(outline)
    faces = read(morpher)
    torch.testing.assert_close(morpher.morph(faces[:3], faces[3:], 1), MASTERS[:3])


def test_a_splice_keeps_the_background_and_the_faces_detail_and_has_no_seam():
    background, face = torch.full((1, 3, 96, 96), 0.3), torch.linspace(0.6, 0.9, 96).expand(1, 3, 96, 96).clone()
    assert (splice(face, background, RING) - background).abs().max() < 1 / 255  # Light of its own leaves no trace.
    face[..., 44:52, 44:52] += 0.1
    result = splice(face, background, RING)
    assert (result[..., 44:52, 44:52] - 0.4).abs().max() < 1 / 255
    assert torch.equal(result[..., :8], background[..., :8])


def test_restored_detail_gives_back_what_the_generator_lost():
    generator = tiny.generator()
    images_a, images_b = tiny.images(4).split(2)
    latents_a, latents_b = generator.encode(images_a), generator.encode(images_b)
    detail = lost_detail(generator, images_a, images_b, latents_a, latents_b, torch.tensor([[1.0], [0.0]]))
    decoded = generator.decode(torch.stack([latents_a[0], latents_b[1]]))
    torch.testing.assert_close(decoded + detail, torch.stack([images_a[0], images_b[1]]))


@pytest.mark.parametrize("name", ["morcode-plus", "improved-mipgan"])
def test_the_worst_case_methods_move_towards_it(name):
    morpher = make(name, morph_passes=20, plus_pull=0)
    faces = read(morpher)
    targets = morpher.worst_cases(faces[:3].embeddings, faces[3:].embeddings)
    before, after = (
        morpher.loss(own.morph(faces[:3], faces[3:]), targets) for own in (morpher.with_at_most(0), morpher)
    )
    assert (after < 0.98 * before).all()


@pytest.mark.parametrize("optimiser", ["paper", "fast"])
def test_mipgan_lowers_the_sum_of_its_four_terms(optimiser):
    morpher = make("mipgan", optimiser=optimiser, morph_passes=15)
    faces, (system,) = read(morpher), morpher.systems
    ends = cut(MASTERS, MASTER, morpher.view, 32).split(3)

    def loss(images):
        embeddings = system(images, morpher.view), *faces.embeddings[0].split(3)
        identity = 2 * (10 * terms.identity(*embeddings) + terms.identity_difference(*embeddings))
        return (
            0.0002 * terms.perceptual(*(x.flatten(1) for x in (images, *ends)))
            + terms.structural(images, *ends)
            + identity
        )

    start, half = (faces.latents[:3] + faces.latents[3:]) / 2, torch.full((3, 1), 0.5).double()
    before = loss(morpher.generator.decode(start))
    assert (loss(morpher.morph(faces[:3], faces[3:])) < before).all()
    morpher.minimise = lambda objective, start, *_: objective(start)
    torch.testing.assert_close(morpher.optimise_blend(faces[:3], faces[3:], half, start), before)


def test_colour_correction_changes_what_is_encoded_but_not_whom_the_morph_must_match():
    colours = [[0.4, 0.5, 0.6], [0.05, 0.06, 0.07]]
    np.testing.assert_allclose(colours_of(recoloured(MASTERS[:1], colours)), colours)
    plain, corrected = make("wali"), make("wali", colour_correction=True)
    corrected.generator = replace(corrected.generator, colours=colours)
    tinted = 0.1 + MASTERS * torch.tensor([0.5, 0.7, 0.9]).view(3, 1, 1)
    start = corrected.with_at_most(0)
    torch.testing.assert_close(start.invert(tinted).latents, start.invert(MASTERS).latents)
    assert torch.equal(corrected.invert(MASTERS).embeddings[0], plain.invert(MASTERS).embeddings[0])
