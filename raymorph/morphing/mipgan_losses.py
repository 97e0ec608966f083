"""MIPGAN's four loss terms (Zhang et al., 2021, arXiv:2009.01729), each with one value a sample, (N,).

Each compares a morph with its faces a and b. `alpha`, a number or (N,), is the weight of a; the paper has only 0.5.
The constants are those of two public reimplementations, one of them Idiap's: the authors' code is not open.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

PERCEPTUAL_WEIGHT = 0.0002
IDENTITY_WEIGHT = 10.0
MS_SSIM_WEIGHT = 1.0
IDENTITY_DIFFERENCE_WEIGHT = 1.0

SIDE = 256
"""Larger images are reduced to this for the perceptual and MS-SSIM terms."""

DECAY, DECAY_EVERY = 0.95, 6  # the factor of Adam's rate, and the steps between its uses

SCALE_EXPONENTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # Wang et al., 2003
WINDOW, WINDOW_SPREAD = 11, 1.5


def perceptual(morph: Tensor, a: Tensor, b: Tensor, alpha: float | Tensor = 0.5) -> Tensor:
    """Of `VGGFeatures`: the mean over the two faces of the squared distance."""
    return alpha * (morph - a).square().sum(1) + (1 - alpha) * (morph - b).square().sum(1)


def identity(morph: Tensor, a: Tensor, b: Tensor, alpha: float | Tensor = 0.5) -> Tensor:
    """Of embeddings: the mean of the two cosine distances. Its weight assumes that impostors are about 1 apart."""
    return alpha * _cosine_distance(morph, a) + (1 - alpha) * _cosine_distance(morph, b)


def identity_difference(morph: Tensor, a: Tensor, b: Tensor, alpha: float | Tensor = 0.5) -> Tensor:
    """Of embeddings: the gap between the two cosine distances, which keeps the morph from favouring one face."""
    return 2 * (alpha * _cosine_distance(morph, a) - (1 - alpha) * _cosine_distance(morph, b)).abs()


def structural(morph: Tensor, a: Tensor, b: Tensor, alpha: float | Tensor = 0.5) -> Tensor:
    """Of images: the mean over the two faces of 1 − MS-SSIM."""
    return 1 - alpha * ms_ssim(morph, a) - (1 - alpha) * ms_ssim(morph, b)


def _cosine_distance(a: Tensor, b: Tensor) -> Tensor:
    return 1 - F.cosine_similarity(a, b)


def ms_ssim(x: Tensor, y: Tensor) -> Tensor:
    """The mean over the colours. Under 176 px the scales too small for the window are left out."""
    exponents = SCALE_EXPONENTS[: (x.shape[-1] // WINDOW).bit_length()]
    factors = []
    for scale, exponent in enumerate(exponents, 1):
        mean_x, mean_y, squares, product = map(_local_mean, (x, y, x * x + y * y, x * y))
        mean_squares, mean_product = mean_x.square() + mean_y.square(), mean_x * mean_y
        similarity = (2 * (product - mean_product) + 0.03**2) / (squares - mean_squares + 0.03**2)
        if scale == len(exponents):
            similarity = similarity * (2 * mean_product + 0.01**2) / (mean_squares + 0.01**2)
        # A fractional power has no value below 0 and no slope at it.
        factors.append(similarity.mean((2, 3)).clamp(min=1e-4) ** (exponent / sum(exponents)))
        x, y = F.avg_pool2d(x, 2), F.avg_pool2d(y, 2)
    return torch.stack(factors).prod(0).mean(1)


def _local_mean(images: Tensor) -> Tensor:
    offsets = torch.arange(WINDOW, dtype=images.dtype, device=images.device) - WINDOW // 2
    taps = (-0.5 * (offsets / WINDOW_SPREAD).square()).softmax(0).expand(3, 1, 1, -1)
    return F.conv2d(F.conv2d(images, taps, groups=3), taps.mT, groups=3)
