"""Frozen convolutions for x86 processors, with a hand-written gradient for their input.

PyTorch repacks a kernel at every call, runs the activation as a pass of its own, and has slow gradients for strided
layers that are depthwise or take the three colours. Here kernels are packed once, oneDNN applies the activation as it
writes, and every gradient is itself a forward convolution.
"""

import platform
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Map = Callable[[Tensor], Tensor]
Fusion = tuple[str, list[float]]
"""oneDNN's name for an activation, and its numbers."""

_LINEAR: Fusion = ("none", [])
_aten, _onednn = torch.ops.aten, torch.ops.mkldnn


def suits(layer: nn.Module, dtype: torch.dtype) -> bool:
    if type(layer) not in (nn.Conv2d, nn.ConvTranspose2d) or platform.machine() not in ("x86_64", "AMD64"):
        return False
    conv: Any = layer
    (side, other), stride = conv.kernel_size, conv.stride
    native = dtype == torch.float32 or (dtype == torch.bfloat16 and _onednn._is_mkldnn_bf16_supported())
    square = side == other and conv.padding in [(own, own) for own in range(side)]
    simple = conv.dilation == (1, 1) and conv.padding_mode == "zeros" and conv.output_padding == (0, 0)
    grouped = conv.groups == 1 or (not conv.transposed and conv.groups == conv.in_channels == conv.out_channels)
    strided = stride == (2, 2) or (stride == (1, 1) and not conv.transposed)
    hooked = conv._forward_pre_hooks or conv._forward_hooks
    return conv.weight.is_cpu and native and square and simple and grouped and strided and not hooked


def fusion(activation: nn.Module | None) -> tuple[Fusion, Callable[[Tensor, Tensor], Tensor]] | None:
    """How oneDNN applies it, and how a gradient passes back through it given its output."""
    if type(activation) is nn.ReLU:
        return ("relu", []), lambda gradient, output: _aten.threshold_backward(gradient, output, 0)
    if type(activation) is nn.ReLU6:
        return ("hardtanh", [0.0, 6.0]), lambda gradient, output: _aten.hardtanh_backward(gradient, output, 0, 6)
    if type(activation) is nn.LeakyReLU and (leak := activation.negative_slope) > 0:
        return ("leaky_relu", [leak]), lambda gradient, output: _aten.leaky_relu_backward(gradient, output, leak, True)
    return None


def _convolution(kernel: Tensor, bias: Tensor | None, padding: int, stride: int, groups: int, fused: Fusion) -> Map:
    kernel = kernel.contiguous(memory_format=torch.channels_last)
    geometry = [padding] * 2, [stride] * 2, [1, 1], groups
    packed_kernels: dict[torch.Size, Tensor] = {}
    largest_batches: dict[torch.Size, int] = {}

    def convolve(x: Tensor) -> Tensor:
        size = x.shape[2:]
        if len(x) > largest_batches.get(size, -1):  # The best layout for a few examples may not suit the real batch.
            packed_kernels[size] = _onednn._reorder_convolution_weight(kernel, *geometry, list(x.shape))
            largest_batches[size] = len(x)
        return _onednn._convolution_pointwise.default(x, packed_kernels[size], bias, *geometry, *fused, None)

    return convolve


def _spreading(kernel: Tensor, bias: Tensor | None, padding: int, fused: Fusion) -> Callable[[Tensor, Any], Tensor]:
    """A transposed convolution of stride 2: one plain convolution gives the four pixels of each 2×2 output block."""
    half = (kernel.shape[-1] + 1) // 2
    even = F.pad(kernel, (0, 2 * half - kernel.shape[-1]) * 2)
    phases = even.unflatten(3, (half, 2)).unflatten(2, (half, 2)).flip(2, 4).permute(3, 5, 1, 0, 2, 4).flatten(0, 2)
    convolve = _convolution(phases, None if bias is None else bias.repeat(4), half - 1, 1, 1, fused)

    def spread(x: Tensor, size: Any) -> Tensor:
        blocks = convolve(x).permute(0, 2, 3, 1).unflatten(3, (2, 2, -1))
        result = torch.empty((len(x), blocks.shape[-1], *size), dtype=x.dtype, memory_format=torch.channels_last)
        if any(side + padding > 2 * have for side, have in zip(size, blocks.shape[1:], strict=False)):
            result.zero_()  # A strided convolution can leave its input's last row and column unread.
        for row, column in ((0, 0), (0, 1), (1, 0), (1, 1)):
            (top, y), (left, x_) = divmod(row + padding, 2), divmod(column + padding, 2)
            target = result.permute(0, 2, 3, 1)[:, row::2, column::2]
            part = blocks[:, top : top + target.shape[1], left : left + target.shape[2], y, x_]
            target[:, : part.shape[1], : part.shape[2]] = part
        return result

    return spread


def _adjoint(kernel: Tensor, padding: int, stride: int, groups: int) -> Callable[[Tensor, Any], Tensor]:
    """From the gradient at a convolution's output, and its input's height and width, to the gradient there."""
    if stride == 2 and groups == 1:
        return _spreading(kernel, None, padding, _LINEAR)
    side, mirrored = kernel.shape[-1], (kernel if groups > 1 else kernel.transpose(0, 1)).flip(2, 3)
    convolve = _convolution(mirrored, None, side - 1 - padding, 1, groups, _LINEAR)

    def adjoint(gradient: Tensor, size: Any) -> Tensor:
        if stride == 1:
            return convolve(gradient)
        spaced = gradient.new_zeros(len(gradient), *(own + 2 * padding - side + 1 for own in size), groups)
        spaced[:, ::2, ::2] = gradient.permute(0, 2, 3, 1)
        return convolve(spaced.permute(0, 3, 1, 2))

    return adjoint


class CpuConvolution(nn.Module):
    """Stands for a layer that `suits`, and for the activation after it if that has a `fusion`."""

    def __init__(self, layer: Any, activation: nn.Module | None, dtype: torch.dtype) -> None:
        super().__init__()
        found = fusion(activation)
        self.dtype, fused, self.through_activation = dtype, found[0] if found else _LINEAR, found and found[1]
        kernel, bias = layer.weight.detach().to(dtype), None if layer.bias is None else layer.bias.detach().to(dtype)
        self.replaced = [layer.to(dtype)]
        side, padding, stride = kernel.shape[-1], layer.padding[0], layer.stride[0]
        if layer.transposed:
            spread, gather = (
                _spreading(kernel, bias, padding, fused),
                _convolution(kernel, None, padding, 2, 1, _LINEAR),
            )
            self.there: Map = lambda x: spread(x, [2 * (own - 1 - padding) + side for own in x.shape[2:]])
            self.back = lambda gradient, _: gather(gradient)
        else:
            self.there = _convolution(kernel, bias, padding, stride, layer.groups, fused)
            self.back = _adjoint(kernel, padding, stride, layer.groups)

    def __getattr__(self, name: str) -> Any:
        """A network may read its layers' weights or sizes."""
        return getattr(vars(self).get("replaced", [None])[0], name)

    def forward(self, x: Tensor) -> Tensor:
        return _Pass.apply(x.to(self.dtype, memory_format=torch.channels_last), self)


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: CpuConvolution) -> Tensor:
        ctx.layer, ctx.size, output = layer, x.shape[2:], layer.there(x)
        if layer.through_activation:
            ctx.save_for_backward(output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        if ctx.layer.through_activation:
            gradient = ctx.layer.through_activation(gradient, *ctx.saved_tensors)
        return ctx.layer.back(gradient, ctx.size), None
