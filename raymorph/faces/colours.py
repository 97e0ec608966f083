"""Bringing a decoded picture of any depth and colour space to 8-bit sRGB."""

import io
import itertools
from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageCms, ImageFilter

PROFILE_MODES = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}  # Pillow's mode for each colour space of ICC profiles
# Linear light to sRGB's, for the wide gamuts that a HEIC file may name by number (ITU-T H.273, table 2).
GAMUTS = {
    9: ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187)),  # BT.2020
    12: ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0983)),  # Display P3
}
OVERSHOOT = 1.2  # Filters leave floating-point pixels a little above white.


def to_srgb(picture: Image.Image) -> Image.Image:
    """The picture as 8-bit sRGB, with white behind whatever is transparent."""
    profile = picture.info.get("icc_profile")
    primaries = picture.info.get("nclx_profile", {}).get("color_primaries")
    if picture.mode.startswith(("I", "F")):
        picture = _eight_bit_grey(picture)
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    if isinstance(profile, bytes):
        transform = _profile_transform(profile, is_cmyk=picture.mode == "CMYK")
        if transform and (transform.input_mode != "L" or _is_grey(picture)):
            picture = transform.apply(_in_mode(picture, transform.input_mode))
    elif primaries in GAMUTS:
        picture = _in_mode(picture, "RGB").filter(_gamut_table(primaries))
    return _in_mode(picture, "RGB")


def _in_mode(picture: Image.Image, mode: str) -> Image.Image:
    """The picture in a mode, with no copy made if it has that mode already."""
    return picture if picture.mode == mode else picture.convert(mode)


def _is_grey(picture: Image.Image) -> bool:
    if picture.mode == "L":
        return True
    sample = np.asarray(picture.resize((64, 64), Image.Resampling.NEAREST).convert("RGB"))
    return bool((sample == sample[..., :1]).all())


def _eight_bit_grey(picture: Image.Image) -> Image.Image:
    """A grey picture of 16 or 32 bits a pixel, scaled from the range that it uses."""
    values = np.array(picture, np.float32)
    values[~np.isfinite(values)] = 0
    white = _white_level(values, is_float=picture.mode == "F")
    if values.min() < -white / 4:  # The range is signed, as −1 to 1 is.
        values += white
        values /= 2
    values /= white / 255
    return Image.fromarray(values.round(out=values).clip(0, 255, out=values).astype(np.uint8))


def _white_level(values: np.ndarray, is_float: bool) -> int:
    """The value that means white. Cameras put 10, 12 or 14 bits in 16 without saying so, so the pixels must tell."""
    peak = max(float(values.max()), -float(values.min()) - 1)
    if is_float:
        peak /= OVERSHOOT
        if peak <= 1:
            return 1
    elif peak < 2**16 and not (values[::4, ::4] % 257).any():  # These are 8 bits spread over 16, however dark.
        return 2**16 - 1
    bits = next((bits for bits in range(8, 32, 2) if peak < 2**bits), 32)
    return 2**bits - 1


@lru_cache(maxsize=8)
def _profile_transform(profile: bytes, is_cmyk: bool) -> ImageCms.ImageCmsTransform | None:
    """The transform from an ICC profile to sRGB. There is none if the profile is sRGB, unreadable or does not fit."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = PROFILE_MODES[source.profile.xcolor_space.strip()]
        name = source.profile.profile_description or ""
        transform = ImageCms.buildTransform(
            source,
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            ImageCms.Flags.BLACKPOINTCOMPENSATION,
        )
    except (OSError, KeyError, ValueError, ImageCms.PyCMSError):
        return None
    if (mode == "CMYK") != is_cmyk:
        return None
    if is_cmyk:
        return transform
    # The many sRGB profiles in use differ slightly. A name alone is no proof, as "sRGB linear" shows.
    tolerance = 4 if "srgb" in name.lower() else 0.25
    return transform if _mean_change(transform) > tolerance else None


def _mean_change(transform: ImageCms.ImageCmsTransform) -> float:
    """By how much, in 255, a transform changes a chart of all colours."""
    colours = np.array([list(itertools.product(range(0, 256, 17), repeat=3))], np.uint8)
    chart = Image.fromarray(colours).convert(transform.input_mode)
    return float(np.abs(np.asarray(transform.apply(chart), int) - np.asarray(chart.convert("RGB"))).mean())


@cache
def _gamut_table(primaries: int) -> ImageFilter.Color3DLUT:
    """The look-up table to sRGB from a gamut that has sRGB's tone curve."""
    levels = np.linspace(0, 1, 33)
    linear_levels = np.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)
    colours = np.array(list(itertools.product(linear_levels, repeat=3)))[:, ::-1]  # Red changes fastest.
    linear = (colours @ np.transpose(GAMUTS[primaries])).clip(0, 1)
    table = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    return ImageFilter.Color3DLUT(len(levels), table.ravel().tolist())
