"""MobileFaceNet (Chen et al., 2018) in the shape of foamliu's published weights."""

from pathlib import Path

import torch
from torch import Tensor, nn

from raymorph.pretrained.weights import Weights
from raymorph.recognition.system import Description, System
from raymorph.views import ARCFACE

WEIGHTS = Weights(
    {"mobilefacenet.pt": "90a00ba1d8b0b688af3deb731ed53dca582e6106805d1bc3cfdef55f570493f4"},
    "https://github.com/foamliu/MobileFaceNet/releases/tag/v1.0",
    terms="Apache-2.0; trained on MS-Celeb-1M",
    download="https://github.com/foamliu/MobileFaceNet/releases/download/v1.0/mobilefacenet.pt",
)
DESCRIPTION = Description(size=112, view=ARCFACE, mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))


def _conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    padding = int(kernel == 3)
    return [nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False), nn.BatchNorm2d(outputs)]


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, wide: int, outputs: int, stride: int) -> None:
        super().__init__()
        expand, mix = _conv(inputs, wide), _conv(wide, wide, 3, stride, groups=wide)
        self.body = nn.Sequential(*expand, nn.ReLU6(), *mix, nn.ReLU6(), *_conv(wide, outputs))
        self.residual = stride == 1

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.residual else self.body(x)


def network() -> nn.Sequential:
    layers = [*_conv(3, 64, 3, 2), nn.ReLU6(), *_conv(64, 64, 3, groups=64), nn.ReLU(True)]
    layers += [*_conv(64, 64), nn.ReLU(True)]
    for inputs, wide, outputs, more in ((64, 128, 64, 4), (64, 256, 128, 6), (128, 512, 128, 2)):
        layers.append(_Bottleneck(inputs, wide, outputs, 2))
        layers += [_Bottleneck(outputs, 2 * outputs, outputs, 1) for _ in range(more)]
    layers += [*_conv(128, 512), nn.ReLU6(), *_conv(512, 512, 7, groups=512)]
    return nn.Sequential(*layers, nn.Conv2d(512, 128, 1), nn.BatchNorm2d(128), nn.Flatten())


# The published layers in the order in which data passes through them, which is the order of ours.
_ORDER = (
    "conv1.",
    *(f"dw_conv.{layer}." for layer in ("depthwise", "bn1", "pointwise", "bn2")),
    "features.",
    "conv2.",
    "gdconv.",
    "conv3.",
    "bn.",
)


def load(path: Path, description: Description) -> System:
    published, own = torch.load(path, map_location="cpu", weights_only=True), network()
    tensors = [tensor for prefix in _ORDER for key, tensor in published.items() if key.startswith(prefix)]
    own.load_state_dict(dict(zip(own.state_dict(), tensors, strict=True)))
    return System(own, description)
