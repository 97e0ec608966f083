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
def old_workspace(tmp_path, ray_cluster):
    shutil.unpack_archive(Path(__file__).parent.parent / "data/format-1.zip", tmp_path)
    return tmp_path


def test_it_opens_whole_and_gives_the_metrics_that_it_gave(old_workspace):
    before = contents(old_workspace)
    metrics = table(old_workspace, "metrics")
    assert "6 planned pairs" in verify(old_workspace).summary
    pairs(old_workspace, PAIRS)
    assert "nothing was missing" in generate(old_workspace, GENERATE).summary
    assert contents(old_workspace) == before
    evaluate(old_workspace, EVALUATE)
    new_rows = {row["metric"]: row for row in table(old_workspace, "metrics")}
    recomputed = []
    for old_row in metrics:
        new_row = new_rows[old_row["metric"]]
        recomputed.append({column: new_row[column] for column in old_row})
    assert recomputed == list(map(pytest.approx, metrics))


def test_it_grows_and_is_then_upgraded(old_workspace):
    morphs = table(old_workspace, "morphs")
    pairs(old_workspace, replace(PAIRS, count=8))
    generate(old_workspace, GENERATE)
    after = table(old_workspace, "morphs")
    assert len(after) == 8
    assert all(row in after for row in morphs)
    assert json.loads((old_workspace / "workspace.json").read_text())["format"] == 3
    assert "8 planned pairs" in verify(old_workspace).summary


def test_a_setting_that_its_model_lacks_counts_as_off(old_workspace):
    with pytest.raises(UserError, match="trained with bend"):
        train(old_workspace, replace(TRAIN, bend=0.01))


def test_its_checkpoint_resumes_to_its_model(old_workspace):
    model = old_workspace / "models/wali/model.safetensors"
    expected = load_snapshot(FileContents.read(model))
    model.unlink()
    train(old_workspace, TRAIN)
    resumed = load_snapshot(FileContents.read(model))
    assert (resumed.family, resumed.layout, resumed.training) == (expected.family, expected.layout, expected.training)
    for name, expected_value in vars(expected.generator).items():
        if isinstance(expected_value, torch.nn.Module):
            torch.testing.assert_close(
                getattr(resumed.generator, name).state_dict(), expected_value.state_dict(), rtol=0, atol=0
            )
        else:
            assert getattr(resumed.generator, name) == expected_value
