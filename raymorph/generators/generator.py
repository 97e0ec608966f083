"""What the morphing methods need of a generator. A user's factory returns one of these."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from raymorph.compute.example_faces import example_faces
from raymorph.compute.layers import Frozen
from raymorph.views import MASTER, View


@dataclass(frozen=True)
class Generator:
    """Images are (N, 3, size, size), RGB, in [0, 1]. No sample's result may depend on the rest of its batch."""

    encode: nn.Module
    """Images to latents (N, ...). With no real encoder, return the mean latent and set `needs_inversion`."""
    decode: nn.Module
    """Latents to images, differentiably."""
    view: View = MASTER
    """What the images show."""
    size: int = 256
    prior: nn.Module | None = None
    """Latents to a penalty (N,) that is added to every loss, for a decoder that draws no face far from its mean."""
    quantise: nn.Module | None = None
    """Latents to the nearest ones that `decode` was trained on, with a straight-through gradient."""
    stride: float = 1.0
    """Scales the optimisers' steps, which suit latents whose coordinates have a spread of about 1."""
    needs_inversion: bool = False
    """`encode` gives only a start, so methods that take a real encoder's word must run phase 1 too."""
    colours: Sequence[Sequence[float]] | None = None
    """For the colour correction: the channels' means, then their spreads, in an average training image."""

    def __post_init__(self) -> None:
        for name, network in self.networks().items():
            frozen = copy.copy(network) if isinstance(network, Frozen) else Frozen(network)
            object.__setattr__(self, name, frozen)
        assert isinstance(self.decode, Frozen)
        if self.decode.examples is None:
            self.decode.examples = partial(example_latents, self.encode, self.view, self.size, self.stride)

    def networks(self) -> dict[str, nn.Module]:
        return {name: value for name, value in vars(self).items() if isinstance(value, nn.Module)}

    def to(self, target: torch.device | torch.dtype) -> "Generator":
        """In place, like a module's."""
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
    return latents + 0.3 * stride * noise.to(latents)
