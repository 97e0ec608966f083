"""Photo files: telling them from other files, and reading each as 8-bit sRGB."""

import bz2
import io
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pi_heif
from PIL import ExifTags, Image, ImageFile

from raymorph.errors import UserError, first_line
from raymorph.faces.colours import to_srgb
from raymorph.faces.containers import (
    JPEG_SIGNATURE,
    PNG_SIGNATURE,
    TIFF_SIGNATURES,
    hide_avif_exif,
    is_avif,
    repair_png,
    repair_tiff,
    strict_jpeg,
)
from raymorph.faces.folders import visible_files
from raymorph.storage.paths import StoragePath

pi_heif.register_heif_opener()

MAX_PIXELS = 120_000_000
MAX_UNPACKED_BYTES = 400_000_000
MAX_FILE_BYTES = 1_000_000_000
TOO_MANY_PIXELS = f"larger than {MAX_PIXELS // 10**6} megapixels"

FORMATS = ("JPEG", "PNG", "PPM", "BMP", "TIFF", "WEBP", "GIF", "JPEG2000", "AVIF", "HEIF")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".pgm", ".ppm", ".pnm", ".bmp", ".tif", ".tiff", ".webp", ".gif"}
    | {".jp2", ".avif", ".heic", ".heif"}
)
PACKED_SUFFIX = ".bz2"

# What each EXIF orientation asks of a viewer.
ORIENTATIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
HDR_TONE_CURVES = (16, 18)  # PQ and HLG (ITU-T H.273, table 3)
DEEP_COLOUR_SIGNS = (";16B", ";16L", ";16N", "'RGB', 65535")  # how the arguments of Pillow's decoders say "16 bits"


class UnusablePhoto(Exception):
    """One photo cannot be used. The message is its reason in `rejects/`."""


def photo_stem(name: str) -> str:
    """A file name without its folders and its image suffixes, such as `.JPG` or `.ppm.bz2`."""
    unpacked = Path(name[: -len(PACKED_SUFFIX)] if name.lower().endswith(PACKED_SUFFIX) else name)
    return unpacked.stem if unpacked.suffix.lower() in SUFFIXES else Path(name).name


def is_photo_name(name: str) -> bool:
    """Whether a file name has an image suffix."""
    return photo_stem(name) != Path(name).name


@dataclass(frozen=True)
class Listing:
    """The visible files of a folder, as sorted paths relative to it."""

    photos: list[str]
    passed_over: list[str]
    """The files whose suffix is not a photo's."""


