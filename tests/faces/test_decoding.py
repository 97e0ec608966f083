"""A file gives its picture in its true colours, or the true reason why it cannot."""

import base64
import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from raymorph.faces.photos import UnusablePhoto, read_photo

SKIN = (200, 120, 90)
BLUE = (60, 90, 160)
# 64 × 32 pixels, SKIN on the left and BLUE on the right, to be turned clockwise. pi-heif cannot write one.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAchtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9jAAAA"
    "AERAAAIAAQAAAAAB7AABAAAAAAAAAJMAAgAAAAACfwABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZl"
    "AgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAABB2lwcnAAAADmaXBjbwAAAHZodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH/"
    "/wNwAAADAJAAAAMAAAMAHroCQGEAAQAqQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbq5Ka5uAhoMCAAAAMDIAAAAwAhYgABAAZEAcFzwIkAAAATY29s"
    "cm5jbHgAAQANAAaAAAAAFGlzcGUAAAAAAAAAQAAAAEAAAAAoY2xhcAAAAEAAAAABAAAAIAAAAAEAAAAAAAAAAv///+AAAAACAAAAEHBpeGkAAAAA"
    "AwgICAAAAAlpcm90AwAAABlpcG1hAAAAAAAAAAEAAQaBAgMFhIYAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAL9tZGF0AAAAjygBrwT4cWTT"
    "l/4w////Ty7sv2l7ffIP9V4qS/xVU//6jMvacteaKrSOUEg6C03Vwu5we0nsOGo4g18L+HftOGizbMdsbCLJEi0ahkNmUM2app/TSxruwRvkVmeU"
    "pBhTY+qUi6CzmHGHJtfL5fXN+/aX9Gs97i/p2cPqRWa0WC9KRGX/RJsh645K2Gt2/D8wAAAABkV4aWYAAE1NACoAAAAIAAEBEgADAAAAAQAGAAAA"
    "AAAA"
)
# The XYZ of red, green and blue under D50.
ADOBE_RGB = ((0.60974, 0.31111, 0.01947), (0.20528, 0.62567, 0.06087), (0.14919, 0.06322, 0.74457))
SRGB = ((0.43607, 0.22249, 0.01392), (0.38515, 0.71687, 0.09708), (0.14307, 0.06061, 0.71410))


@pytest.fixture(scope="module")
def face(orl):
    return Image.open(orl / "s3/1.pgm").convert("RGB")


@pytest.fixture
def read(tmp_path):
    """Reads a file's bytes as a photo, and gives its pixels."""

    def pixels(data):
        (tmp_path / "photo").write_bytes(data)
        return np.asarray(read_photo(tmp_path / "photo"), int)

    return pixels


def encoded(picture, format, **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def with_segment(jpeg, marker, content):
    return jpeg[:2] + struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content + jpeg[2:]


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def icc_profile(gamma, primaries=None, name="Test"):
    """An ICC profile of version 2. Without primaries it is a grey one."""

    def xyz(values):
        return b"XYZ " + struct.pack(">4x3i", *(round(value * 65536) for value in values))

    white = xyz((0.9642, 1, 0.8249))
    curve = b"curv" + struct.pack(">4xIH2x", 1, round(gamma * 256))
    tags = {b"desc": b"desc" + struct.pack(">4xI32s80x", 32, name.encode()), b"wtpt": white}
    if primaries:
        tags |= dict(zip((b"rXYZ", b"gXYZ", b"bXYZ"), map(xyz, primaries), strict=True))
        tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve)
    else:
        tags[b"kTRC"] = curve
    table = struct.pack(">I", len(tags))
    end = 132 + 12 * len(tags)
    for tag, content in tags.items():
        table += struct.pack(">4sII", tag, end, len(content))
        end += len(content)
    space = b"RGB " if primaries else b"GRAY"
    header = struct.pack(">I4xI4s4s4s12x4s28x12s48x", end, 2 << 24, b"mntr", space, b"XYZ ", b"acsp", white[8:])
    return header + table + b"".join(tags.values())


