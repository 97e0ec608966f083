import torch

from raymorph.morphing.morpher import InvertedFaces
from raymorph.morphing.steps.detail import lost_detail
from raymorph.morphing.steps.splice import splice
from raymorph.morphing.steps.warp import warp_to_common_shape
from tests import tiny
from tests.morphing.test_methods import RING


def test_a_warp_carries_each_landmark_to_the_blend_of_the_two():
    centres = (torch.arange(200) + 0.5).double() / 200
    x, y = torch.meshgrid(centres, centres, indexing="xy")
    positions = torch.stack([x, y, torch.zeros(200, 200)])[None]  # Each pixel's colour says where it is.
    a = InvertedFaces(RING, [], positions)
    b = InvertedFaces(0.8 * RING + 0.15, [], positions)
    common_shape = (0.25 * a.latents + 0.75 * b.latents).view(1, 1, 68, 2)
    warped_images = warp_to_common_shape(positions, positions, a.latents, b.latents, torch.tensor([[0.25]]))
    for face, warped in zip((a, b), warped_images, strict=True):
        origins = torch.nn.functional.grid_sample(warped, 2 * common_shape - 1, align_corners=False)
        torch.testing.assert_close(origins[0, :2, 0].T, face.latents.view(68, 2), rtol=0, atol=0.002)


def test_a_splice_keeps_the_background_and_the_faces_detail_and_has_no_seam():
    background = torch.full((1, 3, 96, 96), 0.3)
    face = torch.linspace(0.6, 0.9, 96).expand(1, 3, 96, 96).clone()
    assert (splice(face, background, RING) - background).abs().max() < 1 / 255  # Light of its own leaves no trace.
    face[..., 44:52, 44:52] += 0.1
    spliced = splice(face, background, RING)
    assert (spliced[..., 44:52, 44:52] - 0.4).abs().max() < 1 / 255
    assert torch.equal(spliced[..., :8], background[..., :8])


def test_restored_detail_gives_back_what_the_generator_lost():
    generator = tiny.generator()
    images_a, images_b = tiny.images(4).split(2)
    latents_a, latents_b = generator.encode(images_a), generator.encode(images_b)
    detail = lost_detail(generator, images_a, images_b, latents_a, latents_b, torch.tensor([[1.0], [0.0]]))
    decoded = generator.decode(torch.stack([latents_a[0], latents_b[1]]))
    torch.testing.assert_close(decoded + detail, torch.stack([images_a[0], images_b[1]]))
