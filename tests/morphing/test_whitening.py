import pytest
import torch

from raymorph.morphing.whitening import DAMPING, whitening_matrix


def test_it_evens_out_a_known_response_and_is_the_same_every_time():
    torch.manual_seed(0)
    directions = torch.linalg.qr(torch.randn(200, 200))[0]
    response = torch.tensor([10.0] * 10 + [0.0] * 190)
    matrix = whitening_matrix(lambda latents: latents @ directions * response, torch.zeros(1, 200))
    scales = (directions.T @ matrix @ directions).diag()
    assert scales[10:].mean() / scales[:10].mean() == pytest.approx(((20 + DAMPING) / DAMPING) ** 0.5, rel=0.05)
    assert matrix.square().sum() == pytest.approx(200, rel=1e-4)
    assert torch.equal(matrix, whitening_matrix(lambda latents: latents @ directions * response, torch.ones(3, 200)))


def test_with_no_response_it_changes_nothing():
    torch.testing.assert_close(whitening_matrix(lambda latents: 0 * latents, torch.zeros(1, 5)), torch.eye(5))
