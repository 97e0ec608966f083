"""Frozen networks, and the choice of the fastest form of one that gives the same results."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from raymorph.compute.equivalence import BFLOAT16_TOLERANCE, FLOAT32_TOLERANCE, Response, measure_response
from raymorph.compute.hardware import computing_in
from raymorph.compute.rewriting import REWRITTEN_LAYERS, rewrite


class Frozen(nn.Module):
    """A network that never learns, whatever mode a parent module is put in. It returns the type it is given."""

    def __init__(
        self, network: nn.Module, dtype: torch.dtype = torch.float32, examples: Callable[[], Tensor] | None = None
    ) -> None:
        """`examples` makes a small batch of typical inputs. A network that has none is never rewritten."""
        super().__init__()
        self.network = network.eval().requires_grad_(False)
        self.compute_dtype = dtype
        self.examples = examples
        self.training = False

    def train(self, mode: bool = True) -> "Frozen":
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        with computing_in(self.compute_dtype, inputs.device):
            return self.network(inputs).to(inputs.dtype)

    def fast(self, dtype: torch.dtype, *, gradients: bool = True) -> "Frozen":
        """The fastest form of the network, for its device, that gives the same results on the examples.

        That is the rewritten network in `dtype`, or else the plain one in `dtype`, or else the plain one as it is.
        A caller that needs no gradients can spare their comparison.
        """
        plain = copy.copy(self)  # It shares the weights and keeps the hooks.
        plain.compute_dtype = dtype
        layers = [layer for layer in self.network.modules() if isinstance(layer, REWRITTEN_LAYERS)]
        if self.examples is None or not layers:
            return plain

        exact_dtype = torch.promote_types(dtype, torch.float32)
        try:
            with torch.no_grad():
                inputs = self.examples().to(layers[0].weight.device, exact_dtype)
            reference = measure_response(self, inputs, gradients=gradients)
        except Exception:  # A user's network can raise anything. If it does so on real inputs too, that is reported.
            return plain

        # The rewrite is proven in full precision, as the rounding of bfloat16 would hide a small fault.
        proven = self._checked_rewrite(exact_dtype, inputs, reference, FLOAT32_TOLERANCE)
        if dtype == exact_dtype:
            return plain if proven is None else proven

        outputs_alone = Response(reference.outputs, gradients=None)
        if proven is not None:
            rewritten = self._checked_rewrite(dtype, inputs, outputs_alone, BFLOAT16_TOLERANCE)
            if rewritten is not None:
                return rewritten
        return plain if _reproduces(plain, inputs, outputs_alone, BFLOAT16_TOLERANCE) else self

    def _checked_rewrite(
        self, dtype: torch.dtype, inputs: Tensor, reference: Response, tolerance: float
    ) -> "Frozen | None":
        """The network rewritten in `dtype`, or None if that fails or does not give the reference's results."""
        try:
            with torch.inference_mode(False):
                rewritten = Frozen(rewrite(self.network, dtype), dtype)
        except Exception:  # For example, a network that holds a computed tensor cannot be copied.
            return None
        return rewritten if _reproduces(rewritten, inputs, reference, tolerance) else None


def _reproduces(network: Frozen, inputs: Tensor, reference: Response, tolerance: float) -> bool:
    """Whether the network runs and gives the reference's results."""
    try:
        response = measure_response(network, inputs, gradients=reference.gradients is not None)
        return response.matches(reference, tolerance)
    except Exception:  # For example, `view` fails on the channels-last output of a rewritten layer.
        return False
