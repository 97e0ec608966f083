"""The image input of an ONNX model: how its axes are laid out, and whether the YAML file describes it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from torch import Tensor

ROUNDING_TOLERANCE = 0.05
"""How far an integer input may move a pixel, as a share of the range of the pixels."""


@dataclass(frozen=True)
class InputLayout:
    """The axes of the image input, as the model declares them. A length that it leaves free is None."""

    has_batch_axis: bool
    has_channel_axis: bool
    channels_last: bool
    batch_size: int | None
    channel_count: int | None
    height: int | None
    width: int | None

    @classmethod
    def from_shape(cls, shape: Sequence[int | str | None]) -> "InputLayout":
        """The layout of a declared shape. A model that declares none is taken to be (N, C, H, W)."""
        lengths = [length if isinstance(length, int) and length > 0 else None for length in shape]
        if not lengths:
            lengths = [None, None, None, None]
        if not 2 <= len(lengths) <= 4:
            raise ValueError(f"its input has the shape {list(shape)}; export it with an image as its input")

        has_batch_axis = len(lengths) == 4
        batch_size = lengths.pop(0) if has_batch_axis else None
        has_channel_axis = len(lengths) == 3
        channels_last = has_channel_axis and lengths[-1] in (1, 3)
        if channels_last:
            height, width, channel_count = lengths
        elif has_channel_axis:
            channel_count, height, width = lengths
        else:
            height, width = lengths
            channel_count = 1
        return cls(has_batch_axis, has_channel_axis, channels_last, batch_size, channel_count, height, width)

    def arrange(self, images: Tensor) -> Tensor:
        """Images (N, C, H, W) with the channels where the model has them. The batch axis stays."""
        if not self.has_channel_axis:
            return images[:, 0]
        return images.permute(0, 2, 3, 1) if self.channels_last else images

    def check(self, examples: Tensor) -> None:
        """Raises an error that says what to correct, unless the model takes images of the examples' shape."""
        _, channel_count, height, width = examples.shape
        if self.channel_count not in (None, 1, 3):
            raise ValueError(f"it takes {self.channel_count} channels; export it for grey or colour images")
        if self.channel_count == 1 and channel_count != 1:
            raise ValueError('it takes grey images, but its YAML describes colour; set "channels: grey"')
        if self.channel_count == 3 and channel_count != 3:
            raise ValueError('it takes colour images, but its YAML describes grey; set "channels: rgb" or bgr')
        model_height = self.height or height
        model_width = self.width or width
        if (model_height, model_width) != (height, width):
            size = model_height if model_height == model_width else [model_height, model_width]
            raise ValueError(
                f"it takes images {model_height} high and {model_width} wide, "
                f'but its YAML describes {height} high and {width} wide; set "size: {size}"'
            )


def as_input_type(pixels: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The nearest values that the model's number type holds."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        pixels = pixels.round().clip(limits.min, limits.max)
    return np.ascontiguousarray(pixels, dtype)


def check_input_type(examples: Tensor, dtype: np.dtype) -> None:
    """Raises an error if the model's number type cannot hold the examples, as bytes cannot hold −1 to 1."""
    pixels = examples.numpy()
    largest_change = np.abs(as_input_type(pixels, dtype) - pixels).max()
    if largest_change > ROUNDING_TOLERANCE * np.ptp(pixels):
        mean = 128 if dtype == np.int8 else 0
        raise ValueError(
            f"it takes {dtype} pixels, but its YAML scales them to values that {dtype} cannot hold; "
            f'set "mean: {mean}" and "std: 1"'
        )


def remove_spare_inputs(graph: onnx.GraphProto) -> None:
    """Removes the inputs that are weights, have a default or go unused. The image is then the first input."""
    weight_names = {tensor.name for tensor in graph.initializer}
    computed_names = {name for node in graph.node for name in node.output}
    used_names = {name for node in graph.node for name in node.input}
    internal_names = weight_names | computed_names
    inputs = [value for value in graph.input if value.name not in internal_names]
    if len(inputs) > 1:
        inputs = [value for value in inputs if value.name in used_names]
    optional = [value for value in inputs if value.type.HasField("optional_type")]
    required = [value for value in inputs if value not in optional]
    if len(required) != 1:
        raise ValueError(f"it takes {len(required)} inputs; export it with the image as its only input")
    del graph.input[:]
    graph.input.extend(required + optional)
