"""MIPGAN's four loss terms (Zhang et al., 2021, arXiv:2009.01729), each with one value a sample, (N,).

Each compares a morph with its faces a and b. `alpha`, a number or (N,), is the weight of a; the paper has only 0.5.
The constants are those of two public reimplementations, one of them Idiap's: the authors' code is not open.
Both agree on the weights. The VGG layers, the number of steps and the decay come from only one of them.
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

DECAY = 0.95
"""Adam's rate is multiplied by this after every `DECAY_EVERY` steps."""
DECAY_EVERY = 6

# The constants of MS-SSIM (Wang et al., 2003).
SCALE_EXPONENTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
WINDOW_SIDE = 11
WINDOW_SIGMA = 1.5
LUMINANCE_CONSTANT = 0.01**2  # C1
CONTRAST_CONSTANT = 0.03**2  # C2

MIN_SIMILARITY = 1e-4
"""A scale's similarity is kept above this, as a fractional power has no value below 0 and no slope at it."""


def perceptual(morph: Tensor, a: Tensor, b: Tensor, alpha: float | Tensor = 0.5) -> Tensor:
    """The mean squared distance from the morph's `VGGFeatures` to those of the two faces."""
    return alpha * (morph - a).square().sum(1) + (1 - alpha) * (morph - b).square().sum(1)


def identity(morph: Tensor, a: Tensor, b: Tensor, alpha: float | Tensor = 0.5) -> Tensor:
    """The mean cosine distance from the morph's embedding to those of the two faces.

    `IDENTITY_WEIGHT` assumes that impostors are about 1 apart.
    """
    return alpha * _cosine_distance(morph, a) + (1 - alpha) * _cosine_distance(morph, b)


def identity_difference(morph: Tensor, a: Tensor, b: Tensor, alpha: float | Tensor = 0.5) -> Tensor:
    """The gap between the embeddings' two cosine distances, which keeps the morph from favouring one face."""
    return 2 * (alpha * _cosine_distance(morph, a) - (1 - alpha) * _cosine_distance(morph, b)).abs()


def structural(morph: Tensor, a: Tensor, b: Tensor, alpha: float | Tensor = 0.5) -> Tensor:
    """The mean of 1 − MS-SSIM between the morph's image and those of the two faces."""
    return 1 - alpha * ms_ssim(morph, a) - (1 - alpha) * ms_ssim(morph, b)


def _cosine_distance(a: Tensor, b: Tensor) -> Tensor:
    return 1 - F.cosine_similarity(a, b)


def ms_ssim(x: Tensor, y: Tensor) -> Tensor:
    """The multi-scale structural similarity of images x and y, averaged over the colours.

    Under 176 px, the scales that are too small for the window are left out.
    """
    scale_count = (x.shape[-1] // WINDOW_SIDE).bit_length()
    exponents = SCALE_EXPONENTS[:scale_count]
    factors = []
    for scale, exponent in enumerate(exponents, 1):
        is_coarsest = scale == len(exponents)
        similarity = _similarity_map(x, y, with_luminance=is_coarsest).mean((2, 3))
        factors.append(similarity.clamp(min=MIN_SIMILARITY) ** (exponent / sum(exponents)))
        x = F.avg_pool2d(x, 2)
        y = F.avg_pool2d(y, 2)
    return torch.stack(factors).prod(0).mean(1)


def _similarity_map(x: Tensor, y: Tensor, with_luminance: bool) -> Tensor:
    """SSIM's contrast and structure term around each pixel, times its luminance term if that is asked for."""
    squares = x * x + y * y
    product = x * y
    mean_x = _local_mean(x)
    mean_y = _local_mean(y)
    mean_of_squares = _local_mean(squares)
    mean_of_product = _local_mean(product)
    squares_of_means = mean_x.square() + mean_y.square()
    product_of_means = mean_x * mean_y

    covariance = mean_of_product - product_of_means
    similarity = (2 * covariance + CONTRAST_CONSTANT) / (mean_of_squares - squares_of_means + CONTRAST_CONSTANT)
    if with_luminance:
        return similarity * (2 * product_of_means + LUMINANCE_CONSTANT) / (squares_of_means + LUMINANCE_CONSTANT)
    return similarity


def _local_mean(images: Tensor) -> Tensor:
    """The mean under a Gaussian window, wherever the whole window fits."""
    offsets = torch.arange(WINDOW_SIDE, dtype=images.dtype, device=images.device) - WINDOW_SIDE // 2
    taps = (-0.5 * (offsets / WINDOW_SIGMA).square()).softmax(0).expand(3, 1, 1, -1)
    blurred_rows = F.conv2d(images, taps, groups=3)
    return F.conv2d(blurred_rows, taps.mT, groups=3)
