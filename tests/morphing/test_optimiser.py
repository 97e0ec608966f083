import pytest
import torch

from raymorph.morphing.optimiser import LBFGS, Adam, minimise


def rosenbrock(points):
    x, y = points.flatten(1).T
    return (1 - x) ** 2 + 100 * (y - x**2) ** 2


STARTS = torch.tensor([[-1.2, 1.0], [0.0, 0.0], [2.0, 3.0]], dtype=torch.float64)


def test_adam_is_pytorchs_adam():
    points = STARTS.clone().requires_grad_()
    reference = torch.optim.Adam([points], lr=0.05, betas=(0.9, 0.999))
    for _ in range(150):
        reference.zero_grad()
        rosenbrock(points).sum().backward()
        reference.step()
    torch.testing.assert_close(minimise(rosenbrock, STARTS, Adam(0.05), 150), points.detach())


def test_lbfgs_finds_a_known_minimum_for_latents_of_any_shape():
    points = minimise(rosenbrock, STARTS.view(3, 1, 2), LBFGS(0.5), 150)
    torch.testing.assert_close(points, torch.ones(3, 1, 2).double(), atol=1e-5, rtol=0)


def test_lbfgs_solves_an_ill_conditioned_problem_that_adam_does_not():
    torch.manual_seed(0)
    matrix = torch.linalg.qr(torch.randn(20, 20).double())[0] * torch.logspace(-1, 1, 20)

    def loss(points):
        return ((points - 1) @ matrix).square().sum(1)

    start = torch.zeros(1, 20).double()
    assert loss(minimise(loss, start, LBFGS(0.1), 64)) < 0.01 * loss(minimise(loss, start, Adam(0.05), 150))


@pytest.mark.parametrize("passes", [0, 1, 7])
def test_a_pass_is_one_evaluation(passes):
    calls = []

    def counted_loss(points):
        calls.append(points)
        return rosenbrock(points)

    minimise(counted_loss, STARTS, LBFGS(0.1), passes)
    assert len(calls) == passes


def test_a_sample_that_starts_at_its_minimum_stays_there():
    assert minimise(rosenbrock, torch.ones(1, 2), LBFGS(0.1), 10).tolist() == [[1, 1]]


def test_lbfgs_backs_away_from_where_the_loss_is_not_finite():
    points = minimise(lambda x: (x - x.log()).sum(1), torch.tensor([[3.0]]), LBFGS(50), 40)
    assert points.item() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("rule", [lambda: LBFGS(0.1), lambda: Adam(0.05)], ids=["lbfgs", "adam"])
def test_a_broken_sample_becomes_nan_and_harms_no_other(rule):
    poison = torch.tensor([1, torch.nan, 1])
    points = minimise(lambda points: poison * rosenbrock(points), STARTS, rule(), 20)
    assert points[1].isnan().all()
    assert torch.equal(points[::2], minimise(rosenbrock, STARTS[::2], rule(), 20))
