import itertools
import json
import subprocess
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import yaml

from raymorph.cli import main
from raymorph.errors import UserError
from raymorph.faces.detection import HogDetector
from raymorph.metrics.objective import objective
from raymorph.recognition.catalog import find_system
from raymorph.settings import Sweep
from raymorph.stages.sweep import sweep
from raymorph.stages.sweep.preparation import choose_judge
from raymorph.storage import png
from raymorph.views import MASTER, TIGHT, cut
from raymorph.workspace.sweeps import Trial, stored_trials
from tests.harms import HARMS, assert_verify_names, repaired
from tests.tiny import ONE, TINY, contents, table

SWEEP = Sweep(trials=5, steps=4, pairs=8, fresh_seeds=1, **ONE)
# Long enough for faces that the detector finds.
TRAIN = replace(TINY.train, widths=(32, 16), steps=250, learning_rate=0.005, collage=0, checkpoint_every=500)


def test_the_objective_by_hand():
    distances = np.array([[0.2, 0.4], [0.6, 0.1], [0.9, 0.1], [0, 0]])
    confidences = np.array([1, 0.25, 1, -0.1])
    expected = {"objective": (0.75 + 0.4375 / 2) / 4, "likeness": (0.75 + 0.4375 + 1) / 4, "faceness": 2.5 / 4}
    assert objective(distances, 0.8, confidences) == pytest.approx(expected)


def test_a_perfect_match_that_is_no_face_scores_nothing(finished):
    (face,) = cut(png.decode([table(finished, "faces")[0]["image"]]), MASTER, TIGHT, 64)
    pictures = face, face.flip(1), torch.rand(3, 64, 64, generator=torch.Generator().manual_seed(0))
    confidences = (np.array([HogDetector().confidence(png.to_pil(picture))]) for picture in pictures)
    assert [objective(np.zeros((1, 2)), 1, confidence)["objective"] for confidence in confidences] == [1, 0, 0]


def test_a_trial_below_the_median_at_its_rung_is_behind():
    trials = [
        Trial({"fr": n}, 0, "search", 0, reports=[{"objective": n}, {"objective": 9}][: 1 + n % 2]) for n in range(5)
    ]
    assert [trials[n].is_behind(trials) for n in (0, 2, 4)] == [True, False, False]
    assert not trials[0].is_behind(trials[:2])


def test_the_judge_is_outside_the_training_loss(real_weights):
    loss_systems = [find_system(name).record() for name in ("dlib", "sface")]
    assert choose_judge(None, loss_systems).name == "mobilefacenet"


def test_a_base_that_has_seen_fr_losses_is_refused(workspace):
    with pytest.raises(UserError, match='"wali" has seen FR losses'):
        sweep(workspace, replace(SWEEP, base="wali"), TINY.train)


def test_a_killed_sweep_goes_on_and_leaves_settings_that_train_takes(workspace, tmp_path, capsys):
    folder = workspace / "sweeps/gamma"
    config = tmp_path / "sweep.yaml"
    config.write_text(yaml.safe_dump({"sweep": asdict(SWEEP), "train": asdict(TRAIN)}))
    with subprocess.Popen([sys.executable, "-m", "raymorph", "sweep", workspace, "--config", config]) as process:
        while len(stored_trials(folder)) < 3 and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    before = stored_trials(folder)
    assert {"running", "finished"} <= {trial.status for trial in before}
    assert json.loads((folder / "base/training.json").read_text())["systems"] == []

    assert "The best of 5 trials" in sweep(workspace, SWEEP, TRAIN).summary
    assert capsys.readouterr().out == ""
    after = stored_trials(folder)
    assert all(trial in after for trial in before if trial.status != "running")
    rows = pq.read_table(folder / "trials.parquet").to_pylist()
    assert {trial.name for trial in before} <= {row["trial"] for row in rows if row["status"] != "running"}
    assert sorted(row["purpose"] for row in rows) == ["ones", *["search"] * 5, "winner"]
    assert all((row["step"] == 4) == (row["status"] == "finished") for row in rows)
    assert png.open_png((folder / "plots.png").read_bytes()).width > 1000

    finished = (row for row in rows if (row["purpose"], row["status"]) == ("search", "finished"))
    best = max(finished, key=lambda row: row["objective"])
    main(["train", str(workspace), "--config", str(folder / "best.yaml"), "--print-settings"])
    assert yaml.safe_load(capsys.readouterr().out)["train"]["gamma"]["fr_morph"] == best["gamma_fr_morph"]
    with pytest.raises(UserError, match="steps 4, not 5"):
        sweep(workspace, replace(SWEEP, steps=5), TRAIN)
    assert_no_loss_goes_unnoticed(workspace, tmp_path, capsys)


def assert_no_loss_goes_unnoticed(workspace, tmp_path, capsys):
    """For each kind of file in the finished sweep."""
    restored = [f"sweeps/gamma/{kind}" for kind in ("sweep.json", "best.yaml", "trials/*.json", "base/training.json")]
    remade = ["sweeps/gamma/trials.parquet", "sweeps/gamma/plots.png"]
    gone = ["sweeps/gamma/base/*.safetensors", "sweeps/**/samples.png", "sweeps/**/tensorboard/*"]
    kinds = [*restored, *remade, *gone]
    assert set(filter(Path.is_file, workspace.glob("sweeps/**/*"))) == {p for k in kinds for p in workspace.glob(k)}
    for kind, harm in itertools.product(kinds, HARMS):
        assert_verify_names(workspace, kind, harm, capsys)
    assert repaired(workspace, tmp_path / "gone", gone, capsys)[1:] == (set(), True)
    copy, advised, is_gone = repaired(workspace, tmp_path / "back", [*restored, *remade], capsys)
    assert (advised, is_gone) == ({"sweep"}, False)
    sweep(copy, SWEEP, TRAIN)
    assert contents(copy / "sweeps") == contents(workspace / "sweeps")
