"""Seeded simulations of what a photo goes through on its way into a document. None was fitted to a real device.

They work at a passport photo's scale whatever the image's own size, so every image gets the same treatment.
"""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter

from raymorph.storage.hashing import digest
from raymorph.views import View

MASTER_SIDE = 416  # At 300 dpi that puts the eyes 9 mm apart.
BYTES_A_PIXEL = 15_000 / (413 * 531)  # 15 kB for 35 × 45 mm at 300 dpi


def _print_scan(image: Image.Image, random: np.random.Generator) -> Image.Image:
    draw = random.uniform
    ink = np.asarray(image.filter(ImageFilter.GaussianBlur(draw(0.5, 0.9))), np.float32) / 255
    grey = (ink[..., :1] + ink[..., 1:2] + ink[..., 2:]) / 3
    ink = (grey + draw(0.85, 1) * (ink - grey)) ** (draw(0.88, 1.12) * draw(0.97, 1.03, 3)).astype(np.float32)
    black, white = draw(0.02, 0.08), draw(0.92, 0.98)
    grain = draw(0.1, 0.2) * grey * (1 - grey) * random.standard_normal(grey.shape, np.float32)  # most in mid-tones
    paper = np.pad(_in_8_bits(black + (white - black) * ink + grain), ((8, 8), (8, 8), (0, 0)), "edge")
    scan = Image.fromarray(paper).rotate(draw(-0.5, 0.5), Image.Resampling.BILINEAR, translate=tuple(draw(-1, 1, 2)))
    scan = scan.filter(ImageFilter.GaussianBlur(draw(0.4, 0.8))).crop((8, 8, 8 + image.width, 8 + image.height))
    noise = draw(0.004, 0.01) * random.standard_normal(ink.shape, np.float32)
    return Image.fromarray(_in_8_bits(np.asarray(scan, np.float32) / 255 + noise))


def _in_8_bits(values: np.ndarray) -> np.ndarray:
    return (values * 255).round().clip(0, 255).astype(np.uint8)


def _saved(image: Image.Image, codec: str, **options: object) -> io.BytesIO:
    image.save(file := io.BytesIO(), codec, **options)
    return file


def _jpeg(image: Image.Image, _: np.random.Generator) -> Image.Image:
    """At the best quality that fits."""
    fits, too_large = 1, 96
    while too_large - fits > 1:
        quality = (fits + too_large) // 2
        size = _saved(image, "JPEG", quality=quality).tell()
        fits, too_large = (quality, too_large) if size <= BYTES_A_PIXEL * image.width**2 else (fits, quality)
    return Image.open(_saved(image, "JPEG", quality=fits))


def _jpeg2000(image: Image.Image, _: np.random.Generator) -> Image.Image:
    return Image.open(_saved(image, "JPEG2000", quality_layers=[3 / BYTES_A_PIXEL], irreversible=True, mct=1))


SIMULATIONS: dict[str, Callable[[Image.Image, np.random.Generator], Image.Image]] = {
    "print-scan": _print_scan,
    "jpeg": _jpeg,
    "jpeg2000": _jpeg2000,
}


def passport_size(view: View) -> int:
    """The side, in pixels, of an image of this view at a passport photo's scale."""
    return round(MASTER_SIDE * view.width)


def enlarged(image: Image.Image, view: View) -> Image.Image:
    """The image at a passport photo's scale."""
    return image.resize((passport_size(view),) * 2, Image.Resampling.BICUBIC)


def apply_medium(medium: str, image: Image.Image, view: View, seed: int, name: str) -> Image.Image:
    """The image, which shows `view`, after the medium. Its `name` and the seed settle all that is random."""
    if medium == "digital":
        return image
    random = np.random.default_rng(int(digest(seed, name), 16))
    return Image.fromarray(np.asarray(SIMULATIONS[medium](enlarged(image, view), random)))


def medium_title(medium: str) -> str:
    return medium if medium == "digital" else f"simulated {medium}"
