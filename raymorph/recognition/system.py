"""The interface of every FR system: image to embedding, and how two embeddings compare."""

import copy
from dataclasses import asdict, dataclass
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raymorph.compute.example_faces import example_faces
from raymorph.compute.frozen import Frozen
from raymorph.views import View, cut

Comparator = Literal["cosine", "euclidean"]
Channels = Literal["rgb", "bgr", "grey"]

UNRELATED_DISTANCE = 2**0.5
"""The usual Euclidean distance between two unrelated unit vectors."""


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a network expects to be given, and how its outputs compare."""

    size: int
    """The side of the square view in the input's pixels."""
    oblong: tuple[int, int] | None = None
    """The height and width of an input that is not square. It is the middle of the view."""
    view: View
    """The part of the master crop that the network sees."""
    mean: tuple[float, ...]
    """What is subtracted from pixels in 0–255: a number for each channel, in the network's order."""
    std: tuple[float, ...]
    """What each channel is then divided by."""
    channels: Channels = "rgb"
    comparator: Comparator = "cosine"
    impostor_distance: float = UNRELATED_DISTANCE
    """The usual Euclidean distance between two people's embeddings; √2 for unrelated unit vectors."""

    def key_fields(self) -> dict[str, object]:
        """The fields that go into a system's key. Stored runs are named after it, so an unset field is left out."""
        return {name: value for name, value in asdict(self).items() if value is not None}


def _convert_channels(images: Tensor, channels: Channels) -> Tensor:
    """RGB images in a network's channels. Grey is the luma of ITU-R BT.601, as in OpenCV and Pillow."""
    if channels == "grey":
        red, green, blue = images.split(1, dim=1)
        return 0.299 * red + 0.587 * green + 0.114 * blue
    return images.flip(1) if channels == "bgr" else images


def _crop_to_oblong(squares: Tensor, oblong: tuple[int, int] | None) -> Tensor:
    """The middle of square images, for a network whose input is not square."""
    if oblong is None:
        return squares
    height, width = oblong
    top = (squares.shape[-2] - height) // 2
    left = (squares.shape[-1] - width) // 2
    return squares[..., top : top + height, left : left + width].contiguous()


def _channel_tensor(values: tuple[float, ...]) -> Tensor:
    """A number for each channel, in a shape that broadcasts over images."""
    return torch.tensor(values).view(-1, 1, 1)


def example_inputs(description: Description, count: int) -> Tensor:
    """Example faces as the described network takes them."""
    squares = 255 * example_faces(count, description.view, description.size)
    pixels = _convert_channels(_crop_to_oblong(squares, description.oblong), description.channels)
    return (pixels - _channel_tensor(description.mean)) / _channel_tensor(description.std)


class System(nn.Module):
    """A frozen FR system. Embeddings have unit length if the comparator is the cosine."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, description: Description) -> None:
        super().__init__()
        self.network = Frozen(network, examples=partial(example_inputs, description, count=2))
        self.description = description
        self.register_buffer("mean", _channel_tensor(description.mean) / 255)
        self.register_buffer("std", _channel_tensor(description.std) / 255)

    def forward(self, images: Tensor, view: View) -> Tensor:
        """Embeddings (N, D) of images that show `view`."""
        images = _convert_channels(images, self.description.channels)
        normalised = (images - self.mean) / self.std
        squares = cut(normalised, view, self.description.view, self.description.size)
        embeddings = self.network(_crop_to_oblong(squares, self.description.oblong))
        return F.normalize(embeddings) if self.comparator == "cosine" else embeddings

    @property
    def comparator(self) -> Comparator:
        return self.description.comparator

    @property
    def spread(self) -> float:
        """How far apart people lie, 1 for unrelated unit vectors. Dividing by it puts systems on one scale."""
        return self.description.impostor_distance / UNRELATED_DISTANCE

    def fast(self, dtype: torch.dtype, *, gradients: bool = True) -> "System":
        """A copy with the fastest form of the network that gives the same results: see `Frozen.fast`."""
        return self.with_network(self.network.fast(dtype, gradients=gradients))

    def with_network(self, network: Frozen) -> "System":
        """A copy of the system that has another network."""
        return copy.deepcopy(self, memo={id(self.network): network})


def similarity(a: Tensor, b: Tensor, comparator: Comparator) -> Tensor:
    """The score of embeddings a and b, higher if they are more alike: the cosine, or minus the Euclidean distance."""
    if comparator == "cosine":
        return (a * b).sum(-1)
    return -(a - b).norm(dim=-1)


def similarities(a: Tensor, b: Tensor, comparator: Comparator) -> Tensor:
    """The `similarity` of each of a (N, I, D) to each of b (N, J, D), as (N, I, J)."""
    if comparator == "cosine":
        return a @ b.mT
    return -torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


def dissimilarity(a: Tensor, b: Tensor, comparator: Comparator) -> Tensor:
    """The distance between embeddings a and b (WALI's d): their angle, or their Euclidean distance."""
    distance = (a - b).norm(dim=-1)
    if comparator == "cosine":
        return 2 * torch.atan2(distance, (a + b).norm(dim=-1))  # Unlike acos, this has a finite slope at 0.
    return distance


def worst_case(a: Tensor, b: Tensor, comparator: Comparator, alpha: float | Tensor = 0.5) -> Tensor:
    """The embedding closest to both a and b (WALI eqs. 1 and 2). `alpha` is the weight of a."""
    between = alpha * a + (1 - alpha) * b
    return F.normalize(between, dim=-1) if comparator == "cosine" else between
