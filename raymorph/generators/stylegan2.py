"""StyleGAN2's synthesis network (Karras et al., 2020) in plain PyTorch, under the keys of rosinality's checkpoints.

A style scales a convolution's input and output instead of its weights, so a batch shares one convolution.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEAK = 0.2
ACTIVATION_GAIN = 2**0.5


class EqualisedLinear(nn.Module):
    """A linear layer whose weights are stored with a spread of 1 and scaled when they are used.

    It never computes in bfloat16, which would swallow an optimiser's small steps.
    """

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(out_features, in_features))
        self.bias = nn.Parameter(torch.empty(out_features))

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return F.linear(x.to(self.weight.dtype) / x.shape[1] ** 0.5, self.weight, self.bias)


class _Buffers(nn.Module):
    """Named tensors in a module that computes nothing, because the checkpoint's keys put them one level down."""

    def __init__(self, **shapes: tuple[int, ...]) -> None:
        super().__init__()
        for name, shape in shapes.items():
            self.register_buffer(name, torch.empty(shape))

    def __getitem__(self, name: str) -> Tensor:
        return self.get_buffer(name)


class _ModulatedKernel(nn.Module):
    """A convolution's weights, and the layer that turns a latent w into their style."""

    def __init__(self, latent: int, in_channels: int, out_channels: int, side: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(1, out_channels, in_channels, side, side))
        self.modulation = EqualisedLinear(latent, in_channels)

    def styles(self, w: Tensor) -> Tensor:
        """A factor (N, in_channels) for each input channel, with the weights' equalising scale in it."""
        fan_in = self.weight.shape[2:].numel()
        return self.modulation(w) / fan_in**0.5


class _StyledConvolution(nn.Module):
    """A modulated and demodulated 3×3 convolution (eqs. 1 and 3), then noise, bias and activation."""

    def __init__(self, latent: int, in_channels: int, out_channels: int, *, upsamples: bool) -> None:
        super().__init__()
        self.upsamples = upsamples
        self.conv = _ModulatedKernel(latent, in_channels, out_channels, side=3)
        self.noise = _Buffers(weight=(1,))
        self.activate = _Buffers(bias=(out_channels,))
        if upsamples:
            self.conv.blur = _Buffers(kernel=(4, 4))

    def forward(self, x: Tensor, w: Tensor, noise: Tensor) -> Tensor:
        weight = self.conv.weight[0]
        styles = self.conv.styles(w)
        # Leaky ReLU commutes with a positive factor, so its gain goes into each term of its input.
        with torch.autocast(x.device.type, enabled=False):
            output_variances = styles.square() @ weight.square().sum((2, 3)).T
            output_scales = ACTIVATION_GAIN * (output_variances + 1e-8).rsqrt()
        x = x * styles.to(x.dtype)[..., None, None]
        x = self._convolve(x.contiguous(memory_format=torch.channels_last), weight)
        x = x * output_scales.to(x.dtype)[..., None, None]
        x += ACTIVATION_GAIN * self.noise["weight"] * noise
        x += ACTIVATION_GAIN * self.activate["bias"][:, None, None]
        return F.leaky_relu_(x, LEAK)

    def _convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        if not self.upsamples:
            return F.conv2d(x, weight, padding=1)
        out_channels = len(weight)
        x = F.conv_transpose2d(x, weight.transpose(0, 1), stride=2)
        blur = self.conv.get_buffer("blur.kernel").flip(0, 1).repeat(out_channels, 1, 1, 1)
        return F.conv2d(x, blur, padding=1, groups=out_channels)


class _ToRGB(nn.Module):
    """Turns one resolution's features into colours, and adds them to the upsampled image so far."""

    def __init__(self, latent: int, in_channels: int, *, upsamples: bool) -> None:
        super().__init__()
        self.conv = _ModulatedKernel(latent, in_channels, 3, side=1)
        self.bias = nn.Parameter(torch.empty(1, 3, 1, 1))
        if upsamples:
            self.upsample = _Buffers(kernel=(4, 4))

    def forward(self, x: Tensor, w: Tensor, image: Tensor | None = None) -> Tensor:
        # A 1×1 convolution with other weights for each sample is a batched matrix product.
        weights = self.conv.weight.flatten(2) * self.conv.styles(w)[:, None]
        pixels = x.flatten(2).mT @ weights.mT
        colours = pixels.mT.unflatten(2, x.shape[2:]) + self.bias
        if image is None:
            return colours
        with torch.autocast(x.device.type, enabled=False):
            kernel = self.upsample["kernel"].repeat(3, 1, 1, 1)
            return colours + F.conv_transpose2d(image, kernel, stride=2, padding=1, groups=3)


class Synthesis(nn.Module):
    """Maps W+ latents (N, styles, latent) to images in about [0, 1].

    Its weights and its fixed noise are undefined until a checkpoint is loaded into it.
    """

    def __init__(self, latent: int, widths: Sequence[int]) -> None:
        """`widths` are the channels at 4×4, 8×8 and so on. Each resolution takes two styles."""
        super().__init__()
        self.input = _Buffers(input=(1, widths[0], 4, 4))
        self.conv1 = _StyledConvolution(latent, widths[0], widths[0], upsamples=False)
        self.to_rgb1 = _ToRGB(latent, widths[0], upsamples=False)
        self.convs = nn.ModuleList()
        self.to_rgbs = nn.ModuleList()
        noise_sides = [4]
        for in_channels, out_channels in pairwise(widths):
            self.convs.append(_StyledConvolution(latent, in_channels, out_channels, upsamples=True))
            self.convs.append(_StyledConvolution(latent, out_channels, out_channels, upsamples=False))
            self.to_rgbs.append(_ToRGB(latent, out_channels, upsamples=True))
            side = 2 * noise_sides[-1]
            noise_sides += [side, side]
        self.noises = _Buffers(**{f"noise_{index}": (1, 1, side, side) for index, side in enumerate(noise_sides)})

    def forward(self, latents: Tensor) -> Tensor:
        x = self.conv1(self.input["input"], latents[:, 0], self.noises["noise_0"])
        image = self.to_rgb1(x, latents[:, 1])
        for index, layer in enumerate(self.convs, 1):
            x = layer(x, latents[:, index], self.noises[f"noise_{index}"])
            if index % 2 == 0:  # the second of a resolution's two convolutions
                to_rgb = self.to_rgbs[index // 2 - 1]
                image = to_rgb(x, latents[:, index + 1], image)
        return (image + 1) / 2
