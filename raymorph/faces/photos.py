"""Finding photos in a folder and reading each as upright 8-bit RGB."""

import bz2
import io
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from raymorph.errors import UserError, first_line
from raymorph.storage.places import Place, names

MAX_PIXELS = 120_000_000
MAX_UNPACKED = 400_000_000  # bytes
LONGEST_SIDE = 2048  # Larger photos are reduced on reading.
FORMATS = ("JPEG", "PNG", "PPM", "BMP", "TIFF", "WEBP", "GIF", "JPEG2000", "AVIF")
# HEIC cannot be read, but it is listed so that such a photo becomes a reject instead of vanishing.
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


class Unusable(Exception):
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


def list_folder(folder: Place) -> Listing:
    """The files in and below a folder. Hidden files, litter and raymorph workspaces are left out altogether."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; name the folder that holds the photos")
    files = sorted(_walk(folder)) if isinstance(folder, Path) else names(folder, deep=True)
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


def find_photos(folder: Place) -> list[str]:
    """The sorted paths of a folder's photos, relative to it."""
    return list_folder(folder).photos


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


def _unpacked(path: Path) -> io.BytesIO:
    """In memory, as Pillow would take the packed file's size for the picture's."""
    with bz2.open(path) as file:
        data = file.read(MAX_UNPACKED + 1)
    if len(data) > MAX_UNPACKED:
        raise Unusable(f"larger than {MAX_UNPACKED // 10**6} MB when unpacked")
    return io.BytesIO(data)


def read_photo(path: Path) -> Image.Image:
    too_large = Unusable(f"larger than {MAX_PIXELS // 10**6} megapixels")
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            _unpacked(path) if path.suffix.lower() == ".bz2" else path.open("rb") as file,
        ):
            opened = Image.open(file, formats=FORMATS)
            if opened.width * opened.height > MAX_PIXELS:
                raise too_large
            photo = _rgb(ImageOps.exif_transpose(opened))
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise Unusable("empty file" if path.stat().st_size == 0 else "not in a readable image format") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise Unusable(f"damaged file: {first_line(error)}") from None
    photo.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    photo.info.clear()  # Colour profiles and camera data must not travel into the crop.
    return photo


def _rgb(photo: Image.Image) -> Image.Image:
    if photo.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
        photo = Image.fromarray((np.asarray(photo, np.float32) / 257).round().clip(0, 255).astype(np.uint8))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo.convert("RGB")
