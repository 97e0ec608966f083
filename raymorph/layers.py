"""Frozen networks, and the rewrite that makes them compute the same function faster."""

import copy
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from raymorph.cpu_convolution import CpuConvolution, fusion, suits
from raymorph.hardware import computing_in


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

    def __init__(self, network: nn.Module, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.network, self.compute_dtype = network.eval().requires_grad_(False), dtype
        self.training = False

    def train(self, mode: bool = True) -> "Frozen":
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        with computing_in(self.compute_dtype, inputs.device):
            return self.network(inputs).to(inputs.dtype)

    def fast(self, dtype: torch.dtype) -> "Frozen":
        """A copy for this device with BatchNorm folded away, upsampling fused, and weights held in `dtype`."""
        network = copy.deepcopy(self.network)
        for parent in list(network.modules()):
            if type(parent) is nn.Sequential:
                _fold_batch_norms(parent)
            children = list(parent._modules.items())
            for (name, layer), (next_name, following) in pairwise([*children, ("", None)]):
                if isinstance(layer, UpConv):
                    setattr(parent, name, layer := layer.as_transposed())
                if layer is not None and suits(layer, dtype):
                    activation = following if type(parent) is nn.Sequential and fusion(following) else None
                    setattr(parent, name, CpuConvolution(layer, activation, dtype))
                    if activation:
                        setattr(parent, next_name, nn.Identity())
                elif isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
                    layer.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return Frozen(network, dtype)


def _fold_batch_norms(chain: nn.Sequential) -> None:
    """Each BatchNorm's place goes to its convolution, which so stays next to the activation."""
    for index, (layer, following) in enumerate(pairwise(list(chain))):
        if isinstance(layer, nn.Conv2d) and isinstance(following, nn.BatchNorm2d):
            chain[index], chain[index + 1] = nn.Identity(), fuse_conv_bn_eval(layer, following)
