"""Seeded simulations of what a photo goes through on its way into a document. None was fitted to a real device.

They work at a passport photo's scale whatever the image's own size, so every image gets the same treatment.
"""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter

from raymorph.faces.windows import pad_with_edge
from raymorph.storage.hashing import digest
from raymorph.views import View

DIGITAL = "digital"  # the medium that changes nothing
PASSPORT_MASTER_SIDE = 416  # At 300 dpi, a master crop of this size has the eyes 9 mm apart.
BYTES_PER_PIXEL = 15_000 / (413 * 531)  # 15 kB for 35 × 45 mm at 300 dpi
BEST_JPEG_QUALITY = 95
SCAN_MARGIN = 8  # pixels of paper around a print, which come into view when it lies askew


def _print_and_scan(image: Image.Image, random: np.random.Generator) -> Image.Image:
    return _scan(_print(image, random), random)


def _print(image: Image.Image, random: np.random.Generator) -> np.ndarray:
    """The RGB bytes of a print: blurred, paler, tinted, lower in contrast and grainy."""
    blurred = image.filter(ImageFilter.GaussianBlur(random.uniform(0.5, 0.9)))
    colours = np.asarray(blurred, np.float32) / 255
    red, green, blue = np.split(colours, 3, axis=-1)
    grey = (red + green + blue) / 3

    saturation = random.uniform(0.85, 1)
    gamma = random.uniform(0.88, 1.12)
    tint = random.uniform(0.97, 1.03, size=3)
    ink = (grey + saturation * (colours - grey)) ** (gamma * tint).astype(np.float32)

    black = random.uniform(0.02, 0.08)
    white = random.uniform(0.92, 0.98)
    grain_strength = random.uniform(0.1, 0.2) * grey * (1 - grey)  # It is greatest in the mid-tones.
    grain = grain_strength * random.standard_normal(grey.shape, np.float32)
    return _to_bytes(black + (white - black) * ink + grain)


def _scan(printed: np.ndarray, random: np.random.Generator) -> Image.Image:
    """The scan of a print: slightly turned and shifted, blurred again and noisy."""
    paper = Image.fromarray(pad_with_edge(printed, SCAN_MARGIN))
    degrees = random.uniform(-0.5, 0.5)
    shift = tuple(random.uniform(-1, 1, size=2))
    askew = paper.rotate(degrees, Image.Resampling.BILINEAR, translate=shift)
    blurred = askew.filter(ImageFilter.GaussianBlur(random.uniform(0.4, 0.8)))
    scanned = blurred.crop((SCAN_MARGIN, SCAN_MARGIN, paper.width - SCAN_MARGIN, paper.height - SCAN_MARGIN))

    noise_strength = random.uniform(0.004, 0.01)
    noise = noise_strength * random.standard_normal(printed.shape, np.float32)
    return Image.fromarray(_to_bytes(np.asarray(scanned, np.float32) / 255 + noise))


def _to_bytes(values: np.ndarray) -> np.ndarray:
    return (values * 255).round().clip(0, 255).astype(np.uint8)


def _encode(image: Image.Image, codec: str, **options: object) -> io.BytesIO:
    file = io.BytesIO()
    image.save(file, codec, **options)
    return file


def _compress_as_jpeg(image: Image.Image, _random: np.random.Generator) -> Image.Image:
    """Compresses an image at the best quality that fits a passport's bytes, which is found by bisection."""
    max_bytes = BYTES_PER_PIXEL * image.width**2
    fitting_quality = 1
    excessive_quality = BEST_JPEG_QUALITY + 1
    while excessive_quality - fitting_quality > 1:
        quality = (fitting_quality + excessive_quality) // 2
        if _encode(image, "JPEG", quality=quality).tell() <= max_bytes:
            fitting_quality = quality
        else:
            excessive_quality = quality
    return Image.open(_encode(image, "JPEG", quality=fitting_quality))


def _compress_as_jpeg2000(image: Image.Image, _random: np.random.Generator) -> Image.Image:
    compression_ratio = 3 / BYTES_PER_PIXEL  # An RGB pixel has three bytes.
    return Image.open(_encode(image, "JPEG2000", quality_layers=[compression_ratio], irreversible=True, mct=1))


SIMULATIONS: dict[str, Callable[[Image.Image, np.random.Generator], Image.Image]] = {
    "print-scan": _print_and_scan,
    "jpeg": _compress_as_jpeg,
    "jpeg2000": _compress_as_jpeg2000,
}


def passport_size(view: View) -> int:
    """The side, in pixels, of an image of this view at a passport photo's scale."""
    return round(PASSPORT_MASTER_SIDE * view.width)


def at_passport_size(image: Image.Image, view: View) -> Image.Image:
    """The image, which shows `view`, at a passport photo's scale."""
    side = passport_size(view)
    return image.resize((side, side), Image.Resampling.BICUBIC)


def apply_medium(medium: str, image: Image.Image, view: View, seed: int, name: str) -> Image.Image:
    """Sends an image, which shows `view`, through a medium. Its `name` and the seed settle all that is random."""
    if medium == DIGITAL:
        return image
    random = np.random.default_rng(int(digest(seed, name), 16))
    simulated = SIMULATIONS[medium](at_passport_size(image, view), random)
    return Image.fromarray(np.asarray(simulated))  # The copy has only the pixels, and no trace of a file.


def medium_title(medium: str) -> str:
    """What reports call a medium, so that nobody takes a simulation for the real thing."""
    return medium if medium == DIGITAL else f"simulated {medium}"
