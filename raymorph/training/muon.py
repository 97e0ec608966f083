"""Muon (Jordan et al., 2024) for weight matrices and convolution kernels; PyTorch's version takes matrices only.

It steps equally far in every direction of a layer, where Adam favours the strongest, so a short training reaches
fine detail sooner.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
ADAM_STEP_RMS = 0.2
"""The usual root mean square of Adam's step at a rate of 1. Muon's is scaled to it, so one rate serves both."""

NEWTON_SCHULZ_STEPS = 5
# Each of those steps turns a singular value x into LINEAR x + CUBIC x³ + QUINTIC x⁵.
LINEAR = 3.4445
CUBIC = -4.775
QUINTIC = 2.0315


def is_suitable(parameter: Tensor) -> bool:
    """Whether Muon should train the parameter. Biases and the layers that touch the three colours are left to Adam."""
    return parameter.dim() > 1 and min(parameter.shape[:2]) > 3


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1 by Newton-Schulz steps."""
    rows, columns = matrix.shape
    if rows > columns:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    if matrix.dtype == torch.bfloat16 or columns < 2 * rows:
        return _newton_schulz(matrix)
    return _newton_schulz_on_gram(matrix)


def _newton_schulz(matrix: Tensor) -> Tensor:
    for _ in range(NEWTON_SCHULZ_STEPS):
        matrix = torch.addmm(matrix, _higher_terms(matrix @ matrix.T), matrix, beta=LINEAR)
    return matrix


def _newton_schulz_on_gram(matrix: Tensor) -> Tensor:
    """The same steps, taken on the small Gram matrix alone.

    For a wide matrix that is half the work, but it needs more digits than bfloat16 has.
    """
    gram = matrix @ matrix.T
    linear_term = LINEAR * torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
    factor = linear_term + _higher_terms(gram)
    product = factor
    for _ in range(NEWTON_SCHULZ_STEPS - 1):
        gram = factor @ gram @ factor
        factor = linear_term + _higher_terms(gram)
        product = factor @ product
    return product @ matrix


def _higher_terms(gram: Tensor) -> Tensor:
    """CUBIC G + QUINTIC G², for the Gram matrix G."""
    return torch.addmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update is orthogonalised, in `dtype`. The caller sets the rate before each step."""

    def __init__(self, parameters: Iterable[nn.Parameter], dtype: torch.dtype) -> None:
        super().__init__(parameters, {"lr": 0.0})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for parameter in group["params"]:
            state = self.state[parameter]
            if not state:
                state["momentum"] = torch.zeros_like(parameter)
            state["momentum"].lerp_(parameter.grad, 1 - MOMENTUM)
            direction = parameter.grad.lerp(state["momentum"], MOMENTUM)
            update = orthogonalised(direction.to(self.dtype).flatten(1))
            rate = group["lr"] * ADAM_STEP_RMS * max(update.shape) ** 0.5
            parameter.sub_(update.reshape_as(parameter), alpha=rate)