def list_folder(folder: StoragePath) -> Listing:
    """Lists the photos and the other visible files in and below a folder. A folder without photos is refused."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; name the folder that holds the photos")
    files = visible_files(folder)
    photos = [name for name in files if is_photo_name(name)]
    passed_over = [_printable(name) for name in files if not is_photo_name(name)]
    if not photos:
        advice = "name a folder that does"
        if passed_over:
            advice += f', or add the suffix if files such as "{passed_over[0]}" are photos'
        raise UserError(f"{folder} holds no photos (.jpg, .png, .heic, .pgm, .tif and the like); {advice}")
    for name in photos:
        if name != _printable(name):
            raise UserError(f"the name {name!a} in {folder} is not UTF-8; rename it")
    return Listing(photos, passed_over)


def _printable(name: str) -> str:
    """A file name with a question mark for each byte that is not UTF-8."""
    return name.encode(errors="replace").decode()


def read_photo(path: Path) -> Image.Image:
    """Reads a photo at its full size, as 8-bit sRGB, turned as its metadata says.

    Whatever is wrong with the file's content raises `UnusablePhoto`. Errors of storage and memory pass through.
    """
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UnusablePhoto(f"larger than {MAX_FILE_BYTES // 10**6:,} MB")
    data = path.read_bytes()
    if not data:
        raise UnusablePhoto("empty file")
    try:
        with warnings.catch_warnings(action="ignore"):
            if path.suffix.lower() == PACKED_SUFFIX:
                data = _unpack(data)
            photo = _decode(data)
            transposition = _upright_transposition(photo)
            photo = to_srgb(photo)
    except UnusablePhoto, MemoryError:
        raise
    except Image.DecompressionBombError:
        raise UnusablePhoto(TOO_MANY_PIXELS) from None
    except Exception as error:  # Decoders raise errors of every kind, and nothing above touches storage.
        raise UnusablePhoto(f"damaged file: {first_line(error)}") from None
    # Either way it is a new image, which holds neither the file's bytes nor its tags.
    photo = photo.copy() if transposition is None else photo.transpose(transposition)
    photo.info.clear()  # Colour profiles and camera data must not travel into the crop.
    return photo


def _unpack(packed: bytes) -> bytes:
    with bz2.open(io.BytesIO(packed)) as file:
        data = file.read(MAX_UNPACKED_BYTES + 1)
    if len(data) > MAX_UNPACKED_BYTES:
        raise UnusablePhoto(f"larger than {MAX_UNPACKED_BYTES // 10**6} MB when unpacked")
    return data


def _decode(data: bytes) -> Image.Image:
    """Decodes the picture in a file, even if the metadata around it is broken."""
    if data.startswith(JPEG_SIGNATURE):
        return _decode_jpeg(data)
    if data.startswith(PNG_SIGNATURE):
        return _decode_png(data)
    if data.startswith(TIFF_SIGNATURES):
        return _load_with_pillow(repair_tiff(data))
    if is_avif(data):
        return _decode_avif(data)
    return _load_with_pillow(data)


def _decode_jpeg(data: bytes) -> Image.Image:
    jpeg = strict_jpeg(data)
    picture = _load_with_pillow(jpeg.data)
    picture.info["exif"] = jpeg.exif
    return picture


def _decode_png(data: bytes) -> Image.Image:
    """Decodes a PNG with all its metadata, or else with only its colour profile and EXIF data, or else with none."""
    with suppress(OSError, ValueError, SyntaxError):
        return _load_with_pillow(repair_png(data))
    with suppress(OSError, ValueError, SyntaxError):
        return _load_with_pillow(repair_png(data, only_metadata=(b"iCCP", b"eXIf")))
    return _load_with_pillow(repair_png(data, only_metadata=()))


def _decode_avif(data: bytes) -> Image.Image:
    with suppress(ValueError, RuntimeError, SyntaxError):
        return _load_with_pillow(data)
    return _load_with_pillow(hide_avif_exif(data))


def _load_with_pillow(data: bytes) -> Image.Image:
    """Decodes a file as it is, unless the picture is too large or would come out in false colours."""
    try:
        picture = Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.UnidentifiedImageError:
        if known_format := _format_by_signature(data):
            raise ValueError(f"its {known_format} header cannot be read") from None
        raise UnusablePhoto("not in a readable image format") from None
    if picture.width * picture.height > MAX_PIXELS:
        raise UnusablePhoto(TOO_MANY_PIXELS)
    if picture.info.get("nclx_profile", {}).get("transfer_characteristics") in HDR_TONE_CURVES:
        raise UnusablePhoto("an HDR photo: export it as an ordinary JPEG")
    has_deep_colour = _has_deep_colour(picture)  # Once the picture is loaded, this can no longer be told.
    picture.load()
    if has_deep_colour and _is_nearly_black(picture):
        raise UnusablePhoto("nearly black: its colours use 14 of their 16 bits or fewer; save it with 8")
    return picture


def _format_by_signature(data: bytes) -> str | None:
    """The format that a file's first bytes announce."""
    Image.init()
    for name in FORMATS:
        _open, accepts = Image.OPEN.get(name, (None, None))
        if accepts and accepts(data[:16]):
            return name
    return None


def _has_deep_colour(picture: ImageFile.ImageFile) -> bool:
    """Whether a picture that is not yet loaded has 16 bits a colour, of which Pillow will keep the upper 8."""
    if picture.mode not in ("RGB", "RGBA") or not picture.tile:
        return False
    decoder_arguments = str(picture.tile[0].args)
    return any(sign in decoder_arguments for sign in DEEP_COLOUR_SIGNS)


def _is_nearly_black(picture: Image.Image) -> bool:
    """Whether every pixel is in the darkest quarter of the range."""
    pixels_per_level = picture.convert("RGB").convert("L").histogram()
    return not any(pixels_per_level[256 // 4 :])


def _upright_transposition(picture: Image.Image) -> Image.Transpose | None:
    """What a picture's metadata says must be done to show it upright."""
    try:
        orientation = int(picture.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # The metadata is unreadable. The face itself will show which way is up.
        return None
    return ORIENTATIONS.get(orientation)
