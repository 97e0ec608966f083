import math

import numpy as np
import pytest
import torch

from raymorph.training.losses import (
    critic_loss,
    edge_loss,
    face_weights,
    focal_frequency_loss,
    gradient_penalties,
    partners,
    pixel_loss,
)
from raymorph.views import MASTER, TIGHT, cut


def joint(image_value, latent_value, count=2):
    return torch.full((count, 1, 2, 2), float(image_value)), torch.full((count, 9), float(latent_value))


@pytest.mark.parametrize(("image_slope", "latent_slope", "expected"), [(1, 1, [0, 0]), (3, 0.5, [4, 0.25])])
def test_a_linear_critic_is_penalised_by_its_two_slopes_apart(image_slope, latent_slope, expected):
    def critic(images, latents):  # four weights of 1/2 and nine of 1/3 have unit norm
        return image_slope * images.sum((1, 2, 3)) / 2 + latent_slope * latents.sum(1) / 3

    penalties = gradient_penalties(critic, joint(1, 2), joint(-3, 5), torch.tensor([0.2, 0.9]))
    assert [penalty.item() for penalty in penalties] == pytest.approx(expected, abs=1e-6)


def test_penalties_are_taken_at_one_mix_per_sample_and_reach_the_critics_weights():
    weight = torch.tensor(1.0, requires_grad=True)

    def critic(images, latents):  # Its slope is `weight` times its input.
        return weight * (images.square().sum((1, 2, 3)) + latents.square().sum(1)) / 2

    r_x, r_z = gradient_penalties(critic, joint(4, 2), joint(0, 0), torch.tensor([0.25, 1.0]))
    # Image norms are 2 and 8, latent norms 1.5 and 6.
    assert (r_x.item(), r_z.item()) == pytest.approx(((1 + 49) / 2, (0.25 + 25) / 2))
    assert torch.autograd.grad(r_x, weight)[0].item() == pytest.approx(1 * 2 + 7 * 8)


def test_critic_loss():
    assert critic_loss(torch.tensor(3.0), torch.tensor(0.1), torch.tensor(0.4)).item() == pytest.approx(2)


def test_pixel_loss():
    assert pixel_loss(torch.tensor([0.0, 0.5]), torch.tensor([0.3, 0.1])).item() == pytest.approx(0.125)


def test_the_edge_loss_counts_steps_and_not_offsets():
    error = 7 + torch.tensor([[0.0, 1.0], [3.0, 4.0]])
    assert edge_loss(error, torch.zeros(2, 2)).item() == 1 + 9


def test_the_focus_is_on_the_same_face_in_every_view():
    wide, tight = (face_weights(view, 96, focus=0.9).square() for view in (MASTER, TIGHT))
    assert (wide.mean().item(), (wide[0, 0] / wide[60, 48]).item()) == pytest.approx((1, 0.1), rel=0.02)
    window = cut(wide[None, None], MASTER, TIGHT, 96)[0, 0]
    torch.testing.assert_close(window / window.mean(), tight, rtol=0.02, atol=0)
    assert (face_weights(TIGHT, 8, focus=0) == 1).all()


def test_focal_frequency_loss_of_two_waves():
    # On 4×4, an offset of 0.5 has amplitude 2 at one frequency, and stripes of ±0.25 have 1 at another.
    error = (0.5 + 0.25 * torch.cos(math.pi * torch.arange(4.0))).expand(1, 1, 4, 4)
    assert focal_frequency_loss(error, torch.zeros(1, 1, 4, 4)).item() == pytest.approx((1 * 4 + 0.5 * 1) / 16)


def test_focal_frequency_weights_are_per_image_and_channel_and_carry_no_gradient():
    error = np.random.default_rng(0).normal(size=(2, 3, 6, 6)) * np.array([1, 5, 20]).reshape(3, 1, 1)
    dft = np.exp(-2j * np.pi * np.outer(range(6), range(6)) / 6) / 6**0.5
    spectrum = dft @ error @ dft
    weights = abs(spectrum) / abs(spectrum).max((2, 3), keepdims=True)
    images = torch.tensor(error, requires_grad=True)
    loss = focal_frequency_loss(images, torch.zeros_like(images))
    loss.backward()
    assert loss.item() == pytest.approx((weights * abs(spectrum) ** 2).mean())
    assert np.allclose(images.grad, 2 * (dft.conj() @ (weights * spectrum) @ dft.conj()).real / error.size)


def test_a_perfect_reconstruction_has_zero_loss_and_gradient():
    images = torch.rand(1, 3, 4, 4, requires_grad=True)
    loss = focal_frequency_loss(images, images.detach())
    assert loss == 0
    assert not torch.autograd.grad(loss, images)[0].any()


def test_partners_stay_inside_groups_of_four():
    assert partners(torch.arange(8)).tolist() == [1, 2, 3, 0, 5, 6, 7, 4]
