"""Bringing a decoded picture of any depth and colour space to 8-bit sRGB."""

import io
import itertools
from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageCms, ImageFilter

PROFILE_MODES = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}  # Pillow's mode for each colour space of ICC profiles
# A profile counts as sRGB if it changes colours by no more than this, in 255. The many sRGB profiles in use differ
# slightly, so one of that name is allowed more. The name alone is no proof, as "sRGB linear" shows.
NEGLIGIBLE_CHANGE = 0.25
NEGLIGIBLE_CHANGE_IF_NAMED_SRGB = 4

# The matrices to linear sRGB from the wide gamuts that a HEIC file may name by number (ITU-T H.273, table 2).
GAMUTS = {
    9: ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187)),  # BT.2020
    12: ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0983)),  # Display P3
}
GAMUT_TABLE_SIDE = 33
OVERSHOOT = 1.2  # Filters leave floating-point pixels a little above white.


def to_srgb(picture: Image.Image) -> Image.Image:
    """The picture as 8-bit sRGB, with white behind whatever is transparent."""
    profile = picture.info.get("icc_profile")
    primaries = picture.info.get("nclx_profile", {}).get("color_primaries")
    is_deep_grey = picture.mode.startswith(("I", "F"))
    if is_deep_grey:
        picture = _eight_bit_grey(picture)
    if picture.has_transparency_data:
        background = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(background, picture.convert("RGBA"))
    if isinstance(profile, bytes):
        picture = _apply_profile(picture, profile)
    elif primaries in GAMUTS:
        picture = _in_mode(picture, "RGB").filter(_gamut_table(primaries))
    return _in_mode(picture, "RGB")


def _in_mode(picture: Image.Image, mode: str) -> Image.Image:
    """The picture in a mode, with no copy made if it has that mode already."""
    return picture if picture.mode == mode else picture.convert(mode)


def _eight_bit_grey(picture: Image.Image) -> Image.Image:
    """A grey picture of 16 or 32 bits a pixel, scaled to 8 from the range that it uses."""
    values = np.array(picture, np.float32)  # It may be huge, so all that follows works in place.
    values[~np.isfinite(values)] = 0
    white = _white_level(values, is_float=picture.mode == "F")
    is_signed = values.min() < -white / 4  # as a range from −1 to 1 is
    if is_signed:
        values += white
        values /= 2
    values /= white / 255
    values.round(out=values)
    values.clip(0, 255, out=values)
    return Image.fromarray(values.astype(np.uint8))


def _white_level(values: np.ndarray, is_float: bool) -> int:
    """The value that means white. Cameras put 10, 12 or 14 bits in 16 without saying so, so the pixels must tell."""
    peak = max(float(values.max()), -float(values.min()) - 1)
    if is_float:
        peak /= OVERSHOOT
        if peak <= 1:
            return 1
    elif peak < 2**16 and _is_spread_from_8_bits(values):
        return 2**16 - 1
    for bits in range(8, 32, 2):
        if peak < 2**bits:
            return 2**bits - 1
    return 2**32 - 1


def _is_spread_from_8_bits(values: np.ndarray) -> bool:
    """Whether these are 8 bits spread over 16, however dark. Each is then a multiple of 65535 / 255."""
    sample = values[::4, ::4]
    return not (sample % 257).any()


def _apply_profile(picture: Image.Image, profile: bytes) -> Image.Image:
    """Converts a picture from its ICC profile to sRGB, unless the profile does not fit it."""
    transform = _profile_transform(profile, is_cmyk=picture.mode == "CMYK")
    if transform is None:
        return picture
    if transform.input_mode == "L" and not _is_grey(picture):
        return picture
    return transform.apply(_in_mode(picture, transform.input_mode))


def _is_grey(picture: Image.Image) -> bool:
    if picture.mode == "L":
        return True
    sample = np.asarray(picture.resize((64, 64), Image.Resampling.NEAREST).convert("RGB"))
    red = sample[..., :1]
    return bool((sample == red).all())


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
    except OSError, KeyError, ValueError, ImageCms.PyCMSError:
        return None
    profile_is_cmyk = mode == "CMYK"
    if profile_is_cmyk != is_cmyk:
        return None
    if is_cmyk:
        return transform
    negligible_change = NEGLIGIBLE_CHANGE_IF_NAMED_SRGB if "srgb" in name.lower() else NEGLIGIBLE_CHANGE
    return transform if _mean_change(transform) > negligible_change else None


def _mean_change(transform: ImageCms.ImageCmsTransform) -> float:
    """By how much, in 255, a transform changes a chart of all colours."""
    colours = list(itertools.product(range(0, 256, 17), repeat=3))
    chart = Image.fromarray(np.array([colours], np.uint8)).convert(transform.input_mode)
    before = np.asarray(chart.convert("RGB"))
    after = np.asarray(transform.apply(chart), int)
    return float(np.abs(after - before).mean())


@cache
def _gamut_table(primaries: int) -> ImageFilter.Color3DLUT:
    """The look-up table to sRGB from a gamut that has sRGB's tone curve."""
    levels = _to_linear_light(np.linspace(0, 1, GAMUT_TABLE_SIDE))
    colours = np.array(list(itertools.product(levels, repeat=3)))[:, ::-1]  # Pillow wants red to change fastest.
    srgb_colours = (colours @ np.transpose(GAMUTS[primaries])).clip(0, 1)
    table = _from_linear_light(srgb_colours)
    return ImageFilter.Color3DLUT(GAMUT_TABLE_SIDE, table.ravel().tolist())


def _to_linear_light(values: np.ndarray) -> np.ndarray:
    """Undoes sRGB's tone curve (IEC 61966-2-1)."""
    return np.where(values > 0.04045, ((values + 0.055) / 1.055) ** 2.4, values / 12.92)


def _from_linear_light(light: np.ndarray) -> np.ndarray:
    """Applies sRGB's tone curve (IEC 61966-2-1)."""
    return np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)
