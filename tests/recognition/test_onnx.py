import warnings

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from raymorph.errors import UserError
from raymorph.morphing.two_phase import Search, TwoPhase
from raymorph.recognition.catalog import find_system, installed_names
from raymorph.views import ARCFACE
from tests import tiny

DESCRIPTION = "size: 16\nchannels: bgr\nmean: [100, 120, 140]\nstd: 64\n"


class Network(nn.Module):
    """The layers that FR backbones are made of."""

    def __init__(self, form):
        super().__init__()
        torch.manual_seed(0)
        self.form = form
        self.squeeze = nn.Conv2d(8, 8, 1)
        self.out = nn.Linear(128, 6)
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.PReLU(8), nn.BatchNorm2d(8), nn.MaxPool2d(2))
        self.token = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 16), nn.GELU())

    def forward(self, x):
        x = self.body(x.permute(0, 3, 1, 2) if self.form == "channels last" else x)
        x = (x * self.squeeze(x.mean((2, 3), keepdim=True)).sigmoid()).flatten(2)
        if self.form == "attention":
            x = (x @ x.transpose(1, 2)).softmax(-1) @ self.token(x)
        return nn.functional.normalize(self.out(x.reshape(1, -1) if self.form == "batch of one" else x.flatten(1)))


def install(folder, form="plain", opset=13, description=DESCRIPTION):
    example = torch.zeros((1, 16, 16, 3) if form == "channels last" else (1, 3, 16, 16))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Network(form).eval(), (example,), folder / "mine.onnx", opset_version=opset, dynamo=False)
    (folder / "mine.yaml").write_text(description)


@pytest.mark.parametrize(
    ("form", "opset"),
    [("plain", 11), ("plain", 18), ("channels last", 13), ("batch of one", 17), ("attention", 17), ("attention", 20)],
)
@pytest.mark.slow
def test_a_users_model_scores_as_onnx_runtime_does_and_can_be_optimised_against(own_weights, form, opset):
    install(own_weights, form, opset)
    assert installed_names() == ["dlib", "mine"]
    system = find_system("mine").load()
    crops = tiny.images(3, 16)
    session = onnxruntime.InferenceSession(own_weights / "mine.onnx")
    for crop, embedding in zip(crops, system(crops, ARCFACE), strict=True):
        pixels = ((255 * crop.permute(1, 2, 0).numpy()[None, ..., ::-1] - [100, 120, 140]) / 64).astype(np.float32)
        feed = pixels if form == "channels last" else pixels.transpose(0, 3, 1, 2)
        assert np.allclose(embedding, session.run(None, {session.get_inputs()[0].name: feed})[0][0], atol=1e-5)

    search = Search(optimiser="fast", face_passes=0, morph_passes=20, pixel_weight=1, precision="bfloat16")
    morpher = TwoPhase(tiny.generator(), [(system, 1)], search)
    faces = morpher.invert(tiny.images(4))
    a = faces[:2]
    b = faces[2:]
    targets = morpher.worst_cases(a.embeddings, b.embeddings)
    before = morpher.loss(morpher.with_passes(0, 0).morph(a, b), targets).sum()
    after = morpher.loss(morpher.morph(a, b), targets).sum()
    assert after < 0.8 * before


def test_the_description_is_part_of_the_key(own_weights):
    install(own_weights)
    key = find_system("mine").key
    (own_weights / "mine.yaml").write_text("\ufeff" + DESCRIPTION.replace("size", "Size").replace("\n", "\r\n"))
    assert find_system("mine").key == key
    (own_weights / "mine.yaml").write_text(DESCRIPTION.replace("bgr", "rgb"))
    assert find_system("mine").key != key


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (DESCRIPTION.replace("channels: bgr\n", ""), r"mine\.yaml: channels: field required"),
        (DESCRIPTION + "colour: red", "colour: no such setting"),
        (DESCRIPTION + "comparator: euclidean", "add impostor_distance"),
        (DESCRIPTION.replace("16", "32"), r"mine\.onnx cannot be used"),
        ("size: [", "not valid YAML"),
    ],
)
def test_a_wrong_description_is_explained(own_weights, description, message):
    install(own_weights, description=description)
    with pytest.raises(UserError, match=message):
        find_system("mine")


def test_a_truncated_model_is_refused_by_name(own_weights):
    install(own_weights)
    (own_weights / "mine.onnx").write_bytes((own_weights / "mine.onnx").read_bytes()[:500])
    with pytest.raises(UserError, match=r"mine\.onnx cannot be used"):
        find_system("mine")