def test_a_mistyped_exif_tag_does_not_hide_the_orientation(read, face):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    sideways = encoded(face.transpose(Image.Transpose.ROTATE_90), "JPEG", quality=100)
    assert np.abs(read(with_segment(sideways, 0xE1, exif)) - face).max() <= 2


@pytest.mark.parametrize(
    ("marker", "content"),
    [
        (0xE0, b"JFIF\0"),
        (0xE1, b"Exif\0\0nonsense"),
        (0xE2, b"ICC_PROFILE\0"),
        (0xE2, b"ICC_PROFILE\0\1\1nonsense"),
        (0xE2, b"MPF\0nonsense"),
        (0xED, b"Photoshop 3.0\x008BIM\4\4"),
        (0xEE, b"Adobe"),
    ],
)
def test_broken_metadata_does_not_reject_a_sound_jpeg(read, face, marker, content):
    jpeg = encoded(face, "JPEG")
    assert (read(with_segment(jpeg, marker, content)) == read(jpeg)).all()


def test_broken_metadata_does_not_reject_a_sound_png(read, face):
    notes = PngImagePlugin.PngInfo()
    notes.add_text("long", "a" * 2_000_000, zip=True)
    notes.add_text("short", "checksum")
    png = encoded(face, "PNG", pnginfo=notes, exif=b"nonsense")
    assert (read(png.replace(b"checksum", b"mismatch")) == face).all()


def test_a_mistyped_tag_does_not_reject_a_sound_tiff(read, face):
    tiff = encoded(face, "TIFF", tiffinfo={65000: 5})
    xmp_as_a_number = tiff.replace(struct.pack("<HH", 65000, 3), struct.pack("<HH", 700, 3), 1)
    assert xmp_as_a_number != tiff
    assert (read(xmp_as_a_number) == face).all()


def test_broken_exif_does_not_reject_a_sound_avif(read, face):
    exif = Image.Exif()
    exif[0x010F] = "Camera"
    avif = encoded(face, "AVIF", exif=exif)
    assert (read(avif.replace(b"MM\0*", b"junk", 1)) == read(avif)).all()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_colour_profile_is_applied(read, format):
    adobe_skin = Image.new("RGB", (16, 16), (181, 119, 92))
    data = encoded(adobe_skin, format, icc_profile=icc_profile(2.2, ADOBE_RGB))
    assert read(data)[8, 8] == pytest.approx(SKIN, abs=2)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB"])
@pytest.mark.parametrize("profile", [icc_profile(1), icc_profile(1, SRGB, "sRGB linear")], ids=["grey", "rgb"])
def test_linear_light_gets_the_srgb_tone_curve(read, mode, profile):
    picture = Image.new("L", (8, 8), 55).convert(mode)
    assert read(encoded(picture, "PNG", icc_profile=profile))[0, 0] == pytest.approx([128] * 3, abs=1)


@pytest.mark.parametrize(
    "profile",
    [
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        icc_profile(2.2, SRGB, "sRGB"),
        icc_profile(1),
    ],
    ids=["exact sRGB", "rough sRGB", "grey on colour"],
)
def test_a_profile_that_is_srgb_or_does_not_fit_changes_nothing(read, profile):
    noise = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    assert (read(encoded(Image.fromarray(noise), "PNG", icc_profile=profile)) == noise).all()


def test_heic_is_read_and_turned_once(read):
    pixels = read(HEIC)
    assert pixels.shape == (64, 32, 3)
    assert pixels[8, 16] == pytest.approx(SKIN, abs=3)
    assert pixels[56, 16] == pytest.approx(BLUE, abs=3)


