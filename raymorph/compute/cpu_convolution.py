"""Frozen convolutions for x86 processors, with a hand-written gradient for their input.

PyTorch repacks a kernel at every call, runs the activation as a pass of its own, and has slow gradients for strided
layers that are depthwise or take the three colours. Here kernels are packed once, oneDNN applies the activation as it
writes, and every gradient is itself a forward convolution.
"""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Convolve = Callable[[Tensor], Tensor]
ConvolveToSize = Callable[[Tensor, Sequence[int]], Tensor]
"""A convolution that is also told the height and width of its result, which a stride leaves open."""

_aten = torch.ops.aten
_onednn = torch.ops.mkldnn


@dataclass(frozen=True)
class FusedActivation:
    """An activation that oneDNN applies as it writes a convolution's output."""

    name: str
    """oneDNN's name for it."""
    arguments: list[float]
    backward: Callable[[Tensor, Tensor], Tensor] | None
    """Takes the gradient at its output and that output, and returns the gradient at its input."""


NO_ACTIVATION = FusedActivation("none", [], backward=None)


def as_fused(activation: nn.Module | None) -> FusedActivation | None:
    """The fused form of a layer, or None if the layer is not an activation that oneDNN can apply."""
    if type(activation) is nn.ReLU:
        return FusedActivation("relu", [], lambda gradient, output: _aten.threshold_backward(gradient, output, 0))
    if type(activation) is nn.ReLU6:
        return FusedActivation(
            "hardtanh", [0.0, 6.0], lambda gradient, output: _aten.hardtanh_backward(gradient, output, 0, 6)
        )
    if type(activation) is nn.LeakyReLU and activation.negative_slope > 0:
        slope = activation.negative_slope
        return FusedActivation(
            "leaky_relu", [slope], lambda gradient, output: _aten.leaky_relu_backward(gradient, output, slope, True)
        )
    return None


def is_supported(layer: nn.Module, dtype: torch.dtype) -> bool:
    """Whether a `CpuConvolution` that computes in `dtype` can replace the layer."""
    if not (type(layer) is nn.Conv2d or type(layer) is nn.ConvTranspose2d):
        return False
    has_hooks = bool(layer._forward_pre_hooks or layer._forward_hooks)
    return layer.weight.is_cpu and _is_native(dtype) and _has_supported_geometry(layer) and not has_hooks


def _is_native(dtype: torch.dtype) -> bool:
    """Whether this is an x86 processor on which oneDNN computes in `dtype`."""
    if platform.machine() not in ("x86_64", "AMD64"):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and _onednn._is_mkldnn_bf16_supported())


def _has_supported_geometry(layer: nn.Conv2d | nn.ConvTranspose2d) -> bool:
    """Whether the kernel, padding, stride and groups are among those whose gradient is written below."""
    height, width = layer.kernel_size
    is_square = height == width and layer.padding in [(padding, padding) for padding in range(height)]
    is_plain = layer.dilation == (1, 1) and layer.padding_mode == "zeros" and layer.output_padding == (0, 0)
    if not (is_square and is_plain):
        return False
    if layer.transposed:
        return layer.groups == 1 and layer.stride == (2, 2)
    is_depthwise = layer.groups == layer.in_channels == layer.out_channels
    return (layer.groups == 1 or is_depthwise) and layer.stride in ((1, 1), (2, 2))


def _packed_convolution(
    kernel: Tensor,
    bias: Tensor | None,
    padding: int,
    stride: int = 1,
    groups: int = 1,
    activation: FusedActivation = NO_ACTIVATION,
) -> Convolve:
    """A convolution that keeps its kernel in oneDNN's layout, packed once for each size of image."""
    kernel = kernel.contiguous(memory_format=torch.channels_last)
    dilation = [1, 1]
    geometry = ([padding, padding], [stride, stride], dilation, groups)
    packed_kernels: dict[torch.Size, Tensor] = {}
    largest_batches: dict[torch.Size, int] = {}

    def convolve(x: Tensor) -> Tensor:
        size = x.shape[2:]
        if len(x) > largest_batches.get(size, -1):  # The best layout for a few examples may not suit the real batch.
            packed_kernels[size] = _onednn._reorder_convolution_weight(kernel, *geometry, list(x.shape))
            largest_batches[size] = len(x)
        return _onednn._convolution_pointwise.default(
            x, packed_kernels[size], bias, *geometry, activation.name, activation.arguments, None
        )

    return convolve


def _transposed_convolution(
    kernel: Tensor, bias: Tensor | None, padding: int, activation: FusedActivation = NO_ACTIVATION
) -> ConvolveToSize:
    """A transposed convolution of stride 2: one plain convolution gives the four pixels of each 2×2 output block."""
    block_kernel = _block_kernel(kernel)
    block_bias = None if bias is None else bias.repeat(4)
    convolve = _packed_convolution(block_kernel, block_bias, block_kernel.shape[-1] - 1, activation=activation)

    def convolve_transposed(x: Tensor, size: Sequence[int]) -> Tensor:
        blocks = convolve(x).permute(0, 2, 3, 1).unflatten(3, (2, 2, -1))
        return _join_blocks(blocks, size, padding)

    return convolve_transposed


