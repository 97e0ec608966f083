"""ArcFace's improved ResNet (Deng et al., 2019), in the variants and key layouts in which it is published."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from raymorph.pretrained.checkpoints import Checkpoint, CheckpointLayout

BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 14, 3), 100: (3, 13, 30, 3)}
"""The blocks in each of the four stages, by depth."""


class _Excitation(nn.Sequential):
    def __init__(self, width: int) -> None:
        squeeze, excite = nn.Conv2d(width, width // 16, 1, bias=False), nn.Conv2d(width // 16, width, 1, bias=False)
        super().__init__(nn.AdaptiveAvgPool2d(1), squeeze, nn.ReLU(), excite, nn.Sigmoid())

    def forward(self, input: Tensor) -> Tensor:
        return input * super().forward(input)


class _Block(nn.Module):
    def __init__(self, body: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


@dataclass(frozen=True, kw_only=True)
class Variant:
    staged: bool
    """insightface's form, with keys such as `layer1.0.conv1`, and a convolution on the first block's shortcut.
    The other has keys such as `body.0.res_layer.1`."""
    prefix: str = ""
    middle_norm: bool = True
    """A BatchNorm between a block's two convolutions."""
    excitation: bool = False
    last_affine: bool = True
    eps: float = 1e-5

    def load(self, checkpoint: Checkpoint, unused: tuple[str, ...] = ()) -> nn.Module:
        """At the depth that the checkpoint has."""
        ending = ".bn3.bias" if self.staged else ".res_layer.0.bias"
        count = sum(key.endswith(ending) for key in checkpoint.tensors)
        return checkpoint.fill(self.port(min(BLOCKS, key=lambda depth: abs(sum(BLOCKS[depth]) - count))), unused)

    def port(self, depth: int) -> CheckpointLayout:
        with torch.device("meta"):
            layers = [nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.BatchNorm2d(64, self.eps), nn.PReLU(64)]
            names = ["conv1", "bn1", "prelu"] if self.staged else [f"input_layer.{index}" for index in range(3)]
            for stage, count in enumerate(BLOCKS[depth]):
                width = 64 << stage
                for index in range(count):
                    block = self._block(width, width, 1) if index else self._block(max(64, width // 2), width, 2)
                    name = f"layer{stage + 1}.{index}" if self.staged else f"body.{sum(BLOCKS[depth][:stage]) + index}"
                    layers.append(block)
                    names += [f"{name}.{layer}" for layer in self._names_within(block)]
            layers += [nn.BatchNorm2d(512, self.eps), nn.Flatten(), nn.Linear(512 * 7 * 7, 512)]
            layers.append(nn.BatchNorm1d(512, self.eps, affine=self.last_affine))
        names += ["bn2", "fc", "features"] if self.staged else [f"output_layer.{index}" for index in (0, 3, 4)]
        return CheckpointLayout(nn.Sequential(*layers), [self.prefix + name for name in names])

    def _block(self, inputs: int, width: int, stride: int) -> _Block:
        body = [nn.BatchNorm2d(inputs, self.eps), nn.Conv2d(inputs, width, 3, 1, 1, bias=False)]
        body += [nn.BatchNorm2d(width, self.eps)] if self.middle_norm else []
        body += [nn.PReLU(width), nn.Conv2d(width, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width, self.eps)]
        body += [_Excitation(width)] if self.excitation else []
        if stride == 1:
            return _Block(body, [])
        if inputs == width and not self.staged:
            return _Block(body, [nn.MaxPool2d(1, stride)])
        return _Block(body, [nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width, self.eps)])

    def _names_within(self, block: _Block) -> list[str]:
        if self.staged:
            body, shortcut = ["bn1", "conv1", "bn2", "prelu", "conv2", "bn3"], "downsample"
        else:
            body, shortcut = [f"res_layer.{index}" for index in range(len(block.body))], "shortcut_layer"
        if self.excitation:
            body[-1:] = f"{body[-1]}.fc1", f"{body[-1]}.fc2"
        return body + ([f"{shortcut}.0", f"{shortcut}.1"] if len(block.shortcut) == 2 else [])
