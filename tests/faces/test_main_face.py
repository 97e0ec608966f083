"""The stored face is the right one, upright, with either detector."""

from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageFilter

from raymorph.faces.alignment import Aligner, align
from raymorph.faces.detection import FACE_DETECTORS, NO_FACE
from raymorph.faces.photos import UnusablePhoto, read_photo
from raymorph.faces.windows import whole_photo


@cache
def load_detector(name):
    model = FACE_DETECTORS[name]
    return model.load(model.weights.read_verified().origin)


@pytest.fixture(params=FACE_DETECTORS)
def detector_name(request):
    if request.param != "dlib":
        request.getfixturevalue("real_weights")
    return request.param


@pytest.fixture
def detect(detector_name):
    return load_detector(detector_name)


@pytest.fixture(scope="module")
def face(orl):
    return read_photo(orl / "s7/1.pgm")


@pytest.fixture(scope="module")
def bystander(orl):
    return read_photo(orl / "s5/1.pgm")


def scene(size, *people):
    """A grey photo with each (face, zoom, centre) on it."""
    photo = Image.new("RGB", size, "grey")
    for face, zoom, (x, y) in people:
        zoomed = face.resize((round(face.width * zoom), round(face.height * zoom)))
        photo.paste(zoomed, (x - zoomed.width // 2, y - zoomed.height // 2))
    return photo


def cropped(detect, photo):
    return align(photo, detect(photo), 128)[0]


def difference(crop, other):
    """The mean difference, in 255, of the faces in two crops."""
    return np.abs(np.asarray(crop, int) - other)[40:104, 40:88].mean()


def assert_is_found(detect, photo, face, zoom, centre):
    """Checks that a photo's landmarks are those of this face, to within a fifth of the distance between its eyes."""
    landmarks = (detect(photo) - centre) / zoom + np.array(face.size) / 2
    assert np.abs(landmarks - detect(face)).max() < 7


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_turned_photo_gives_the_upright_crop(detect, face, degrees):
    assert difference(cropped(detect, face.rotate(degrees, expand=True)), cropped(detect, face)) < 0.5


def test_an_upside_down_face_that_the_detector_takes_for_one_is_turned(detect, frll):
    photos = (read_photo(path).reduce(3) for path in sorted((frll / "neutral_front").glob("*.jpg")))
    photo = next(photo for photo in photos if len(detect.find_faces(whole_photo(photo.rotate(180), 192).pixels)))
    assert difference(cropped(detect, photo.rotate(180)), cropped(detect, photo)) < 0.5


@pytest.mark.parametrize("degrees", [-35, 35])
@pytest.mark.slow
def test_a_steeply_tilted_face_is_levelled(detect, face, degrees):
    photo = scene((200, 200), (face, 1, (100, 100)))
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    expected = (detect(photo) - 100) @ np.array([[cos, -sin], [sin, cos]]) + 100
    assert np.abs(detect(photo.rotate(degrees, Image.Resampling.BICUBIC)) - expected).max() < 7


def test_the_central_face_wins_over_a_larger_one_at_the_edge(detect, face, bystander):
    main = (face, 1.3, (300, 225))
    assert_is_found(detect, scene((600, 450), main, (bystander, 2.2, (520, 225))), *main)


def test_a_large_face_off_centre_wins_over_a_small_one_in_the_background(detect, face, bystander):
    main = (face, 2.5, (430, 225))
    assert_is_found(detect, scene((600, 450), main, (bystander, 0.7, (270, 225))), *main)


def test_two_equal_faces_leave_no_main_face(detect, face, bystander):
    with pytest.raises(UnusablePhoto, match="no main face"):
        detect(scene((600, 450), (face, 2, (190, 225)), (bystander, 2, (410, 225))))


def test_a_small_face_is_found_and_cut_from_the_full_photo(detect, face, tmp_path):
    def sharpness(crop):
        return difference(crop, crop.filter(ImageFilter.GaussianBlur(1)))

    centre = (1500, 300)
    scene((3000, 600), (face, 1, centre)).save(tmp_path / "wide.bmp")
    photo = read_photo(tmp_path / "wide.bmp")
    landmarks = detect(photo)
    corner = np.array(centre) - np.array(face.size) / 2
    assert np.abs(landmarks - corner - detect(face)).max() < 7
    assert sharpness(align(photo, landmarks, 128)[0]) > 0.98 * sharpness(align(face, landmarks - corner, 128)[0])


@pytest.mark.parametrize("corner", [(0, 0), (900, 300)])
def test_a_large_photo_is_framed_as_a_small_one_is(face, corner):
    landmarks = np.array([[28, 52], [62, 50], [46, 70], [33, 88], [60, 87]]) * 8 + corner
    small = Image.new("RGB", (2000, 1400), "grey")
    small.paste(face.resize((face.width * 8, face.height * 8)), corner)
    large = Image.new("RGB", (2400, 1400), "grey")
    large.paste(small)
    crop, moved = align(large, landmarks, 128)
    expected_crop, expected_moved = align(small, landmarks, 128)
    assert np.abs(np.asarray(crop, int) - expected_crop).mean() < 0.5
    assert (moved == expected_moved).all()


def test_no_face_is_invented_in_blurred_noise(detector_name):
    aligned = Aligner.from_settings({"detector": detector_name, "master_size": 128}).load()
    generator = np.random.default_rng(0)
    for side in (32, 48, 64):
        noise = Image.fromarray(generator.integers(256, size=(8, 8, 3), dtype=np.uint8))
        with pytest.raises(UnusablePhoto, match=NO_FACE):
            aligned(noise.resize((side, side)))


def test_landmarks_that_coincide_are_no_face(face):
    with pytest.raises(UnusablePhoto, match=NO_FACE):
        align(face, np.ones((5, 2)), 64)
