"""What the morphing methods need of a generator. A user's factory returns one of these."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from raymorph.compute.example_faces import example_faces
from raymorph.compute.frozen import Frozen
from raymorph.views import MASTER, View

EXAMPLE_NOISE = 0.3
"""The spread of the noise on an example latent, as a share of the generator's stride."""


@dataclass(frozen=True)
class Generator:
    """An encoder and a decoder of faces, and what a method must know about them. Its networks are frozen.

    Images are (N, 3, size, size), RGB, in [0, 1]. No sample's result may depend on the rest of its batch.
    The fields, in this order, are hashed into the names of stored runs.
    """

    encode: nn.Module
    """Maps images to latents (N, ...). With no real encoder, return the mean latent and set `needs_inversion`."""
    decode: nn.Module
    """Maps latents to images, differentiably."""
    view: View = MASTER
    """The part of the master crop that the images show."""
    size: int = 256
    prior: nn.Module | None = None
    """Maps latents to a penalty (N,) that every loss includes, for a decoder that draws no face far from its mean."""
    quantise: nn.Module | None = None
    """Maps latents to the nearest ones that `decode` was trained on, with a straight-through gradient."""
    stride: float = 1.0
    """Scales the optimisers' steps, which suit latents whose coordinates have a spread of about 1."""
    needs_inversion: bool = False
    """Whether `encode` gives only a starting point, so that methods that would trust an encoder run phase 1 too."""
    colours: Sequence[Sequence[float]] | None = None
    """The channels' means, then their spreads, in an average training image. The colour correction aims at them."""

    def __post_init__(self) -> None:
        for name, network in self.networks().items():
            frozen = copy.copy(network) if isinstance(network, Frozen) else Frozen(network)
            object.__setattr__(self, name, frozen)
        assert isinstance(self.decode, Frozen)
        if self.decode.examples is None:
            self.decode.examples = partial(example_latents, self.encode, self.view, self.size, self.stride)

    def networks(self) -> dict[str, nn.Module]:
        """The fields that hold a network, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, nn.Module)}

    def to(self, target: torch.device | torch.dtype) -> "Generator":
        """Moves or converts every network in place, as `nn.Module.to` does."""
        for network in self.networks().values():
            network.to(target)
        return self


def example_latents(encode: nn.Module, view: View, size: int, stride: float) -> Tensor:
    """A batch of one latent near an example face's. The noise matters if the encoder gives only the mean latent."""
    face = example_faces(1, view, size)
    weights = [tensor for tensor in (*encode.parameters(), *encode.buffers()) if tensor.is_floating_point()]
    if weights:
        face = face.to(weights[0].device, torch.promote_types(weights[0].dtype, torch.float32))
    latents = encode(face)
    noise = torch.randn(latents.shape, generator=torch.Generator().manual_seed(0))
    return latents + EXAMPLE_NOISE * stride * noise.to(latents)
