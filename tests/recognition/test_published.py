"""The systems whose real weights tests cannot have, against what their authors' code gave for seeded weights."""

import argparse
import sys
import types
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch

from raymorph.errors import UserError
from raymorph.recognition import facenet, pocketnet, vggface
from raymorph.recognition import margin_models as margin
from raymorph.recognition.catalog import BUILT_IN, find_system, installed_names
from raymorph.views import ARCFACE
from tests.recognition import seeded

# The digests are of the names and shapes in the authors' own networks, and the numbers are their outputs.
AUTHORS = {
    "arcface": (partial(margin.INSIGHTFACE.port, 18), "ad423aa160b9", [-0.48519, 2.33007, 0.98952, 2.1646]),
    "arcface of facexlib": (partial(margin.FACEXLIB.port, 50), "1dc9ce7f146c", [1.62815, -1.08277, -0.90758, 0.14115]),
    "elasticface": (partial(margin.INSIGHTFACE.port, 100), "2d6dd751a927", [0.46959, 1.14488, 0.63158, 0.66605]),
    "curricularface": (partial(margin.CURRICULARFACE.port, 50), "32399d8184be", [-0.26981, -1.2009, 0.79005, -0.45578]),
    "magface": (partial(margin.MAGFACE.port, 18), "9b7b51f432b2", [-0.93674, -0.24688, -0.9575, 0.00516]),
    "magface of dp": (
        partial(margin.MAGFACE_ONE_NODE.port, 18),
        "8cb5d1586ebf",
        [0.1529, -1.07651, -0.35218, -1.60079],
    ),
    "adaface": (partial(margin.ADAFACE.port, 18), "c139407705c7", [-1.39168, -1.45622, -1.29731, -1.1588]),
    "adaface of hub": (partial(margin.ADAFACE_HUB.port, 18), "4cd426e43922", [-2.83417, -1.40827, -0.12693, -1.41048]),
    "facenet": (facenet.port, "176ab7bd76ef", [0.15688, 0.3917, 0.15383, 0.51859]),
    "pocketnet": (pocketnet.port, "5627cfed7591", [-0.63059, -0.17328, -0.07662, -0.37973]),
    "vggface": (vggface.port, "be891bd02293", [1.54727, 1.46778, 1.52656, 0.8831]),
}
CLASSIFIERS = {"magface": "fc.weight", "adaface": "head.kernel", "facenet": "logits.bias", "vggface": "fc8.bias"}
EACH_KIND_OF_LAYER = ("arcface of facexlib", "magface", "facenet", "pocketnet", "vggface")


def file_of(name, folder):
    return folder / list(BUILT_IN[name].weights.sha256)[-1]


def hollow(case):
    """Tensors with the case's keys and shapes, which make a file of only a few kilobytes."""
    port, _, _ = AUTHORS[case]
    return {key: torch.ones(()).expand(shape) for key, shape in port().shapes().items()}


@pytest.mark.parametrize("case", AUTHORS)
@pytest.mark.slow
def test_a_system_equals_its_authors_and_so_does_its_fast_form(case, tmp_path):
    port, digest, expected = AUTHORS[case]
    name = case.split()[0]
    path = tmp_path / "published"
    layout = port().shapes()
    _, description, load = BUILT_IN[name]
    assert seeded.layout_digest(layout) == digest
    state = seeded.weights(layout)
    if case in CLASSIFIERS:
        state[CLASSIFIERS[case]] = torch.ones(9)
    if case == "adaface of hub":
        safetensors.torch.save_file(state, path)
    else:
        stored = {"epoch": 25, "state_dict": state} if name in ("magface", "adaface") else state
        torch.save(stored, path, _use_new_zipfile_serialization=name not in ("curricularface", "facenet", "vggface"))
    system = load(path, description)
    images = seeded.pictures(description.size).permute(0, 3, 1, 2) / 255
    path.unlink()
    assert description.view == ((0.099, 0.145, 0.802) if name == "facenet" else ARCFACE)
    embeddings = system(images, description.view)
    assert seeded.summary(embeddings) == pytest.approx(expected, abs=1e-4)

    if case in EACH_KIND_OF_LAYER:
        image = images[:1].clone().requires_grad_()
        fast = system.fast(torch.float32)(image, description.view)
        assert (fast - embeddings[0]).norm() < 1e-4
        (gradient,) = torch.autograd.grad(fast[0] @ embeddings[1], image)
        assert 0 < gradient.norm() < torch.inf


@pytest.mark.parametrize(
    ("case", "name", "likeness"),
    [
        ("arcface", "magface", "arcface or elasticface"),
        ("arcface of facexlib", "elasticface", "arcface"),
        ("arcface of facexlib", "curricularface", "arcface"),
        ("curricularface", "arcface", "curricularface"),
        ("magface", "arcface", "magface"),
        ("adaface", "curricularface", "adaface"),
        ("pocketnet", "elasticface", "pocketnet"),
        ("facenet", "vggface", "facenet"),
        ("vggface", "adaface", "vggface"),
    ],
)
def test_another_models_file_is_refused_by_name(own_weights, case, name, likeness):
    path = file_of(name, own_weights)
    torch.save(hollow(case), path)
    with pytest.raises(UserError, match=f"^{path} is not {name}: it looks like {likeness};"):
        find_system(name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bn2.running_var": None}, 'lacks "bn2.running_var"'),
        ({"layer1.0.se_block.fc1.weight": torch.ones(4)}, 'has an unknown "layer1.0.se_block.fc1.weight"'),
        ({"fc.bias": torch.ones(128)}, r'"fc.bias" has the shape \(128,\), not \(512,\)'),
    ],
)
def test_a_file_is_never_loaded_in_part(own_weights, change, message):
    torch.save(hollow("arcface") | change, own_weights / "arcface.pth")
    with pytest.raises(UserError, match=message):
        find_system("arcface")


def test_lightnings_bookkeeping_is_passed_over_without_lightning(own_weights, monkeypatch):
    module = types.ModuleType("pytorch_lightning.callbacks.model_checkpoint")
    module.ModelCheckpoint = type("ModelCheckpoint", (), {"__module__": module.__name__})
    extras = {"callbacks": {module.ModelCheckpoint: {"best": np.float64(0.9)}}, "flags": argparse.Namespace(lr=0.1)}
    with monkeypatch.context() as patch:
        for name in ("pytorch_lightning", module.__name__):
            patch.setitem(sys.modules, name, module)
        torch.save({"state_dict": hollow("adaface"), **extras}, own_weights / "adaface.ckpt")
    assert installed_names() == ["dlib", "adaface"]
    assert find_system("AdaFace").description.channels == "bgr"


def test_any_other_object_and_a_cut_file_are_refused(own_weights):
    path = own_weights / "pocketnet.pth"
    torch.save(hollow("pocketnet") | {"folder": own_weights}, path)
    for data in (path.read_bytes(), path.read_bytes()[:999], b"<html>Sign in</html>", b""):
        path.write_bytes(data)
        with pytest.raises(UserError, match=f"^{path} cannot be read as pocketnet"):
            find_system("pocketnet")


def test_stored_embeddings_keep_their_keys(real_weights):
    keys = [find_system(name).key for name in ("dlib", "mobilefacenet", "sface")]
    assert keys == ["9ac4278aec84109962f3", "392030d1ac0fb1a21005", "8a08204e54d5496e1ea0"]
