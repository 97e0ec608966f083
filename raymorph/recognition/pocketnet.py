"""PocketNetS-128 (Boutros et al., 2022): 18 cells wired by an architecture search. Layers have the published names."""

from collections import OrderedDict
from pathlib import Path
from typing import Literal, NamedTuple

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

CELL_COUNT = 18
HALVING_CELLS = (6, 12, 17)
"""The indices of the cells that halve the side and double the width."""
CELL_INPUTS = 2


class _Edge(NamedTuple):
    """One connection in a cell. Each of a cell's four nodes is the sum of two edges."""

    operation: int | Literal["skip", "pool"]
    """A number is the side of a separable convolution's kernel."""
    source: int
    """The state that it reads: 0 and 1 are the cell's inputs, and the rest its earlier nodes."""


_NORMAL_WIRING = (
    (_Edge(3, 0), _Edge(1, 1)),
    (_Edge(3, 2), _Edge(5, 0)),
    (_Edge(3, 3), _Edge(3, 0)),
    (_Edge(3, 4), _Edge("skip", 0)),
)
_HALVING_WIRING = (
    (_Edge(3, 1), _Edge(7, 0)),
    (_Edge("skip", 2), _Edge(5, 1)),
    (_Edge("pool", 0), _Edge("skip", 2)),
    (_Edge("pool", 0), _Edge("pool", 1)),
)


def _separable_convolution(in_channels: int, out_channels: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    layers = nn.Sequential(
        nn.PReLU(in_channels),
        nn.Conv2d(in_channels, in_channels, kernel, stride, padding=kernel // 2, groups=in_channels, bias=False),
        nn.Conv2d(in_channels, out_channels, 1, bias=False),
        nn.BatchNorm2d(out_channels),
    )
    return nn.Sequential(OrderedDict(net=layers))


def _edge_layer(edge: _Edge, width: int, halves: bool) -> nn.Module:
    """The layer that computes an edge. In a cell that `halves`, the edges that read its inputs have a stride of 2."""
    stride = 2 if halves and edge.source < CELL_INPUTS else 1
    if isinstance(edge.operation, int):
        return _separable_convolution(width, width, edge.operation, stride)
    if edge.operation == "pool":
        return nn.Sequential(OrderedDict(pool=nn.MaxPool2d(3, stride, padding=1), bn=nn.BatchNorm2d(width)))
    return nn.Identity()


class _FactorisedReduction(nn.Module):
    """Halves the side. Half of the channels come from the even pixels, and half from the odd ones."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.relu = nn.PReLU(in_channels)
        self.bn = nn.BatchNorm2d(out_channels)
        self.conv11 = nn.Conv2d(in_channels, in_channels, 1, groups=in_channels, bias=False)
        self.conv21 = nn.Conv2d(in_channels, in_channels, 1, groups=in_channels, bias=False)
        self.conv12 = nn.Conv2d(in_channels, out_channels // 2, 1, bias=False)
        self.conv22 = nn.Conv2d(in_channels, out_channels // 2, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        even = self.relu(x[..., ::2, ::2])
        odd = self.relu(x[..., 1::2, 1::2])
        even = self.conv12(self.conv11(even))
        odd = self.conv22(self.conv21(odd))
        return self.bn(torch.cat([even, odd], dim=1))


class _PocketNetCell(nn.Module):
    """Takes the outputs of the two cells before it, and returns its four nodes side by side."""

    preproc0: nn.Module

    def __init__(self, older_channels: int, newer_channels: int, width: int, index: int) -> None:
        super().__init__()
        halves = index in HALVING_CELLS
        self.wiring = _HALVING_WIRING if halves else _NORMAL_WIRING
        if index - 1 in HALVING_CELLS:  # The older input is then twice as large as the newer one.
            self.preproc0 = _FactorisedReduction(older_channels, width)
        else:
            self.preproc0 = _separable_convolution(older_channels, width)
        self.preproc1 = _separable_convolution(newer_channels, width)
        self.dag = nn.ModuleList()
        for edges in self.wiring:
            self.dag.append(nn.ModuleList(_edge_layer(edge, width, halves) for edge in edges))

    def forward(self, older: Tensor, newer: Tensor) -> Tensor:
        states = [self.preproc0(older), self.preproc1(newer)]
        for node, (first_edge, second_edge) in zip(self.dag, self.wiring, strict=True):
            first_layer, second_layer = node.children()
            states.append(first_layer(states[first_edge.source]) + second_layer(states[second_edge.source]))
        return torch.cat(states[CELL_INPUTS:], dim=1)


class _PocketNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 64, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(64))
        self.cells = nn.ModuleList()
        older_channels = newer_channels = 64
        width = 16
        for index in range(CELL_COUNT):
            if index in HALVING_CELLS:
                width *= 2
            cell = _PocketNetCell(older_channels, newer_channels, width, index)
            self.cells.append(cell)
            older_channels = newer_channels
            newer_channels = len(cell.wiring) * width
        self.tail = nn.Sequential(
            nn.PReLU(512),
            nn.Conv2d(512, 512, 1, bias=False),
            nn.BatchNorm2d(512),
            nn.PReLU(512),
            nn.Conv2d(512, 512, 7, groups=512, bias=False),
            nn.BatchNorm2d(512),
            nn.Conv2d(512, 128, 1, bias=False),
            nn.BatchNorm2d(128),
            nn.Flatten(),
        )

    def forward(self, images: Tensor) -> Tensor:
        older = newer = self.stem(images)
        for cell in self.cells:
            older, newer = newer, cell(older, newer)
        return self.tail(newer)


def port() -> CheckpointLayout:
    """The network without weights, and the names of its layers in the published file."""
    with torch.device("meta"):
        network = _PocketNet()
    return CheckpointLayout(network, list(weighted_layers(network)))


def load(path: Path, description: Description) -> System:
    """Loads PocketNet from its published file."""
    return System(Checkpoint(path, "pocketnet").fill(port()), description)
