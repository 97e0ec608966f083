"""The YAML file in which a user describes an ONNX model."""

from dataclasses import dataclass
from typing import Literal

from raymorph.errors import UserError
from raymorph.recognition.system import Channels, Comparator, Description
from raymorph.settings import Positive, strict
from raymorph.storage.paths import StoragePath
from raymorph.views import ARCFACE, DLIB_CHIP, View

SHORTEST_SIDE = 8
LONGEST_SIDE = 1024
NAMED_CROPS = {"arcface": ARCFACE, "dlib": DLIB_CHIP}


@strict
@dataclass(frozen=True, kw_only=True)
class _DescriptionFile:
    """The keys of the YAML file. What would give wrong scores if it were guessed has no default."""

    size: int | tuple[int, int]
    channels: Literal["rgb", "bgr", "grey", "gray"]
    mean: float | tuple[float, float, float]
    std: Positive | tuple[Positive, Positive, Positive]
    crop: Literal["arcface", "dlib"] | tuple[float, float, Positive] = "arcface"
    comparator: Comparator = "cosine"
    impostor_distance: Positive | None = None
    output: str | int | None = None
    """The name of the output that holds the embedding. PyTorch's exporter gives outputs numbers for names."""


def read_description(path: StoragePath) -> tuple[Description, str | None]:
    """The description in a YAML file, and the name of the embedding's output if the file gives it."""
    from raymorph.validation import build_settings, read_yaml

    file = build_settings(_DescriptionFile, read_yaml(path), str(path))
    if file.comparator == "euclidean" and file.impostor_distance is None:
        raise UserError(f"{path}: add impostor_distance, the usual distance between two people's embeddings")
    height, width = file.size if isinstance(file.size, tuple) else (file.size, file.size)
    if min(height, width) < SHORTEST_SIDE or max(height, width) > LONGEST_SIDE:
        raise UserError(f"{path}: size: give a side or [height, width], from {SHORTEST_SIDE} to {LONGEST_SIDE} pixels")
    channels: Channels = "grey" if file.channels == "gray" else file.channels
    if channels == "grey" and (isinstance(file.mean, tuple) or isinstance(file.std, tuple)):
        raise UserError(f"{path}: a grey input has one channel; give one number each for mean and std")

    description = Description(
        size=max(height, width),
        oblong=None if height == width else (height, width),
        view=View(*file.crop) if isinstance(file.crop, tuple) else NAMED_CROPS[file.crop],
        mean=_per_channel(file.mean, channels),
        std=_per_channel(file.std, channels),
        channels=channels,
        comparator=file.comparator,
        impostor_distance=file.impostor_distance or Description.impostor_distance,
    )
    output = None if file.output is None else str(file.output)
    return description, output


def _per_channel(value: float | tuple[float, ...], channels: Channels) -> tuple[float, ...]:
    """A number for each channel, where the file may give one number for all."""
    if isinstance(value, tuple):
        return value
    return (value,) if channels == "grey" else (value, value, value)
