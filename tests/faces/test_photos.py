import bz2
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from raymorph.errors import UserError
from raymorph.faces.alignment import align
from raymorph.faces.detection import FACE_DETECTORS
from raymorph.faces.photos import Listing, UnusablePhoto, list_folder, read_photo


@pytest.fixture(scope="module")
def face(orl):
    return Image.open(orl / "s3/1.pgm").copy()


def save_sideways(face, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    face.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=100)


def save_packed(face, path):
    face.convert("RGB").save(path, "PPM")
    path.write_bytes(bz2.compress(path.read_bytes()))


def save_with_16_bits(face, path):
    Image.fromarray(np.asarray(face).astype(np.uint16) * 257).save(path)


FORMS = {
    "sideways.JPG": save_sideways,
    "deep.png": save_with_16_bits,
    "deep.tif": save_with_16_bits,
    "deep.pgm": save_with_16_bits,
    "palette.png": lambda face, path: face.convert("P").save(path),
    "alpha.png": lambda face, path: face.convert("RGBA").save(path),
    "cmyk.jpg": lambda face, path: face.convert("RGB").convert("CMYK").save(path, quality=100),
    "misnamed.jpg": lambda face, path: face.save(path, "PNG"),
    "feret.ppm.bz2": save_packed,
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_photo_reads_the_same(face, tmp_path, name):
    FORMS[name](face, tmp_path / name)
    assert list_folder(tmp_path).photos == [name]
    assert np.abs(np.asarray(read_photo(tmp_path / name), int) - np.asarray(face.convert("RGB"))).max() <= 2


def png_header(side):
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), b"IDAT")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty file"),
        (b"<html>", "not in a readable image format"),
        (b"P5\n92 112\n255\nabc", "damaged file"),
        (png_header(20_000), "larger than 120 megapixels"),
        (png_header(11_000), "larger than 120 megapixels"),
    ],
)
def test_a_bad_file_has_a_reason(tmp_path, data, reason):
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(UnusablePhoto, match=reason):
        read_photo(tmp_path / "a.png")


def test_a_packed_file_that_is_cut_short_or_too_large_has_a_reason(face, tmp_path, monkeypatch):
    path = tmp_path / "a.ppm.bz2"
    save_packed(face, path)
    cut = tmp_path / "b.ppm.bz2"
    cut.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UnusablePhoto, match="damaged file"):
        read_photo(cut)
    monkeypatch.setattr("raymorph.faces.photos.MAX_UNPACKED_BYTES", 3 * 92 * 112)
    with pytest.raises(UnusablePhoto, match="when unpacked"):
        read_photo(path)


def test_litter_is_not_a_photo_and_links_do_not_loop(tmp_path):
    for name in ("a/1.jpg", "a/1.tem", "a/._1.jpg", "__MACOSX/a/1.jpg", "ws/workspace.json", "ws/samples.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/up").symlink_to(tmp_path)
    assert list_folder(tmp_path).photos == ["a/1.jpg"]


@pytest.mark.parametrize(
    "litter",
    ["a/@eaDir/1.jpg/SYNOPHOTO_THUMB_M.jpg", "a/.@__thumb/1.jpg", "#recycle/1.jpg", "$RECYCLE.BIN/1.jpg", "Thumbs.db"],
)
def test_files_passed_over_are_listed_and_litter_is_not(tmp_path, litter):
    for name in ("a/1.gif", "a/1.happy", "b/2", litter):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert list_folder(tmp_path) == Listing(photos=["a/1.gif"], passed_over=["a/1.happy", "b/2"])


def test_a_folder_of_photos_without_suffixes_names_one(tmp_path):
    (tmp_path / "subject01.happy").touch()
    with pytest.raises(UserError, match=r'add the suffix if files such as "subject01\.happy" are photos'):
        list_folder(tmp_path)


def test_an_empty_folder_is_named(tmp_path):
    with pytest.raises(UserError, match="holds no photos"):
        list_folder(tmp_path)


def test_alignment_undoes_a_rotation_and_puts_the_eyes_where_ffhq_has_them():
    upright = np.array([[-20, 0], [20, 0], [0, 20], [-15, 40], [15, 40]])
    turn = np.radians(30)
    landmarks = upright @ np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]) + (70, 60)
    x, y = np.meshgrid(np.arange(200) + 0.5, np.arange(150) + 0.5)
    spot = 255 * np.exp(-((x - landmarks[1, 0]) ** 2 + (y - landmarks[1, 1]) ** 2) / 18)
    crop, moved = align(Image.fromarray(spot.astype(np.uint8)).convert("RGB"), landmarks, 80)
    # The frame is four eye distances wide, and its centre a tenth of the way from the eyes to the mouth.
    assert np.allclose(moved, (upright - (0, 4)) / 2 + 40)
    light = np.asarray(crop)[..., 0] / np.asarray(crop)[..., 0].sum()
    assert [light.sum(axis) @ (np.arange(80) + 0.5) for axis in (0, 1)] == pytest.approx([50, 38], abs=0.1)


@pytest.fixture(params=FACE_DETECTORS)
def detect(request):
    if request.param != "dlib":
        request.getfixturevalue("real_weights")
    model = FACE_DETECTORS[request.param]
    return model.load(model.weights.read_verified().origin)


def test_a_face_that_fills_the_frame_is_found(detect, face):
    landmarks = detect(face.convert("RGB").crop((8, 28, 84, 104)))
    assert np.abs(landmarks - (detect(face.convert("RGB")) - (8, 28))).max() < 4
    assert landmarks[0, 0] < landmarks[2, 0] < landmarks[1, 0]
    assert landmarks[:2, 1].max() < landmarks[2, 1] < landmarks[3:, 1].min()


def test_the_main_face_wins_over_a_bystander_in_a_large_photo(detect, face, orl):
    scene = Image.new("RGB", (1600, 1200), "grey")
    scene.paste(Image.open(orl / "s5/1.pgm").resize((184, 224)), (40, 60))
    scene.paste(face.resize((184, 224)), (700, 500))
    assert np.abs(detect(scene) - (2 * detect(face.convert("RGB")) + (700, 500))).max() < 10


@pytest.mark.parametrize("size", [(300, 200), (1, 1), (2000, 2)])
@pytest.mark.slow
def test_a_blank_has_no_face(detect, size):
    assert detect(Image.new("RGB", size, "grey")) is None
