"""Measuring whether two networks compute the same function, on example inputs."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

FLOAT32_TOLERANCE = 1e-3
"""The relative error of an output that rounding can explain. Deep networks reach a twentieth of it."""
BFLOAT16_TOLERANCE = 0.25
"""The relative error that is allowed in bfloat16. With its three digits, a comparison shows only gross faults."""
GRADIENT_TOLERANCE = 0.1
"""Gradients need more room than outputs, because rounding moves a few activations across a ReLU's kink."""


@dataclass(frozen=True)
class Response:
    """A network's outputs for a batch of inputs, and their gradient."""

    outputs: Tensor
    gradients: Tensor | None
    """The gradient of a fixed random mix of the outputs with respect to the inputs, if it was asked for."""

    def matches(self, reference: "Response", tolerance: float = FLOAT32_TOLERANCE) -> bool:
        """Whether the outputs agree within `tolerance`, and the gradients agree too."""
        if not is_close(self.outputs, reference.outputs, tolerance):
            return False
        if self.gradients is None or reference.gradients is None:
            return self.gradients is reference.gradients
        return is_close(self.gradients, reference.gradients, GRADIENT_TOLERANCE)


def measure_response(network: Callable[[Tensor], Tensor], inputs: Tensor, *, gradients: bool) -> Response:
    """Runs the network, whatever the caller's gradient mode. The gradients are None if the network has none."""
    with torch.inference_mode(False), torch.set_grad_enabled(gradients):
        inputs = inputs.detach().clone().requires_grad_(gradients)
        outputs = network(inputs.clone())  # A network may change its input in place.
        if not (gradients and outputs.requires_grad):
            return Response(outputs, None)
        mix = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0))
        (input_gradients,) = torch.autograd.grad(outputs, inputs, mix.to(outputs), allow_unused=True)
    return Response(outputs.detach(), input_gradients)


def is_close(values: Tensor, reference: Tensor, tolerance: float) -> bool:
    """Whether each sample's error is within `tolerance` of its length. NaN is close to nothing."""
    if values.shape != reference.shape:
        return False
    errors = (values - reference).reshape(len(reference), -1).norm(dim=1)
    lengths = reference.reshape(len(reference), -1).norm(dim=1)
    return bool((errors <= tolerance * lengths).all())
