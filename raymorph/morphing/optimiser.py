"""The optimisation loop of every morphing method, and its update rules.

Every sample in a batch is a separate problem with separate state, so its result does not depend on its neighbours.
Nothing here reads a value back from the device.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

Objective = Callable[[Tensor], Tensor]
"""Maps latents (N, ...) to one loss for each sample, (N,)."""


class UpdateRule(Protocol):
    """An update rule, which chooses the points that `minimise` tries. Points are flat latents (N, D)."""

    def propose(self, point: Tensor, loss: Tensor, gradient: Tensor) -> Tensor:
        """The next point to try, given the last one with its loss and gradient."""

    def result(self) -> Tensor:
        """The point to keep when the passes are spent."""


def minimise(objective: Objective, start: Tensor, rule: UpdateRule, passes: int) -> Tensor:
    """The latents that `rule` reaches from `start` in `passes` forward and backward passes.

    A sample whose loss is not finite at the start becomes NaN.
    """
    if not passes:
        return start
    point = start.flatten(1)
    for _ in range(passes):
        with torch.enable_grad():
            point = point.detach().requires_grad_()
            loss = objective(point.view_as(start))
            (gradient,) = torch.autograd.grad(loss.sum(), point)
        point = rule.propose(point.detach(), loss.detach(), gradient)
    return rule.result().view_as(start)


class Adam:
    """Adam as the WALI paper uses it, with β1 = 0.9 and β2 = 0.999. The result is the last point."""

    def __init__(self, rate: float, schedule: Callable[[int], float] = lambda _: 1) -> None:
        """`schedule` maps the number of steps taken to a factor for the rate."""
        self.rate = rate
        self.schedule = schedule
        self.steps = 0
        self.first_moment = torch.tensor(0.0)
        self.second_moment = torch.tensor(0.0)

    def propose(self, point: Tensor, loss: Tensor, gradient: Tensor) -> Tensor:
        rate = self.rate * self.schedule(self.steps)
        self.steps += 1
        self.first_moment = 0.9 * self.first_moment + 0.1 * gradient
        self.second_moment = 0.999 * self.second_moment + 0.001 * gradient.square()
        first_correction = 1 - 0.9**self.steps
        second_correction = 1 - 0.999**self.steps
        scale = (self.second_moment / second_correction).sqrt() + 1e-8
        self.point = point - rate * self.first_moment / first_correction / scale
        return self.point

    def result(self) -> Tensor:
        return self.point


class Momentum:
    """Normalised gradient descent with momentum, for a random or quantised loss.

    Adam would move every coordinate as far as any other, which in a spatial latent covers the picture with noise.
    """

    DECAY = 0.8

    def __init__(self, reach: float, passes: int) -> None:
        """`reach` is the first step's root mean square. The steps' length falls to zero over the passes."""
        self.reach = reach
        self.passes = passes
        self.steps = 0
        self.velocity = torch.tensor(0.0)

    def propose(self, point: Tensor, loss: Tensor, gradient: Tensor) -> Tensor:
        self.velocity = self.DECAY * self.velocity + gradient / _rms(gradient)
        length = self.reach * (1 - self.steps / self.passes)
        self.point = point - length * self.velocity / _rms(self.velocity)
        self.steps += 1
        return self.point

    def result(self) -> Tensor:
        return self.point


class _CurvaturePair(NamedTuple):
    """What L-BFGS remembers of one step, under the textbook's symbols."""

    s: Tensor
    """The change in the point, (N, D)."""
    y: Tensor
    """The change in the gradient, (N, D)."""
    rho: Tensor
    """1 / s·y, (N, 1)."""