def test_the_colour_space_that_a_heic_names_is_heeded(read):
    srgb = b"nclx\0\x01\0\x0d"
    assert read(HEIC.replace(srgb, b"nclx\0\x0c\0\x0d"))[8, 16] == pytest.approx((213, 115, 82), abs=3)
    with pytest.raises(UnusablePhoto, match="HDR"):
        read(HEIC.replace(srgb, b"nclx\0\x09\0\x10"))


@pytest.mark.parametrize(
    ("black", "white", "dtype", "format"),
    [
        (0, 255, np.uint16, "PNG"),
        (0, 1023, np.uint16, "PPM"),
        (0, 4095, np.uint16, "PNG"),
        (0, 16383, np.uint16, "TIFF"),
        (0, 2**24 - 1, np.int32, "TIFF"),
        (0, 1, np.float32, "TIFF"),
        (-1, 1, np.float32, "TIFF"),
        (0, 255, np.float32, "TIFF"),
    ],
)
def test_deep_grey_is_scaled_from_the_range_that_it_uses(read, face, black, white, dtype, format):
    values = black + np.asarray(face.convert("L")) / 255 * (white - black)
    assert np.abs(read(encoded(Image.fromarray(values.astype(dtype)), format)) - face).max() <= 1


def test_a_dark_photo_of_16_bits_stays_dark(read, face):
    dark = np.asarray(face.convert("L"), np.uint16) // 8
    assert (read(encoded(Image.fromarray(dark * 257), "PNG"))[..., 0] == dark).all()


def test_12_bit_colour_is_rejected_rather_than_stored_black(read):
    def png(value):
        header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0))
        pixel = png_chunk(b"IDAT", zlib.compress(struct.pack(">x3H", value, value, value)))
        return b"\x89PNG\r\n\x1a\n" + header + pixel + png_chunk(b"IEND", b"")

    assert (read(png(200 * 257)) == 200).all()
    with pytest.raises(UnusablePhoto, match="nearly black"):
        read(png(4095))


JPEG_KINDS = [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_rows": 1}]


@pytest.mark.parametrize("options", JPEG_KINDS)
def test_a_jpeg_that_lost_its_tail_is_damaged_even_with_an_end_marker(read, face, options):
    jpeg = encoded(face, "JPEG", **options)
    assert (read(jpeg + b"a phone's trailer \xff\xd8") == Image.open(io.BytesIO(jpeg))).all()
    for end in (b"", b"\xff\xd9"):
        with pytest.raises(UnusablePhoto, match="damaged file"):
            read(jpeg[: len(jpeg) * 6 // 10] + end)


def test_a_jpeg_that_lacks_only_its_end_marker_is_read(read, face):
    jpeg = encoded(face, "JPEG")
    assert (read(jpeg[:-2]) == read(jpeg)).all()


def test_zeros_in_a_jpeg_are_a_lost_sector_unless_they_are_a_flat_colour(read, face):
    jpeg = encoded(face, "JPEG", quality=95)
    with pytest.raises(UnusablePhoto, match="damaged file"):
        read(jpeg[:2000] + bytes(512) + jpeg[2512:])
    flat = encoded(Image.new("RGB", (512, 512), "white"), "JPEG", optimize=True)
    assert bytes(512) in flat
    assert (read(flat) == 255).all()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "PPM", "HEIF"])
def test_a_garbled_file_raises_nothing_but_unusable(read, face, format):
    sound = HEIC if format == "HEIF" else encoded(face.resize((24, 24)), format)
    generator = random.Random(0)
    reasons = []
    for _ in range(40):
        length = generator.choice([len(sound), generator.randrange(16, len(sound))])
        data = bytearray(sound[:length])
        wrong_byte = generator.randrange(256)
        position = generator.randrange(16, max(17, min(length, 300))) - 1
        data[position] = wrong_byte
        try:
            read(bytes(data))
        except UnusablePhoto as reason:
            reasons.append(str(reason))
    assert any(reason.startswith("damaged file") for reason in reasons)


def test_an_error_of_storage_is_not_blamed_on_the_photo(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_photo(tmp_path / "unmounted.jpg")