def _block_kernel(kernel: Tensor) -> Tensor:
    """A transposed convolution's kernel (in, out, k, k) as a plain one's, (4 × out, in, k/2, k/2).

    Each pixel of a 2×2 output block is reached by every second tap, so it gets a kernel of half the side.
    """
    side = kernel.shape[-1]
    half_side = (side + 1) // 2
    missing = 2 * half_side - side
    even_kernel = F.pad(kernel, (0, missing, 0, missing))
    # The axes become: in, out, tap's row, row in the block, tap's column, column in the block.
    taps = even_kernel.unflatten(3, (half_side, 2)).unflatten(2, (half_side, 2))
    return taps.flip(2, 4).permute(3, 5, 1, 0, 2, 4).flatten(0, 2)


def _join_blocks(blocks: Tensor, size: Sequence[int], padding: int) -> Tensor:
    """Images (N, C, *size) from their 2×2 blocks (N, rows, columns, 2, 2, C), less `padding` at the top and left."""
    count, block_rows, block_columns, _, _, channels = blocks.shape
    height, width = size
    images = torch.empty((count, channels, height, width), dtype=blocks.dtype, memory_format=torch.channels_last)
    if height + padding > 2 * block_rows or width + padding > 2 * block_columns:
        images.zero_()  # A strided convolution can leave its input's last row and column unread.
    for row, column in product(range(2), repeat=2):
        top, row_in_block = divmod(row + padding, 2)
        left, column_in_block = divmod(column + padding, 2)
        target = images.permute(0, 2, 3, 1)[:, row::2, column::2]
        pixels = blocks[:, top : top + target.shape[1], left : left + target.shape[2], row_in_block, column_in_block]
        target[:, : pixels.shape[1], : pixels.shape[2]] = pixels
    return images


def _adjoint(kernel: Tensor, padding: int, stride: int, groups: int) -> ConvolveToSize:
    """The map from the gradient at a convolution's output to the gradient at its input."""
    if stride == 2 and groups == 1:
        return _transposed_convolution(kernel, None, padding)
    side = kernel.shape[-1]
    reversed_kernel = kernel if groups > 1 else kernel.transpose(0, 1)
    convolve = _packed_convolution(reversed_kernel.flip(2, 3), None, side - 1 - padding, groups=groups)

    def adjoint(gradient: Tensor, input_size: Sequence[int]) -> Tensor:
        if stride == 1:
            return convolve(gradient)
        # A depthwise layer of stride 2 is one of stride 1 whose skipped outputs have a gradient of zero.
        height, width = (length + 2 * padding - side + 1 for length in input_size)
        unstrided = gradient.new_zeros(len(gradient), height, width, groups)
        unstrided[:, ::2, ::2] = gradient.permute(0, 2, 3, 1)
        return convolve(unstrided.permute(0, 3, 1, 2))

    return adjoint


def _transposed_passes(
    kernel: Tensor, bias: Tensor | None, padding: int, activation: FusedActivation
) -> tuple[Convolve, ConvolveToSize]:
    """The forward and the backward pass of a transposed layer. Its adjoint is a plain convolution."""
    side = kernel.shape[-1]
    convolve_transposed = _transposed_convolution(kernel, bias, padding, activation)
    convolve = _packed_convolution(kernel, None, padding, stride=2)

    def forward(x: Tensor) -> Tensor:
        output_size = [2 * (length - 1 - padding) + side for length in x.shape[2:]]
        return convolve_transposed(x, output_size)

    return forward, lambda gradient, _input_size: convolve(gradient)


class CpuConvolution(nn.Module):
    """A faster replacement for a convolution that `is_supported`, and for the activation that follows it."""

    def __init__(self, layer: Any, activation: FusedActivation, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.fused_activation = activation
        kernel = layer.weight.detach().to(dtype)
        bias = None if layer.bias is None else layer.bias.detach().to(dtype)
        self.replaced = [layer.to(dtype)]  # In a list, it does not become a submodule.
        padding = layer.padding[0]
        stride = layer.stride[0]
        if layer.transposed:
            self.convolve, self.adjoint = _transposed_passes(kernel, bias, padding, activation)
        else:
            self.convolve = _packed_convolution(kernel, bias, padding, stride, layer.groups, activation)
            self.adjoint = _adjoint(kernel, padding, stride, layer.groups)

    def __getattr__(self, name: str) -> Any:
        """The replaced layer's attribute, because a network may read its layers' weights or sizes."""
        (layer,) = vars(self).get("replaced", [None])  # There is none yet while the module is being copied.
        return getattr(layer, name)

    def forward(self, x: Tensor) -> Tensor:
        return _CpuConvolutionFunction.apply(x.to(self.dtype, memory_format=torch.channels_last), self)


class _CpuConvolutionFunction(torch.autograd.Function):
    """Gives autograd the two passes of a `CpuConvolution`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: CpuConvolution) -> Tensor:
        ctx.layer = layer
        ctx.input_size = x.shape[2:]
        output = layer.convolve(x)
        if layer.fused_activation.backward:
            ctx.save_for_backward(output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        activation = ctx.layer.fused_activation
        if activation.backward:
            gradient = activation.backward(gradient, *ctx.saved_tensors)
        return ctx.layer.adjoint(gradient, ctx.input_size), None
