"""Restoring the detail that a generator loses when it encodes and decodes a photo."""

from torch import Tensor

from raymorph.generators.generator import Generator
from raymorph.morphing.blending import lerp


def lost_detail(
    generator: Generator, images_a: Tensor, images_b: Tensor, latents_a: Tensor, latents_b: Tensor, alpha: Tensor
) -> Tensor:
    """The blend of what the generator loses of each image. Add it to the decoded morph.

    The latents are those of the images. Warp the images to their common shape first, or their detail will not line up.
    """
    shares = alpha[..., None, None]
    reconstructions = lerp(generator.decode(latents_a), generator.decode(latents_b), shares)
    return lerp(images_a, images_b, shares) - reconstructions
