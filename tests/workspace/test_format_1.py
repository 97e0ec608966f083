"""data/format-1.zip is a workspace of release 0.1.0, from twelve ORL photos (AT&T Laboratories Cambridge)."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from raymorph.errors import UserError
from raymorph.families.snapshot import load_snapshot
from raymorph.presets import PRESETS
from raymorph.stages.evaluate import evaluate
from raymorph.stages.generate import generate
from raymorph.stages.pairs import pairs
from raymorph.stages.train import train
from raymorph.stages.verify import verify
from raymorph.storage.contents import FileContents
from tests.tiny import contents, table

DEMO = PRESETS["demo"]
PAIRS = replace(DEMO.pairs, count=6, per_subject_pair=2)
TRAIN = replace(DEMO.train, size=32, latent=4, widths=(4,), steps=2, batch=4)
GENERATE = replace(DEMO.generate, face_passes=1, morph_passes=1, precision="float32", pull=900, whiten=False)
EVALUATE = replace(DEMO.evaluate, fmr=0.1, media=("digital",))


@pytest.fixture
def old(tmp_path, ray_cluster):
    shutil.unpack_archive(Path(__file__).parent.parent / "data/format-1.zip", tmp_path)
    return tmp_path


def test_it_opens_whole_and_gives_the_metrics_that_it_gave(old):
    before, metrics = contents(old), table(old, "metrics")
    assert "6 planned pairs" in verify(old).summary
    pairs(old, PAIRS)
    assert "nothing was missing" in generate(old, GENERATE).summary
    assert contents(old) == before
    evaluate(old, EVALUATE)
    again = {row["metric"]: row for row in table(old, "metrics")}
    assert [{name: again[row["metric"]][name] for name in row} for row in metrics] == list(map(pytest.approx, metrics))


def test_it_grows_and_is_then_upgraded(old):
    morphs = table(old, "morphs")
    pairs(old, replace(PAIRS, count=8))
    generate(old, GENERATE)
    after = table(old, "morphs")
    assert len(after) == 8
    assert all(row in after for row in morphs)
    assert json.loads((old / "workspace.json").read_text())["format"] == 3
    assert "8 planned pairs" in verify(old).summary


def test_a_setting_that_its_model_lacks_counts_as_off(old):
    with pytest.raises(UserError, match="trained with bend"):
        train(old, replace(TRAIN, bend=0.01))


def test_its_checkpoint_resumes_to_its_model(old):
    model = old / "models/wali/model.safetensors"
    expected = load_snapshot(FileContents.read(model))
    model.unlink()
    train(old, TRAIN)
    found = load_snapshot(FileContents.read(model))
    assert (found.family, found.latent, found.training) == (expected.family, expected.latent, expected.training)
    for name, own in vars(expected.generator).items():
        if isinstance(own, torch.nn.Module):
            torch.testing.assert_close(getattr(found.generator, name).state_dict(), own.state_dict(), rtol=0, atol=0)
        else:
            assert getattr(found.generator, name) == own
