import pytest
import torch

from raymorph.morphing.mipgan_losses import identity, identity_difference, ms_ssim, perceptual, structural
from tests.generators.test_stylegan2 import pictures

MS_SSIM = {32: [0.80321, 0.86399], 64: [0.81201, 0.84335], 128: [0.82107, 0.83769], 256: [0.84023, 0.84793]}
"""From pytorch-msssim; under 176 px, its scales with their exponents rescaled to a sum of 1."""


@pytest.mark.parametrize("side", MS_SSIM)
def test_ms_ssim_equals_an_independent_implementation(side):
    x = pictures(2, side)
    assert ms_ssim(x, 0.6 * x + 0.3 * pictures(2, side, 1)).tolist() == pytest.approx(MS_SSIM[side], abs=1e-4)


@pytest.mark.parametrize("side", [32, 44, 100, 176])
def test_ms_ssim_has_a_finite_gradient_for_equal_opposite_flat_and_overshooting_images(side):
    x = pictures(1, side)
    morphs = torch.cat([x, 1 - x, 0 * x, 3 * x - 2]).requires_grad_()
    similarities = ms_ssim(morphs, x.expand_as(morphs))
    assert similarities[0].item() == pytest.approx(1)
    assert (similarities[1:] < 0.5).all()
    assert torch.autograd.grad(similarities.sum(), morphs)[0].isfinite().all()


def test_the_identity_terms_are_the_mean_and_the_gap_of_the_cosine_distances():
    a = torch.tensor([[2.0, 0.0]] * 2)
    b = torch.tensor([[0.0, 5.0]] * 2)
    morphs = torch.tensor([[3.0, 4.0], [1.0, 1.0]])
    assert identity(morphs, a, b).tolist() == pytest.approx([0.3, 1 - 0.5**0.5])
    assert identity_difference(morphs, a, b).tolist() == pytest.approx([0.2, 0], abs=1e-6)


@pytest.mark.parametrize("term", [perceptual, identity, identity_difference, structural])
def test_alpha_is_each_samples_weight_of_the_first_face(term):
    a, b = (pictures(2, 32, seed) if term is structural else pictures(2, 4, seed).flatten(1) for seed in range(2))
    all_a, all_b = term(a, a, b, torch.tensor([1.0, 0.0])).tolist()
    assert all_a == pytest.approx(0, abs=1e-6)
    assert all_b > 0.01
