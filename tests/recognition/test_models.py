"""The built-in systems with their real weights, on real faces."""

import shutil

import dlib
import numpy as np
import pytest
import torch

from raymorph.errors import UserError
from raymorph.faces.alignment import align
from raymorph.faces.detection import DLIB_WEIGHTS, Dlib
from raymorph.faces.photos import list_folder, read_photo
from raymorph.recognition import dlib_resnet
from raymorph.recognition.catalog import find_system, find_weighted, installed_names
from raymorph.recognition.system import similarity
from raymorph.storage import png
from raymorph.views import DLIB_CHIP, MASTER, cut


def masters(folder, sources):
    """The crops in which a face is found, and their sources."""
    detect = Dlib(DLIB_WEIGHTS.find())
    crops = {}
    for source in sources:
        photo = read_photo(folder / source)
        landmarks = detect(photo)
        if landmarks is not None:
            crops[source] = png.encode(align(photo, landmarks, 192)[0])
    return png.decode(crops.values()), list(crops)


@pytest.fixture(scope="module")
def orl_faces(orl):
    return masters(orl, list_folder(orl).photos)


@pytest.fixture(scope="module")
def frll_faces(frll):
    return masters(frll, list_folder(frll).photos)


@pytest.fixture(params=["dlib", "mobilefacenet", "sface"])
def name(request):
    if request.param != "dlib":
        request.getfixturevalue("real_weights")
    return request.param


def scores(name, images, subjects):
    """The genuine scores, and the impostor scores from the highest down."""
    system = find_system(name).load().fast(torch.float32)
    embeddings = torch.cat([system(batch, MASTER) for batch in images.split(16)])
    a, b = np.triu_indices(len(images), 1)
    values = similarity(embeddings[a], embeddings[b], system.comparator).numpy()
    same = subjects[a] == subjects[b]
    return values[same], np.sort(values[~same])[::-1]


@pytest.mark.slow
def test_the_port_equals_dlib(orl_faces):
    installed = find_system("dlib")
    faces, _ = orl_faces
    chips = torch.cat([cut(faces[::80], MASTER, DLIB_CHIP, 150), torch.rand(2, 3, 150, 150)])
    chips[0, 0] *= 0.6  # ORL is grey; this shows the colour order.
    pixels = png.to_uint8(chips)
    reference = dlib.face_recognition_model_v1(str(dlib_resnet.WEIGHTS.find()))
    expected = [reference.compute_face_descriptor(chip.permute(1, 2, 0).contiguous().numpy()) for chip in pixels]
    assert np.abs(installed.load()(pixels / 255, DLIB_CHIP).numpy() - np.array(expected)).max() < 1e-5


@pytest.mark.slow
def test_the_fast_network_gives_the_plain_ones_embeddings_and_gradients(name, orl_faces):
    plain = find_system(name).load()
    faces, _ = orl_faces

    def run(system):
        images = faces[:30:10].clone().requires_grad_()
        embeddings = system(images, MASTER)
        return embeddings.detach(), torch.autograd.grad(embeddings[:, :64].sum(), images)[0].flatten(1)

    embeddings, gradients = run(plain)
    for dtype, distance, alignment in ((torch.float32, 1e-4, 0.999), (torch.bfloat16, 0.08, 0.9)):
        fast = plain.fast(dtype)
        assert fast.network.network is not plain.network.network  # The rewrite passed its check.
        fast_embeddings, fast_gradients = run(fast)
        assert (fast_embeddings - embeddings).norm(dim=1).max() < distance
        assert torch.cosine_similarity(fast_gradients, gradients).min() > alignment


@pytest.mark.slow
def test_orl_is_told_apart(name, orl_faces):
    images, sources = orl_faces
    assert len(sources) >= 396
    genuine, impostors = scores(name, images, np.array([source.split("/")[0] for source in sources]))
    false_non_match_rates = np.arange(len(genuine)) / len(genuine)
    false_match_rates = (impostors > np.sort(genuine)[:, None]).mean(1)
    equal_error_rate = np.maximum(false_non_match_rates, false_match_rates).min()
    assert equal_error_rate < {"dlib": 0.0034, "mobilefacenet": 0.0018, "sface": 0.0006}[name] + 0.002


def test_frll_gives_the_known_threshold_and_no_false_non_match(name, frll_faces):
    images, sources = frll_faces
    assert len(sources) == 204
    genuine, impostors = scores(name, images, np.array([source.split("/")[-1][:3] for source in sources]))
    limit = impostors[len(impostors) // 1000]
    assert limit == pytest.approx({"dlib": -0.503, "mobilefacenet": 0.388, "sface": 0.408}[name], abs=0.02)
    assert genuine.min() > limit


def test_only_dlib_comes_installed():
    assert installed_names() == ["dlib"]
    with pytest.raises(UserError, match=r"mobilefacenet\.pt is not in .* get it from https://"):
        find_system("MobileFaceNet")


def test_weights_cut_in_half_are_refused_by_name(real_weights, own_weights):
    data = (real_weights / "mobilefacenet.pt").read_bytes()
    (own_weights / "mobilefacenet.pt").write_bytes(data[: len(data) // 2])
    with pytest.raises(UserError, match=r"mobilefacenet\.pt is damaged"):
        find_system("mobilefacenet")


def test_a_relative_weights_folder_is_pinned_before_workers_change_directory(real_weights, tmp_path, monkeypatch):
    shutil.copy(real_weights / "mobilefacenet.pt", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAYMORPH_WEIGHTS", ".")
    assert find_system("mobilefacenet").file.origin == tmp_path.resolve() / "mobilefacenet.pt"


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["dlip"], 'did you mean "dlib"'),
        (["dlib:two"], "needs a number"),
        (["dlib:0"], "above 0"),
        (["dlib", "DLIB:2"], "twice"),
    ],
)
def test_bad_system_names_are_explained(entries, message):
    with pytest.raises(UserError, match=message):
        find_weighted(entries)
