"""Between image tensors and the PNG bytes that tables hold."""

import io
from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

MORPH_NOTICE = "Synthetic face morph of two people. Not a photograph of a real person."


def to_bytes(images: Tensor) -> Tensor:
    """Images rounded to 8 bits, unless they are already."""
    return images if images.dtype == torch.uint8 else (images * 255).round().clamp(0, 255).to(torch.uint8)


def encode(image: Image.Image, **text: str) -> bytes:
    info, buffer = PngInfo(), io.BytesIO()
    for key, value in text.items():
        info.add_text(key, value)
    image.save(buffer, "PNG", pnginfo=info, compress_level=3)
    return buffer.getvalue()


def picture(image: Tensor) -> Image.Image:
    return Image.fromarray(to_bytes(image).permute(1, 2, 0).cpu().numpy())


def encode_morph(image: Tensor, **text: str) -> bytes:
    """A morph's PNG, which says what it is wherever it is copied."""
    return encode(picture(image), Description=MORPH_NOTICE, Software="raymorph", **text)


def preview(image: Tensor, comment: str = "") -> bytes:
    """A small JPEG file, only to be looked at."""
    picture(image).save(buffer := io.BytesIO(), "JPEG", quality=92, subsampling=0, comment=comment)
    return buffer.getvalue()


def open_png(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data))


def decode(files: Iterable[bytes]) -> Tensor:
    return from_pixels([np.asarray(open_png(data)) for data in files])


def from_pixels(pixels: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2).contiguous() / 255
