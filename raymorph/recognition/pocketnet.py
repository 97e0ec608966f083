"""PocketNetS-128 (Boutros et al., 2022): 18 cells wired by an architecture search. Layers have the published names."""

from collections import OrderedDict
from pathlib import Path

import torch
from torch import Tensor, nn

from raymorph.pretrained.checkpoints import Checkpoint, CheckpointLayout, weighted_layers
from raymorph.pretrained.weights import Weights
from raymorph.recognition.system import Description, System
from raymorph.views import ARCFACE

WEIGHTS = Weights(
    {"pocketnet.pth": None},
    "https://www.dropbox.com/sh/38mhqa19xx28438/AABw64kuY4ExrE4NAQLLiJJwa (the file that ends in backbone.pth)",
    terms="CC BY-NC-SA 4.0",
)
DESCRIPTION = Description(size=112, view=ARCFACE, mean=(127.5, 127.5, 127.5), std=(127.5, 127.5, 127.5))

# A node is the sum of two edges. An edge is an operation (a number is a convolution's kernel) and the state that it
# reads: 0 and 1 are the cell's inputs, and the rest its earlier nodes.
_Wiring = tuple[tuple[tuple[int | str, int], ...], ...]
_NORMAL: _Wiring = (((3, 0), (1, 1)), ((3, 2), (5, 0)), ((3, 3), (3, 0)), ((3, 4), ("skip", 0)))
_HALVING: _Wiring = (((3, 1), (7, 0)), (("skip", 2), (5, 1)), (("pool", 0), ("skip", 2)), (("pool", 0), ("pool", 1)))


def _separable(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    depthwise = nn.Conv2d(inputs, inputs, kernel, stride, kernel // 2, groups=inputs, bias=False)
    chain = nn.Sequential(nn.PReLU(inputs), depthwise, nn.Conv2d(inputs, outputs, 1, bias=False))
    return nn.Sequential(OrderedDict(net=chain.append(nn.BatchNorm2d(outputs))))


def _edge(operation: int | str, width: int, stride: int) -> nn.Module:
    if isinstance(operation, int):
        return _separable(width, width, operation, stride)
    if operation == "pool":
        return nn.Sequential(OrderedDict(pool=nn.MaxPool2d(3, stride, 1), bn=nn.BatchNorm2d(width)))
    return nn.Identity()


class _Halve(nn.Module):
    """Half of the channels come from the even pixels, and half from the odd ones."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.relu, self.bn = nn.PReLU(inputs), nn.BatchNorm2d(outputs)
        self.conv11, self.conv21 = (nn.Conv2d(inputs, inputs, 1, groups=inputs, bias=False) for _ in range(2))
        self.conv12, self.conv22 = (nn.Conv2d(inputs, outputs // 2, 1, bias=False) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        even, odd = self.relu(x[..., ::2, ::2]), self.relu(x[..., 1::2, 1::2])
        return self.bn(torch.cat([self.conv12(self.conv11(even)), self.conv22(self.conv21(odd))], 1))


class _Cell(nn.Module):
    def __init__(self, older: int, newer: int, width: int, halves: bool, follows_halving: bool) -> None:
        super().__init__()
        self.wiring = _HALVING if halves else _NORMAL
        self.preproc0 = _Halve(older, width) if follows_halving else _separable(older, width)
        self.preproc1 = _separable(newer, width)
        self.dag = nn.ModuleList(
            nn.ModuleList(_edge(operation, width, 2 if halves and state < 2 else 1) for operation, state in node)
            for node in self.wiring
        )

    def forward(self, older: Tensor, newer: Tensor) -> Tensor:
        states = [self.preproc0(older), self.preproc1(newer)]
        for node, ((_, a), (_, b)) in zip(self.dag, self.wiring, strict=True):
            first, second = node.children()
            states.append(first(states[a]) + second(states[b]))
        return torch.cat(states[2:], 1)


class _Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 64, 3, 2, 1, bias=False), nn.BatchNorm2d(64))
        self.cells, halving, older, newer, width = nn.ModuleList(), (6, 12, 17), 64, 64, 16
        for index in range(18):
            width *= 2 if index in halving else 1
            self.cells.append(_Cell(older, newer, width, index in halving, index - 1 in halving))
            older, newer = newer, 4 * width
        self.tail = nn.Sequential(
            *(nn.PReLU(512), nn.Conv2d(512, 512, 1, bias=False), nn.BatchNorm2d(512)),
            *(nn.PReLU(512), nn.Conv2d(512, 512, 7, groups=512, bias=False), nn.BatchNorm2d(512)),
            *(nn.Conv2d(512, 128, 1, bias=False), nn.BatchNorm2d(128), nn.Flatten()),
        )

    def forward(self, images: Tensor) -> Tensor:
        older = newer = self.stem(images)
        for cell in self.cells:
            older, newer = newer, cell(older, newer)
        return self.tail(newer)


def port() -> CheckpointLayout:
    with torch.device("meta"):
        network = _Network()
    return CheckpointLayout(network, list(weighted_layers(network)))


def load(path: Path, description: Description) -> System:
    return System(Checkpoint(path, "pocketnet").fill(port()), description)
