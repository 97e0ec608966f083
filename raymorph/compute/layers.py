"""Frozen networks, and the rewrite that makes them compute the same function faster."""

import copy
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from raymorph.compute.cpu_convolution import CpuConvolution, fusion, suits
from raymorph.compute.equivalence import BFLOAT16_TOLERANCE, FLOAT32_TOLERANCE, Response, response
from raymorph.compute.hardware import computing_in

REWRITTEN_LAYERS = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)


class UpConv(nn.Conv2d):
    """Nearest-neighbour doubling, then a 3×3 convolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            return F.conv_transpose2d(input, self.transposed_kernel(), self.bias, stride=2, padding=1)
        return super().forward(F.interpolate(input, scale_factor=2))

    def transposed_kernel(self) -> Tensor:
        """The 4×4 kernel of a stride-2 transposed convolution that gives the same result for 4/9 of the work."""
        k = F.pad(self.weight, (1, 1, 1, 1))
        return (k[..., 1:, 1:] + k[..., 1:, :-1] + k[..., :-1, 1:] + k[..., :-1, :-1]).flip(2, 3).transpose(0, 1)

    def as_transposed(self) -> nn.ConvTranspose2d:
        layer = nn.ConvTranspose2d(self.in_channels, self.out_channels, 4, 2, 1, bias=False, device="meta")
        layer.weight, layer.bias = nn.Parameter(self.transposed_kernel().detach().contiguous()), self.bias
        return layer


class Residual(nn.Module):
    """Two 3×3 convolutions beside a shortcut. It starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        first, last = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        nn.init.zeros_(last.weight)
        self.body = nn.Sequential(nn.SiLU(), first, nn.SiLU(), last)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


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
            reference = response(self, inputs, gradients=gradients)
        except Exception:  # A user's network can raise anything. If it does so on real inputs too, that is reported.
            return plain

        # The rewrite is proven in full precision, as the rounding of bfloat16 would hide a small fault.
        rewritten = self._rewritten(exact_dtype)
        is_proven = rewritten is not None and _reproduces(rewritten, inputs, reference, FLOAT32_TOLERANCE)
        if dtype == exact_dtype:
            return rewritten if rewritten is not None and is_proven else plain

        outputs_alone = Response(reference.outputs, gradients=None)
        for candidate in (self._rewritten(dtype) if is_proven else None, plain):
            if candidate is not None and _reproduces(candidate, inputs, outputs_alone, BFLOAT16_TOLERANCE):
                return candidate
        return self

    def _rewritten(self, dtype: torch.dtype) -> "Frozen | None":
        """The rewritten network, not yet checked. It is None if the network cannot be copied or rewritten."""
        with suppress(Exception), torch.inference_mode(False):
            return Frozen(rewrite(self.network, dtype), dtype)
        return None


def _reproduces(network: Frozen, inputs: Tensor, reference: Response, tolerance: float) -> bool:
    """Whether the network runs and gives the reference's results."""
    with suppress(Exception):  # For example, `view` fails on the channels-last output of a rewritten layer.
        return response(network, inputs, gradients=reference.gradients is not None).matches(reference, tolerance)
    return False


def rewrite(network: nn.Module, dtype: torch.dtype, *, spare_customised: bool = True) -> nn.Module:
    """A copy with BatchNorm folded away, upsampling and activations fused, and weights held in `dtype`.

    It assumes that a Sequential is only ever run from end to end, so the result must be checked before it is used.
    """

    def is_replaceable(layer: nn.Module | None) -> bool:
        return layer is not None and not (spare_customised and _is_customised(layer))

    network = copy.deepcopy(network)
    for parent in list(network.modules()):
        if type(parent) is nn.Sequential:
            _fold_batch_norms(parent, is_replaceable)
        children = list(parent._modules.items())
        for (name, layer), (next_name, following) in pairwise([*children, ("", None)]):
            if isinstance(layer, UpConv) and is_replaceable(layer):
                layer = layer.as_transposed()
                setattr(parent, name, layer)
            if layer is not None and is_replaceable(layer) and suits(layer, dtype):
                fuses = type(parent) is nn.Sequential and is_replaceable(following) and fusion(following)
                setattr(parent, name, CpuConvolution(layer, following if fuses else None, dtype))
                if fuses:
                    setattr(parent, next_name, nn.Identity())
            elif isinstance(layer, REWRITTEN_LAYERS):
                layer.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def _fold_batch_norms(chain: nn.Sequential, is_replaceable: Callable[[nn.Module], bool]) -> None:
    """Each BatchNorm's place goes to its convolution, which so stays next to the activation."""
    for index, (layer, following) in enumerate(pairwise(list(chain))):
        if not (isinstance(layer, nn.Conv2d) and isinstance(following, nn.BatchNorm2d)):
            continue
        if is_replaceable(layer) and is_replaceable(following):
            chain[index] = nn.Identity()
            chain[index + 1] = fuse_conv_bn_eval(layer, following)


def _is_customised(layer: nn.Module) -> bool:
    """Whether a subclass or a hook may add to what the layer does, perhaps only on inputs unlike the examples."""
    is_stock = type(layer) is UpConv or type(layer).__module__.startswith("torch.nn.modules.")
    hooks = (layer._forward_pre_hooks, layer._forward_hooks, layer._backward_pre_hooks, layer._backward_hooks)
    return not is_stock or any(hooks) or "forward" in vars(layer)