class LBFGS:
    """L-BFGS with one pass an iteration and no line search.

    A step that raises the loss is taken back and the sample's reach is halved, but the curvature that it
    measured is kept, so no pass is wasted. On WALI, momentum with set or Polyak step lengths needed more passes.
    """

    MEMORY = 80
    """The number of steps whose curvature is remembered."""
    SLACK = 0.05
    """A loss this far above the lowest so far is still accepted, or bfloat16's rounding would stall the search."""
    MIN_COSINE = 1e-3
    """A step's curvature is used only if the cosine between s and y is above this."""

    def __init__(
        self, reach: float, flatness: Callable[[int], float] = lambda _: 2.5, extrapolation: float = 0
    ) -> None:
        """`reach` is the longest step, as a root mean square over the latent's coordinates.

        `flatness` maps the number of steps taken to a factor: directions not yet explored are taken to be that many
        times flatter than the last step's. The textbook estimate, s·y / y·y, reads the kinks of ReLU networks as
        curvature and needs half as many passes again.

        The result lies the share `extrapolation` of the way to the next proposal, which puts the last gradient to use.
        """
        self.max_reach = reach
        self.flatness = flatness
        self.extrapolation = extrapolation
        self.steps = 0
        self.history: deque[_CurvaturePair] = deque(maxlen=self.MEMORY)

    def propose(self, point: Tensor, loss: Tensor, gradient: Tensor) -> Tensor:
        has_finite_gradient = gradient.isfinite().all(1, keepdim=True)
        loss = loss[:, None].where(has_finite_gradient, torch.nan)
        if self.steps == 0:
            self._start(point, loss, gradient)
        else:
            s = point - self.point
            y = gradient - self.gradient
            self._remember_curvature(s, y)
            self._accept_or_take_back(point, loss, gradient, step_length=_rms(s))
        self.steps += 1
        step = self._newton_step(self.gradient)
        self.step = step * (self.reach / _rms(step)).clamp(max=1)
        return self.point - self.step

    def result(self) -> Tensor:
        return self.point - self.extrapolation * self.step.nan_to_num(0, 0, 0)

    def _start(self, point: Tensor, loss: Tensor, gradient: Tensor) -> None:
        """Accepts the first point, and scales the first step to the full reach."""
        self.point = point.where(loss.isfinite(), torch.nan)
        self.gradient = gradient
        self.lowest_loss = loss
        self.reach = torch.full_like(loss, self.max_reach)
        self.inverse_curvature = self.max_reach / _rms(gradient)  # of the directions not yet explored

    def _remember_curvature(self, s: Tensor, y: Tensor) -> None:
        """Adds the last step to the history of each sample whose loss curves upward along it."""
        curvature = _dot(s, y)
        is_convex = curvature > self.MIN_COSINE * s.shape[1] * _rms(s) * _rms(y)  # false for NaN too
        # A pair of zeros changes nothing in the recursion, so every sample can keep one history slot a pass.
        rho = (1 / curvature).where(is_convex, 0)
        self.history.append(_CurvaturePair(s.where(is_convex, 0), y.where(is_convex, 0), rho))
        estimate = self.flatness(self.steps) * _rms(s) / _rms(y)
        self.inverse_curvature = torch.where(is_convex, estimate, self.inverse_curvature)

    def _accept_or_take_back(self, point: Tensor, loss: Tensor, gradient: Tensor, step_length: Tensor) -> None:
        """Moves each sample whose loss did not rise to `point` and doubles its reach. The others stay."""
        is_accepted = loss < self.lowest_loss + self.SLACK * self.lowest_loss.abs()
        doubled_reach = (2 * self.reach).clamp(max=self.max_reach)
        self.reach = torch.where(is_accepted, doubled_reach, step_length / 2)
        self.point = point.where(is_accepted, self.point)
        self.gradient = gradient.where(is_accepted, self.gradient)
        self.lowest_loss = torch.fmin(self.lowest_loss, loss)

    def _newton_step(self, gradient: Tensor) -> Tensor:
        """The estimated inverse Hessian times the gradient, by the two-loop recursion."""
        step = gradient
        alphas = []
        for s, y, rho in reversed(self.history):
            alpha = rho * _dot(s, step)
            step = step - alpha * y
            alphas.append(alpha)
        step = self.inverse_curvature * step
        for (s, y, rho), alpha in zip(self.history, reversed(alphas), strict=True):
            beta = rho * _dot(y, step)
            step = step + (alpha - beta) * s
        return step


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """The dot product of each row of a with the same row of b, (N, 1)."""
    return (a * b).sum(1, keepdim=True)


def _rms(vectors: Tensor) -> Tensor:
    """The root mean square of each row, (N, 1). It is never zero."""
    return vectors.square().mean(1, keepdim=True).sqrt().clamp(min=1e-12)
