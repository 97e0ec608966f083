"""Muon (Jordan et al., 2024) for weight matrices and convolution kernels; PyTorch's own takes matrices only.

It steps equally far in every direction of a layer, where Adam favours the strongest, so a short training reaches
fine detail sooner.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.9


def suits(parameter: Tensor) -> bool:
    """Biases and the layers that touch the three colours are left to Adam."""
    return parameter.dim() > 1 and min(parameter.shape[:2]) > 3


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1 by five Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[nn.Parameter], dtype: torch.dtype) -> None:
        super().__init__(parameters, {"lr": 0.0})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for parameter in group["params"]:
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
            momentum = self.state[parameter]["momentum"].lerp_(parameter.grad, 1 - MOMENTUM)
            update = orthogonalised(parameter.grad.lerp(momentum, MOMENTUM).to(self.dtype).flatten(1))
            # This scale makes the step about as long as Adam's, so one learning rate serves both.
            parameter.sub_(update.reshape_as(parameter), alpha=group["lr"] * 0.2 * max(update.shape) ** 0.5)
