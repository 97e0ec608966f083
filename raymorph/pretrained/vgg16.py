"""VGG-16, whose features give MIPGAN its perceptual loss."""

import torch
from torch import Tensor, nn


class VGGFeatures(nn.Module):
    """Images to VGG-16's rectified conv1_1, conv1_2, conv2_2 and conv3_3, flat (N, D), under torchvision's keys.

    A squared distance between two results is the sum over the layers of their mean squared differences.
    """

    TAPS = (1, 3, 8, 15)
    GREY_LEVELS = 255 * 0.226
    """What 1 at torchvision's input is at that of the original VGG-16, which takes pixels in 0 to 255. Features are
    given in that unit; in torchvision's own, PERCEPTUAL_WEIGHT would all but switch the term off."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.features, channels = nn.Sequential(), 3
        for width, depth in (64, 2), (128, 2), (256, 3):
            if self.features:
                self.features.append(nn.MaxPool2d(2))
            for _ in range(depth):
                self.features.extend([nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(True)])
                channels = width
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        x, taps = (images - self.mean) / self.std, []
        for index, layer in enumerate(self.features):
            x = layer(x)
            if index in self.TAPS:
                taps.append(x.flatten(1) * (self.GREY_LEVELS / x.shape[1:].numel() ** 0.5))
        return torch.cat(taps, 1)
