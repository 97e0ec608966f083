"""The reference detectors, and how `detect` chooses among them."""

import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.svm import SVC

from raymorph.errors import UserError
from raymorph.mad.detectors import DETECTORS
from raymorph.mad.detectors.interface import Examples, LabelledExamples
from raymorph.mad.detectors.svm import fit_svm, svm_scores
from raymorph.settings import Detect
from raymorph.stages.detect import detect
from raymorph.storage import png
from tests.mad.drawn import add_morphs, add_people, in_this_process, run_of
from tests.tiny import contents, images, table


def saved_and_loaded(tensors):
    return safetensors.torch.load(safetensors.torch.save(tensors))


@pytest.mark.parametrize("spread", [1, 0])
def test_an_svms_tensors_give_scikit_learns_scores(spread):
    vectors = spread * np.random.default_rng(0).normal(size=(90, 40)).astype(np.float32)
    train, test = np.split(vectors, [60])
    is_attack = np.arange(60) % 3 == 0
    expected = SVC(class_weight="balanced").fit(train, is_attack).decision_function(test)
    svm = saved_and_loaded(fit_svm(train, is_attack))
    np.testing.assert_allclose(svm_scores(svm, test), expected, rtol=0, atol=1e-12)


def test_equal_vectors_get_exactly_equal_scores_from_an_svm():
    vectors = np.random.default_rng(0).normal(size=(61, 944)).astype(np.float32)
    svm = fit_svm(vectors, np.arange(61) % 2 == 0)
    assert len(set(svm_scores(svm, vectors[[7] * 37]))) == 1


def test_the_resnet_learns_a_texture(real_weights):
    resnet = DETECTORS["resnet18"]
    noise = torch.randn(48, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    noise[::2] = 0
    features = [resnet.features(png.to_pil(image), None) for image in images(48, 64) + 0.1 * noise]
    train = LabelledExamples(features[:32], probes=None, attacks=["", "noisy"] * 16)
    learned = saved_and_loaded(resnet.fit(train, Detect(steps=15), resnet.weights.find()))
    scores = resnet.score(learned, Examples(features[32:], probes=None))
    assert scores[::2].max() < scores[1::2].min()


@pytest.fixture
def morphed(drawn):
    """A workspace with morphs in two splits, and no probes."""
    for split in ("train", "test"):
        add_morphs(drawn, run_of("wali"), add_people(drawn, "people", split, 3))
    return drawn.root


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet", 'no detector "resnet"; did you mean "resnet18"'),
        ("xyz", 'no detector "xyz"; choose among lbp, differential, resnet18'),
        ("differential", "the differential detector cannot run: it needs probe photos"),
    ],
)
def test_a_detector_that_is_unknown_or_cannot_run_is_refused_before_any_work(morphed, name, message):
    before = contents(morphed)
    with pytest.raises(UserError, match=message):
        detect(morphed, Detect(detectors=("lbp", name)))
    assert contents(morphed) == before


def test_by_default_the_detectors_that_cannot_run_are_left_out(morphed, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RAYMORPH_WEIGHTS", str(tmp_path))
    detect(morphed, Detect(reconstructions=0))
    assert {row["detector"] for row in table(morphed, "detector_scores")} == {"lbp"}
    printed = "".join(capsys.readouterr())
    assert "differential is left out: it needs probe photos" in printed
    assert "first run: raymorph weights resnet18 --download" in printed


@pytest.mark.parametrize(("asked", "taken"), [(None, 0), (0.5, 0.5)])
def test_a_detector_that_uses_no_gpu_takes_none_unless_told_to(morphed, monkeypatch, asked, taken):
    gpu_shares = []

    def recording(workspace, make_worker, shards, resources, *_):
        gpu_shares.append(resources.gpus_per_worker)
        return in_this_process(workspace, make_worker, shards)

    monkeypatch.setattr("raymorph.stages.detect.reference.run_shards", recording)
    detect(morphed, Detect(detectors=("lbp",), reconstructions=0, gpus_per_worker=asked))
    assert gpu_shares == [taken, taken]


@pytest.mark.slow
def test_the_workers_do_not_load_matplotlib():
    check = "import sys, raymorph.stages.detect.workers; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
