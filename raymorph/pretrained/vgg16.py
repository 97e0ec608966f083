"""VGG-16, whose features give MIPGAN its perceptual loss."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from raymorph.compute.example_faces import example_faces
from raymorph.compute.frozen import Frozen
from raymorph.pretrained.checkpoints import Checkpoint
from raymorph.pretrained.published import SameKeys
from raymorph.pretrained.weights import Weights
from raymorph.views import MASTER

WEIGHTS = Weights(
    {
        "vgg16-397923af.pth": "397923af8e79cdbb6a7127f12361acd7a2f83e06b05044ddf496e83de57a5bf0",
        "vgg16.tv_in1k.safetensors": "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    },
    "torchvision, or https://huggingface.co/timm/vgg16.tv_in1k (model.safetensors)",
    terms="BSD-3-Clause; its training data (ImageNet) is for non-commercial research",
    download="https://download.pytorch.org/models/vgg16-397923af.pth",
)

EXAMPLE_SIZE = 32
"""VGG-16 takes images of any size, so small ones are enough to check its faster form."""

_LATER_CONVOLUTIONS = tuple(f"features.{index}." for index in (17, 19, 21, 24, 26, 28))
_UNUSED_TENSORS = (*_LATER_CONVOLUTIONS, "classifier.", "pre_logits.", "head.")


class VGGFeatures(nn.Module):
    """Maps images to VGG-16's rectified conv1_1, conv1_2, conv2_2 and conv3_3, flat (N, D).

    A squared distance between two results is the sum over the layers of their mean squared differences.
    The layers have torchvision's names.
    """

    TAPS = (1, 3, 8, 15)
    GREY_LEVELS = 255 * 0.226
    """The grey levels in one unit of torchvision's input. The original VGG-16 takes pixels from 0 to 255, and MIPGAN's
    weight for its perceptual term assumes that scale. In torchvision's units it would all but switch the term off."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential()
        channels = 3
        for width, depth in (64, 2), (128, 2), (256, 3):
            if self.features:
                self.features.append(nn.MaxPool2d(2))
            for _ in range(depth):
                self.features.extend([nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(True)])
                channels = width
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        x = (images - self.mean) / self.std
        taps = []
        for index, layer in enumerate(self.features):
            x = layer(x)
            if index in self.TAPS:
                taps.append(x.flatten(1) * (self.GREY_LEVELS / x.shape[1:].numel() ** 0.5))
        return torch.cat(taps, 1)


def load_vgg16(path: Path) -> Frozen:
    """The feature network, from torchvision's checkpoint or timm's."""
    network = Checkpoint(path, "vgg16").fill(SameKeys(VGGFeatures(), ()), _UNUSED_TENSORS)
    return Frozen(network, examples=partial(example_faces, 1, MASTER, EXAMPLE_SIZE))
