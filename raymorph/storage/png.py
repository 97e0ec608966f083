"""Converting between image tensors and the PNG bytes that tables hold.

An image tensor is RGB, of shape (3, height, width), and either float in [0, 1] or uint8.
"""

import io
from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

MORPH_NOTICE = "Synthetic face morph of two people. Not a photograph of a real person."
COMPRESS_LEVEL = 3
PREVIEW_QUALITY = 92


def to_uint8(images: Tensor) -> Tensor:
    """The images rounded to uint8, unless they are that already."""
    if images.dtype == torch.uint8:
        return images
    return (images * 255).round().clamp(0, 255).to(torch.uint8)


def to_pil(image: Tensor) -> Image.Image:
    """An image tensor as a PIL image."""
    return Image.fromarray(to_uint8(image).permute(1, 2, 0).cpu().numpy())


def encode(image: Image.Image, **text: str) -> bytes:
    """The image as a PNG file, with each keyword as a text chunk."""
    chunks = PngInfo()
    for key, value in text.items():
        chunks.add_text(key, value)
    buffer = io.BytesIO()
    image.save(buffer, "PNG", pnginfo=chunks, compress_level=COMPRESS_LEVEL)
    return buffer.getvalue()


def encode_morph(image: Tensor, **text: str) -> bytes:
    """A morph as a PNG file, which says that it is a morph wherever it is copied."""
    return encode(to_pil(image), Description=MORPH_NOTICE, Software="raymorph", **text)


def preview_jpeg(image: Tensor, comment: str = "") -> bytes:
    """The image as a small JPEG file, which is for looking at and not for measuring."""
    buffer = io.BytesIO()
    to_pil(image).save(buffer, "JPEG", quality=PREVIEW_QUALITY, subsampling=0, comment=comment)
    return buffer.getvalue()


def open_png(data: bytes) -> Image.Image:
    """A PNG file as a PIL image."""
    return Image.open(io.BytesIO(data))


def decode(files: Iterable[bytes]) -> Tensor:
    """PNG files of one size as a batch of float images."""
    return from_pixels([np.asarray(open_png(data)) for data in files])


def from_pixels(pixels: list[np.ndarray]) -> Tensor:
    """uint8 arrays of shape (height, width, 3) as a batch of float images."""
    return torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2).contiguous() / 255
