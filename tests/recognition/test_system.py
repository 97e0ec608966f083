import math

import pytest
import torch
from torch import nn

from raymorph.recognition.system import dissimilarity, similarity, worst_case
from raymorph.views import TIGHT
from tests import tiny


def at(degrees):
    return torch.tensor([math.cos(math.radians(degrees)), math.sin(math.radians(degrees))], dtype=torch.float64)


def test_the_worst_case_on_the_sphere_halves_the_angle():
    torch.testing.assert_close(worst_case(at(10), at(110), "cosine"), at(60))
    assert similarity(at(60), at(110), "cosine").item() == pytest.approx(math.cos(math.radians(50)))


def test_the_euclidean_worst_case_is_the_midpoint():
    a = torch.tensor([0.0, 0.0])
    b = torch.tensor([6.0, 8.0])
    assert worst_case(a, b, "euclidean").tolist() == [3, 4]
    assert (similarity(a, b, "euclidean"), dissimilarity(a, b, "euclidean")) == (-10, 10)


def test_alpha_weights_the_first_face():
    assert worst_case(at(0), at(90), "cosine", 4 / 7).tolist() == pytest.approx([0.8, 0.6])


@pytest.mark.parametrize("degrees", [0, 1e-4, 60, 180])
def test_the_angle_is_exact_with_a_finite_slope(degrees):
    a = at(degrees).requires_grad_()
    angle = dissimilarity(a, at(0), "cosine")
    assert angle.item() == pytest.approx(math.radians(degrees))
    assert torch.autograd.grad(angle, a)[0].norm() < 1.01


def test_an_embedding_is_the_same_alone_in_a_batch_and_under_a_training_parent():
    system = tiny.system()
    images = tiny.images(3)
    before = system(images, TIGHT)
    nn.Sequential(system).train()
    torch.testing.assert_close(system(images[:1], TIGHT), before[:1])
    assert not any(parameter.requires_grad for parameter in system.parameters())
