"""ArcFace's improved ResNet (Deng et al., 2019), in the variants and key layouts in which it is published."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from raymorph.pretrained.checkpoints import Checkpoint, CheckpointLayout

BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 14, 3), 100: (3, 13, 30, 3)}
"""The number of blocks in each of the four stages, by the network's depth."""
STAGE_WIDTHS = (64, 128, 256, 512)
FINAL_SIDE = 7
EMBEDDING_LENGTH = 512


class _SqueezeExcitation(nn.Sequential):
    """Scales each channel by a factor that is computed from all the channels' means."""

    def __init__(self, width: int) -> None:
        super().__init__(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(width, width // 16, 1, bias=False),
            nn.ReLU(),
            nn.Conv2d(width // 16, width, 1, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, input: Tensor) -> Tensor:
        return input * super().forward(input)


class _IResNetBlock(nn.Module):
    def __init__(self, body: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)
        self.shortcut = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


@dataclass(frozen=True, kw_only=True)
class IResNetVariant:
    """One published form of the network: which optional layers it has, and how its file names them."""

    is_insightface: bool
    """insightface's form has keys such as `layer1.0.conv1`, and a convolution on the first block's shortcut.
    The other form has keys such as `body.0.res_layer.1`."""
    prefix: str = ""
    """What every key begins with."""
    has_middle_norm: bool = True
    """Whether a block has a BatchNorm between its two convolutions."""
    has_excitation: bool = False
    """Whether a block ends in squeeze and excitation."""
    is_last_norm_affine: bool = True
    eps: float = 1e-5
    """The epsilon of every BatchNorm."""

    def load(self, checkpoint: Checkpoint, unused: tuple[str, ...] = ()) -> nn.Module:
        """The network with the checkpoint's weights, at the depth that comes closest to its number of blocks."""
        once_per_block = ".bn3.bias" if self.is_insightface else ".res_layer.0.bias"
        block_count = sum(key.endswith(once_per_block) for key in checkpoint.tensors)
        depth = min(BLOCKS_PER_STAGE, key=lambda depth: abs(sum(BLOCKS_PER_STAGE[depth]) - block_count))
        return checkpoint.fill(self.port(depth), unused)

    def port(self, depth: int) -> CheckpointLayout:
        """The network without weights, and the names of its layers in the published file."""
        with torch.device("meta"):
            blocks = self._blocks(depth)
            network = nn.Sequential(*self._input_layers(), *blocks.values(), *self._output_layers())

        if self.is_insightface:
            input_names = ["conv1", "bn1", "prelu"]
            output_names = ["bn2", "fc", "features"]
        else:
            input_names = ["input_layer.0", "input_layer.1", "input_layer.2"]
            output_names = ["output_layer.0", "output_layer.3", "output_layer.4"]
        body_names = []
        for block_name, block in blocks.items():
            body_names += [f"{block_name}.{layer_name}" for layer_name in self._names_within(block)]
        return CheckpointLayout(network, [self.prefix + name for name in input_names + body_names + output_names])

    def _input_layers(self) -> list[nn.Module]:
        width = STAGE_WIDTHS[0]
        return [nn.Conv2d(3, width, 3, padding=1, bias=False), nn.BatchNorm2d(width, self.eps), nn.PReLU(width)]

    def _output_layers(self) -> list[nn.Module]:
        width = STAGE_WIDTHS[-1]
        return [
            nn.BatchNorm2d(width, self.eps),
            nn.Flatten(),
            nn.Linear(width * FINAL_SIDE**2, EMBEDDING_LENGTH),
            nn.BatchNorm1d(EMBEDDING_LENGTH, self.eps, affine=self.is_last_norm_affine),
        ]

    def _blocks(self, depth: int) -> dict[str, _IResNetBlock]:
        """The residual blocks, by their published names. The first of each stage halves the side."""
        blocks: dict[str, _IResNetBlock] = {}
        in_channels = STAGE_WIDTHS[0]
        for stage, width in enumerate(STAGE_WIDTHS):
            for index in range(BLOCKS_PER_STAGE[depth][stage]):
                name = f"layer{stage + 1}.{index}" if self.is_insightface else f"body.{len(blocks)}"
                stride = 2 if index == 0 else 1
                body = self._body(in_channels, width, stride)
                blocks[name] = _IResNetBlock(body, self._shortcut(in_channels, width, stride))
                in_channels = width
        return blocks

    def _body(self, in_channels: int, width: int, stride: int) -> list[nn.Module]:
        layers = [nn.BatchNorm2d(in_channels, self.eps), nn.Conv2d(in_channels, width, 3, padding=1, bias=False)]
        if self.has_middle_norm:
            layers.append(nn.BatchNorm2d(width, self.eps))
        layers.append(nn.PReLU(width))
        layers.append(nn.Conv2d(width, width, 3, stride, padding=1, bias=False))
        layers.append(nn.BatchNorm2d(width, self.eps))
        if self.has_excitation:
            layers.append(_SqueezeExcitation(width))
        return layers

    def _shortcut(self, in_channels: int, width: int, stride: int) -> list[nn.Module]:
        if stride == 1:
            return []
        if in_channels == width and not self.is_insightface:
            return [nn.MaxPool2d(1, stride)]
        return [nn.Conv2d(in_channels, width, 1, stride, bias=False), nn.BatchNorm2d(width, self.eps)]

    def _names_within(self, block: _IResNetBlock) -> list[str]:
        """The published names of a block's layers that have weights."""
        if self.is_insightface:
            names = ["bn1", "conv1", "bn2", "prelu", "conv2", "bn3"]
        else:
            names = [f"res_layer.{index}" for index in range(len(block.body))]
        if self.has_excitation:
            excitation = names.pop()
            names += [f"{excitation}.fc1", f"{excitation}.fc2"]
        if any(isinstance(layer, nn.Conv2d) for layer in block.shortcut):
            shortcut = "downsample" if self.is_insightface else "shortcut_layer"
            names += [f"{shortcut}.0", f"{shortcut}.1"]
        return names
