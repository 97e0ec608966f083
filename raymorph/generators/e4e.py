"""The e4e encoder (Tov et al., 2021): IR-SE-50, a feature pyramid and a head for each style.

The layers have the names that they have in the authors' checkpoints.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raymorph.generators.stylegan2 import EqualisedLinear

INPUT_SIDE = 256
BLOCKS_PER_STAGE = (3, 4, 14, 3)

# The feature pyramid has three levels: coarse (16×16), middle (32×32) and fine (64×64).
FIRST_MIDDLE_STYLE = 3
FIRST_FINE_STYLE = 7
COARSE_HALVINGS = 4
"""The halvings from the coarse level down to 1×1."""


def _pyramid_level(style: int) -> int:
    """The level from which a style is read: 0 for coarse, 1 for middle and 2 for fine."""
    if style < FIRST_MIDDLE_STYLE:
        return 0
    return 1 if style < FIRST_FINE_STYLE else 2


class _ChannelGate(nn.Module):
    """Squeeze and excitation: scales each channel by a factor that is computed from all the channels' means."""

    def __init__(self, width: int) -> None:
        super().__init__()
        squeezed_width = max(1, width // 16)
        self.fc1 = nn.Conv2d(width, squeezed_width, 1, bias=False)
        self.fc2 = nn.Conv2d(squeezed_width, width, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        squeezed = self.fc1(x.mean((2, 3), keepdim=True)).relu()
        return x * self.fc2(squeezed).sigmoid()


class _BackboneBlock(nn.Module):
    """A residual block of IR-SE-50."""

    shortcut_layer: nn.Module

    def __init__(self, in_channels: int, width: int, stride: int) -> None:
        super().__init__()
        if in_channels == width:
            self.shortcut_layer = nn.MaxPool2d(1, stride)
        else:
            projection = nn.Conv2d(in_channels, width, 1, stride, bias=False)
            self.shortcut_layer = nn.Sequential(projection, nn.BatchNorm2d(width))
        self.res_layer = nn.Sequential(
            nn.BatchNorm2d(in_channels),
            nn.Conv2d(in_channels, width, 3, padding=1, bias=False),
            nn.PReLU(width),
            nn.Conv2d(width, width, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(width),
            _ChannelGate(width),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut_layer(x) + self.res_layer(x)


class _StyleHead(nn.Module):
    """Maps one level of the pyramid to one style, by halving it down to 1×1."""

    def __init__(self, width: int, halvings: int) -> None:
        super().__init__()
        self.convs = nn.Sequential()
        for _ in range(halvings):
            self.convs.extend([nn.Conv2d(width, width, 3, stride=2, padding=1), nn.LeakyReLU()])
        self.linear = EqualisedLinear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(self.convs(x).flatten(1))


def _resize_like_pillow(images: Tensor) -> Tensor:
    """The images at the input's side, as the authors resize them: across, then down, always in whole grey levels."""
    levels = (255 * images).round()
    for size in [(images.shape[2], INPUT_SIDE), (INPUT_SIDE, INPUT_SIDE)]:
        levels = F.interpolate(levels, size, mode="bilinear", antialias=True)
        levels = (levels + 0.5).floor()
    return levels / 255


def _upsample_and_add(coarse: Tensor, fine: Tensor) -> Tensor:
    return fine + F.interpolate(coarse, fine.shape[2:], mode="bilinear", align_corners=True)


class E4eEncoder(nn.Module):
    """Maps images of any side to W+ latents (N, styles, latent). No gradient reaches the images."""

    latent_avg: Tensor

    def __init__(self, latent: int, styles: int) -> None:
        super().__init__()
        first_width = latent // 8
        self.input_layer = nn.Sequential(
            nn.Conv2d(3, first_width, 3, padding=1, bias=False), nn.BatchNorm2d(first_width), nn.PReLU(first_width)
        )
        self.body = nn.Sequential()
        in_channels = first_width
        for stage, block_count in enumerate(BLOCKS_PER_STAGE):
            width = first_width * 2**stage
            self.body.append(_BackboneBlock(in_channels, width, stride=2))
            self.body.extend([_BackboneBlock(width, width, stride=1) for _ in range(block_count - 1)])
            in_channels = width
        self.styles = nn.ModuleList(
            _StyleHead(latent, halvings=COARSE_HALVINGS + _pyramid_level(style)) for style in range(styles)
        )
        self.latlayer1 = nn.Conv2d(latent // 2, latent, 1)
        self.latlayer2 = nn.Conv2d(latent // 4, latent, 1)
        self.register_buffer("latent_avg", torch.empty(styles, latent))

    def forward(self, images: Tensor) -> Tensor:
        pyramid = self._pyramid(2 * _resize_like_pillow(images) - 1)
        # The first head gives a latent for every style, and each other head its style's offset from that.
        base, *offsets = [head(pyramid[_pyramid_level(style)]) for style, head in enumerate(self.styles)]
        styles = [base] + [base + offset for offset in offsets]
        return self.latent_avg + torch.stack(styles, dim=1)

    def _pyramid(self, images: Tensor) -> list[Tensor]:
        """The coarse, middle and fine level. Each adds a stage's features to the level before it."""
        third_stage_start = sum(BLOCKS_PER_STAGE[:2])
        fourth_stage_start = sum(BLOCKS_PER_STAGE[:3])
        fine_features = self.body[:third_stage_start](self.input_layer(images))
        middle_features = self.body[third_stage_start:fourth_stage_start](fine_features)
        coarse = self.body[fourth_stage_start:](middle_features)
        middle = _upsample_and_add(coarse, self.latlayer1(middle_features))
        fine = _upsample_and_add(middle, self.latlayer2(fine_features))
        return [coarse, middle, fine]
