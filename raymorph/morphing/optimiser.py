"""The one optimisation loop, and its update rules.

Every sample in a batch is its own problem with its own state, so its result does not depend on its neighbours.
Nothing here reads a value back from the device.
"""

from collections import deque
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

Objective = Callable[[Tensor], Tensor]
"""Latents (N, ...) to one loss per sample (N,)."""


class Rule(Protocol):
    """Works on flat latents (N, D)."""

    def propose(self, point: Tensor, loss: Tensor, gradient: Tensor) -> Tensor:
        """The next point to try, given the loss and gradient at the last."""

    def result(self) -> Tensor: ...


def minimise(objective: Objective, start: Tensor, rule: Rule, passes: int) -> Tensor:
    """Spends `passes` forward and backward passes. A sample whose loss is not finite at the start becomes NaN."""
    point = start.flatten(1)
    for _ in range(passes):
        with torch.enable_grad():
            point = point.detach().requires_grad_()
            loss = objective(point.view_as(start))
            (gradient,) = torch.autograd.grad(loss.sum(), point)
        point = rule.propose(point.detach(), loss.detach(), gradient)
    return rule.result().view_as(start) if passes else start


class Adam:
    """The paper's rule, with its β1 = 0.9 and β2 = 0.999. The result is the last point."""

    def __init__(self, rate: float, schedule: Callable[[int], float] = lambda _: 1) -> None:
        """`schedule` gives the rate's factor after so many steps."""
        self.rate, self.schedule, self.count = rate, schedule, 0
        self.mean = self.square = torch.tensor(0.0)

    def propose(self, point: Tensor, loss: Tensor, gradient: Tensor) -> Tensor:
        rate = self.rate * self.schedule(self.count)
        self.count += 1
        self.mean = 0.9 * self.mean + 0.1 * gradient
        self.square = 0.999 * self.square + 0.001 * gradient.square()
        scale = (self.square / (1 - 0.999**self.count)).sqrt() + 1e-8
        self.point = point - rate * self.mean / (1 - 0.9**self.count) / scale
        return self.point

    def result(self) -> Tensor:
        return self.point


class Momentum:
    """For a random or quantised loss. Its steps have a set length, which falls to zero over the passes.

    Adam would move every coordinate as far as any other, which in a spatial latent covers the picture with noise.
    """

    def __init__(self, reach: float, passes: int) -> None:
        self.reach, self.passes, self.count, self.mean = reach, passes, 0, torch.tensor(0.0)

    def propose(self, point: Tensor, loss: Tensor, gradient: Tensor) -> Tensor:
        self.mean = 0.8 * self.mean + gradient / _rms(gradient)
        self.point = point - self.reach * (1 - self.count / self.passes) * self.mean / _rms(self.mean)
        self.count += 1
        return self.point

    def result(self) -> Tensor:
        return self.point


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


class LBFGS:
    """L-BFGS with one pass an iteration and no line search.

    A step that raises the loss is taken back and the sample's reach is halved, but the curvature that it
    measured is kept, so no pass is wasted.
    """

    MEMORY = 80
    SLACK = 0.05
    """A loss this far above the lowest so far is still accepted, or bfloat16's rounding would stall the search."""

    def __init__(self, reach: float, boldness: Callable[[int], float] = lambda _: 2.5, onward: float = 0) -> None:
        """`reach` is the longest step, as a root mean square over the latent's coordinates.

        After so many steps, directions not yet explored are taken to be `boldness` times flatter than the last step's.
        The textbook estimate, s·y / y·y, reads the kinks of ReLU networks as curvature and needs half as many passes
        again. The result lies the share `onward` of the way to the next proposal, which puts the last gradient to use.
        """
        self.longest, self.boldness, self.onward, self.count = reach, boldness, onward, 0
        self.history: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=self.MEMORY)

    def propose(self, point: Tensor, loss: Tensor, gradient: Tensor) -> Tensor:
        loss = loss[:, None].where(gradient.isfinite().all(1, keepdim=True), torch.nan)
        if self.count:
            self._learn(point, loss, gradient)
        else:
            self.point, self.gradient, self.lowest = point.where(loss.isfinite(), torch.nan), gradient, loss
            self.reach, self.scale = torch.full_like(loss, self.longest), self.longest / _rms(gradient)
        self.count += 1
        step = self._newton_step(self.gradient)
        self.step = step * (self.reach / _rms(step)).clamp(max=1)
        return self.point - self.step

    def _learn(self, point: Tensor, loss: Tensor, gradient: Tensor) -> None:
        s, y = point - self.point, gradient - self.gradient
        curvature = _dot(s, y)
        convex = curvature > 1e-3 * s.shape[1] * _rms(s) * _rms(y)  # false for NaN too
        # A pair of zeros changes nothing in the recursion, so every sample can keep one history slot a pass.
        self.history.append((s.where(convex, 0), y.where(convex, 0), (1 / curvature).where(convex, 0)))
        self.scale = torch.where(convex, self.boldness(self.count) * _rms(s) / _rms(y), self.scale)
        accepted = loss < self.lowest + self.SLACK * self.lowest.abs()
        self.reach = torch.where(accepted, (2 * self.reach).clamp(max=self.longest), _rms(s) / 2)
        self.point, self.gradient = point.where(accepted, self.point), gradient.where(accepted, self.gradient)
        self.lowest = torch.fmin(self.lowest, loss)

    def _newton_step(self, gradient: Tensor) -> Tensor:
        """The two-loop recursion: the estimated inverse Hessian times the gradient."""
        step, shares = gradient, []
        for s, y, rho in reversed(self.history):
            shares.append(rho * _dot(s, step))
            step = step - shares[-1] * y
        step = self.scale * step
        for s, y, rho in self.history:
            step = step + (shares.pop() - rho * _dot(y, step)) * s
        return step

    def result(self) -> Tensor:
        return self.point - self.onward * self.step.nan_to_num(0, 0, 0)


def _rms(vectors: Tensor) -> Tensor:
    return vectors.square().mean(1, keepdim=True).sqrt().clamp(min=1e-12)
