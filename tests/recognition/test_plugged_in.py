import sys

import pytest
import torch

from raymorph.errors import UserError
from raymorph.recognition.catalog import find_system, find_systems, find_weighted, parse_named_numbers
from raymorph.stages.embeddings.reading import load_for_scoring
from raymorph.storage.hashing import digest
from raymorph.views import MASTER
from tests import tiny

MODULE = """
from torch import nn
from raymorph.recognition.system import System
from tests import tiny

SEED, COMPARATOR = 0, "cosine"

def Make(): return tiny.system(SEED, COMPARATOR)
def bare(): return nn.Flatten()
def unflattened(): return System(nn.Identity(), Make().description)
def misfit(): return System(nn.Linear(5, 5), Make().description)

class BatchNormAct2d(nn.BatchNorm2d):
    def forward(self, x): return super().forward(x).relu()

def timm(): return System(nn.Sequential(nn.Conv2d(3, 4, 4, 4), BatchNormAct2d(4), nn.Flatten()), Make().description)

def detached():
    network = nn.Flatten()
    network.register_forward_hook(lambda _, inputs, output: output.detach())
    return System(network, Make().description)
"""


@pytest.fixture(autouse=True)
def module(tmp_path, monkeypatch):
    (tmp_path / "MyFr.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("MyFr", None)


def test_a_plug_in_keeps_its_case_and_takes_a_weight():
    assert parse_named_numbers(["MyFr:Make:1e-05", "DLIB:2", "a.b:c"], 1) == {"MyFr:Make": 1e-5, "dlib": 2, "a.b:c": 1}
    ((system, weight),) = find_weighted(["MyFr:Make:2"])
    assert (system.name, weight, system.file.origin.name) == ("MyFr:Make", 2, "MyFr.py")
    assert system.load()(tiny.images(2), MASTER).equal(tiny.system()(tiny.images(2), MASTER))
    assert [system.name for system in find_systems(["MyFr:Make", "DLIB", "dlib", "MyFr:Make"])] == ["MyFr:Make", "dlib"]
    assert [system.name for system in find_systems([])] == ["dlib"]
    with pytest.raises(UserError, match="needs a number"):
        parse_named_numbers(["MyFr:Make"])


@pytest.mark.parametrize("change", [{"SEED": 1}, {"COMPARATOR": "euclidean"}])
def test_a_changed_plug_in_has_another_key_and_a_worker_refuses_it(change):
    on_driver = find_system("MyFr:Make")
    vars(sys.modules["MyFr"]).update(change)
    assert find_system("MyFr:Make").key != on_driver.key
    with pytest.raises(UserError, match="not the same on a worker"):
        on_driver.load()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("MyFr:make", "cannot be loaded .AttributeError"),
        ("MyFr:bare", "must return a raymorph.recognition.system.System"),
        ("MyFr:unflattened", r"must give \(2, length\)"),
        ("MyFr:misfit", "cannot embed an image"),
    ],
)
def test_an_unusable_plug_in_is_explained(name, message):
    with pytest.raises(UserError, match=message):
        find_system(name)


def test_a_plug_in_with_no_gradient_can_score_but_not_be_optimised_against():
    assert load_for_scoring(find_system("MyFr:detached"))(tiny.images(2), MASTER).shape == (2, 3 * 16 * 16)
    with pytest.raises(UserError, match="cannot be optimised against: its embeddings have no gradient"):
        find_weighted(["MyFr:detached"])


@pytest.mark.parametrize(("name", "keeps_its_key"), [("MyFr:Make", True), ("MyFr:timm", False)])
def test_scores_are_the_plain_networks_and_only_wrongly_stored_embeddings_are_dropped(name, keeps_its_key):
    system = find_system(name)
    images = tiny.images(3)
    torch.testing.assert_close(load_for_scoring(system)(images, MASTER), system.load()(images, MASTER))
    key = digest(system.sha256, system.description.key_fields())
    assert (system.record() == {"name": name, "sha256": system.sha256, "key": key, "weight": 1.0}) == keeps_its_key


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_plug_in_can_be_found_with_gradients_off(mode):
    with mode():
        assert find_system("MyFr:Make").why_no_gradient is None
