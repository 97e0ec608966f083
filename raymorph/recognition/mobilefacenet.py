"""MobileFaceNet (Chen et al., 2018) in the shape of foamliu's published weights."""

from pathlib import Path

from torch import Tensor, nn

from raymorph.pretrained.torch_files import read_torch_file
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

STAGES = ((64, 128, 64, 5), (64, 256, 128, 7), (128, 512, 128, 3))
"""Each stage's input channels, its first bottleneck's inner channels, its output channels and its bottlenecks."""

PUBLISHED_LAYER_ORDER = (
    "conv1.",
    "dw_conv.depthwise.",
    "dw_conv.bn1.",
    "dw_conv.pointwise.",
    "dw_conv.bn2.",
    "features.",
    "conv2.",
    "gdconv.",
    "conv3.",
    "bn.",
)
"""The prefixes of the file's keys in the order in which data passes through them, which is the order of our layers."""


def _conv(in_channels: int, out_channels: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    """A convolution and its BatchNorm. The one 7×7 kernel covers its whole input, and is not padded."""
    padding = 1 if kernel == 3 else 0
    convolution = nn.Conv2d(in_channels, out_channels, kernel, stride, padding, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(out_channels)]


class _Bottleneck(nn.Module):
    """An inverted residual block: it widens, convolves each channel separately, and narrows again."""

    def __init__(self, in_channels: int, inner_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_conv(in_channels, inner_channels),
            nn.ReLU6(),
            *_conv(inner_channels, inner_channels, kernel=3, stride=stride, groups=inner_channels),
            nn.ReLU6(),
            *_conv(inner_channels, out_channels),
        )
        self.has_shortcut = stride == 1

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.has_shortcut else self.body(x)


def build_network() -> nn.Sequential:
    """A new MobileFaceNet with random weights."""
    layers = [*_conv(3, 64, kernel=3, stride=2), nn.ReLU6()]
    layers += [*_conv(64, 64, kernel=3, groups=64), nn.ReLU(inplace=True)]
    layers += [*_conv(64, 64), nn.ReLU(inplace=True)]
    for in_channels, inner_channels, width, block_count in STAGES:
        layers.append(_Bottleneck(in_channels, inner_channels, width, stride=2))
        layers += [_Bottleneck(width, 2 * width, width, stride=1) for _ in range(block_count - 1)]
    layers += [*_conv(128, 512), nn.ReLU6()]
    layers += _conv(512, 512, kernel=7, groups=512)
    return nn.Sequential(*layers, nn.Conv2d(512, 128, 1), nn.BatchNorm2d(128), nn.Flatten())


def load(path: Path, description: Description) -> System:
    """Loads MobileFaceNet from its published file."""
    published = read_torch_file(path)
    tensors = []
    for prefix in PUBLISHED_LAYER_ORDER:
        tensors += [tensor for key, tensor in published.items() if key.startswith(prefix)]
    model = build_network()
    model.load_state_dict(dict(zip(model.state_dict(), tensors, strict=True)))
    return System(model, description)
