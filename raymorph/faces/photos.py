"""Finding photos in a folder and reading each as 8-bit sRGB."""

import bz2
import io
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pi_heif
from PIL import ExifTags, Image, ImageFile

from raymorph.errors import UserError, first_line
from raymorph.faces.colours import to_srgb
from raymorph.faces.containers import JPEG_SIGNATURE, PNG_SIGNATURE, TIFF_SIGNATURES, sound_png, sound_tiff, strict_jpeg
from raymorph.storage.paths import StoragePath, list_files

pi_heif.register_heif_opener()

MAX_PIXELS = 120_000_000
MAX_UNPACKED = 400_000_000  # bytes
MAX_FILE_SIZE = 1_000_000_000  # bytes
TOO_MANY_PIXELS = f"larger than {MAX_PIXELS // 10**6} megapixels"
FORMATS = ("JPEG", "PNG", "PPM", "BMP", "TIFF", "WEBP", "GIF", "JPEG2000", "AVIF", "HEIF")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".pgm", ".ppm", ".pnm", ".bmp", ".tif", ".tiff", ".webp", ".gif"}
    | {".jp2", ".avif", ".heic", ".heif"}
)
# The names, in lower case, of thumbnail caches, recycle bins, snapshots and the like.
LITTER = frozenset(
    {"@eadir", "@tmp", "@sharebin", "#recycle", "#snapshot"}  # Synology
    | {"@__thumb", "@recycle", "@recently-snapshot", "@transcode"}  # QNAP
    | {"~snapshot", "~snapsht"}  # NetApp
    | {"__macosx", "network trash folder", "temporary items", "icon\r"}  # macOS
    | {"$recycle.bin", "recycler", "system volume information", "thumbs.db", "ehthumbs.db", "desktop.ini"}  # Windows
    | {"lost+found"}  # Linux
)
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


class UnusablePhoto(Exception):
    """One photo cannot be used. The message is its reason in `rejects/`."""


def photo_stem(name: str) -> str:
    """A file name without its image suffixes, such as `.JPG` or `.ppm.bz2`."""
    path = Path(name[:-4] if name.lower().endswith(".bz2") else name)
    return path.stem if path.suffix.lower() in SUFFIXES else Path(name).name


def is_photo_name(name: str) -> bool:
    return photo_stem(name) != Path(name).name


@dataclass(frozen=True)
class Listing:
    """The visible files of a folder, as sorted paths relative to it."""

    photos: list[str]
    passed_over: list[str]
    """The files whose suffix is not a photo's."""


def list_folder(folder: StoragePath) -> Listing:
    """The files in and below a folder. Hidden files, litter and raymorph workspaces are left out altogether."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; name the folder that holds the photos")
    files = sorted(_walk(folder)) if isinstance(folder, Path) else list_files(folder, deep=True)
    workspaces = tuple(name.removesuffix("workspace.json") for name in files if name.endswith("/workspace.json"))
    files = [name for name in files if not _is_litter(name) and not name.startswith(workspaces)]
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


def _is_litter(path: str) -> bool:
    """Whether a relative path is, or lies in, something hidden or left behind by a NAS, a desktop or an archiver."""
    return any(part.startswith(".") or part.lower() in LITTER for part in path.split("/"))


def _walk(folder: Path) -> Iterator[str]:
    """The files below a folder, through links too. Litter is not entered, as it is often unreadable."""

    def refuse(error: OSError) -> None:
        raise error

    for here, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        ancestors = {parent.resolve() for parent in (Path(here), *Path(here).parents)}  # Links may lead in a circle.
        folders[:] = [name for name in folders if not _is_litter(name) and Path(here, name).resolve() not in ancestors]
        yield from (Path(here, name).relative_to(folder).as_posix() for name in files)


def read_photo(path: Path) -> Image.Image:
    """A photo at its full size, as 8-bit sRGB, turned as its metadata says.

    Whatever is wrong with the file's content raises `Unusable`. Errors of storage and memory pass through.
    """
    if path.stat().st_size > MAX_FILE_SIZE:
        raise UnusablePhoto(f"larger than {MAX_FILE_SIZE // 10**6:,} MB")
    data = path.read_bytes()
    if not data:
        raise UnusablePhoto("empty file")
    try:
        with warnings.catch_warnings(action="ignore"):
            photo = _decoded(_unpacked(data) if path.suffix.lower() == ".bz2" else data)
            transposition = _transposition(photo)
            photo = to_srgb(photo)
    except (UnusablePhoto, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise UnusablePhoto(TOO_MANY_PIXELS) from None
    except Exception as error:  # Decoders raise errors of every kind, and nothing above touches storage.
        raise UnusablePhoto(f"damaged file: {first_line(error)}") from None
    # Either way it is a new image, which holds neither the file's bytes nor its tags.
    photo = photo.copy() if transposition is None else photo.transpose(transposition)
    photo.info.clear()  # Colour profiles and camera data must not travel into the crop.
    return photo


def _unpacked(packed: bytes) -> bytes:
    with bz2.open(io.BytesIO(packed)) as file:
        data = file.read(MAX_UNPACKED + 1)
    if len(data) > MAX_UNPACKED:
        raise UnusablePhoto(f"larger than {MAX_UNPACKED // 10**6} MB when unpacked")
    return data


def _decoded(data: bytes) -> Image.Image:
    """The picture in a file, even if the metadata around it is broken."""
    if data.startswith(JPEG_SIGNATURE):
        data, exif = strict_jpeg(data)
        picture = _loaded(data)
        picture.info["exif"] = exif
        return picture
    if data.startswith(PNG_SIGNATURE):
        for metadata in (None, (b"iCCP", b"eXIf")):  # Each try keeps less of it.
            with suppress(OSError, ValueError, SyntaxError):
                return _loaded(sound_png(data, metadata))
        return _loaded(sound_png(data, metadata=()))
    if data.startswith(TIFF_SIGNATURES):
        return _loaded(sound_tiff(data))
    if data[4:11] == b"ftypavi":
        with suppress(ValueError, RuntimeError, SyntaxError):
            return _loaded(data)
        return _loaded(data.replace(b"Exif", b"skip", 1))  # Under another name, AVIF's decoder ignores broken EXIF.
    return _loaded(data)


def _loaded(data: bytes) -> Image.Image:
    """Pillow's decoding of a file, unless the picture is too large or would come out in false colours."""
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
    has_deep_colour = _has_deep_colour(picture)
    picture.load()
    if has_deep_colour and not any(picture.convert("RGB").convert("L").histogram()[64:]):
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
    layout = str(picture.tile[0].args)
    return any(sign in layout for sign in (";16B", ";16L", ";16N", "'RGB', 65535"))


def _transposition(picture: Image.Image) -> Image.Transpose | None:
    """What a picture's metadata says must be done to show it upright."""
    try:
        return ORIENTATIONS.get(int(picture.getexif().get(ExifTags.Base.Orientation, 1)))
    except Exception:  # The metadata is unreadable. The face itself will show which way is up.
        return None
