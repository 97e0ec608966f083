"""The system that judged a sweep, when a model with the sweep's γ is evaluated."""

import json
from dataclasses import asdict

import pytest
import yaml

from raymorph.errors import Damaged
from raymorph.recognition.catalog import find_system
from raymorph.stages.evaluate import evaluate
from raymorph.training.wali_settings import SWEPT
from raymorph.workspace import pair_sets
from raymorph.workspace.sweeps import Trial, sweep_judges
from tests.tiny import TINY, table


def gamma(value):
    return dict.fromkeys(SWEPT, value)


def store_sweep(root, judge, starting, proposed, winner):
    folder = root / "sweeps/gamma"
    for began, tried in enumerate([starting, gamma(1.0), *proposed]):
        Trial(tried, 0, "search", began, "finished").store(folder)
    record = {"settings": {"train": {"gamma": starting}}, "judge": judge}
    (folder / "sweep.json").write_text(json.dumps(record | {"systems": [], "training_steps": 1, "pairs": []}))
    (folder / "best.yaml").write_text(yaml.safe_dump({"train": {"gamma": winner}}))
    return folder


@pytest.mark.parametrize(
    ("winner", "trained_with", "is_selected"),
    [
        pytest.param(0.12345, 0.12345, True, id="the winner"),
        pytest.param(0.12345, 0.12, True, id="the winner as it was printed"),
        pytest.param(0.12345, 0.6789, True, id="the winner before more trials"),
        pytest.param(0.5, 0.5, True, id="the starting values, which won"),
        pytest.param(0.12345, 0.5, False, id="the starting values, which lost"),
        pytest.param(0.12345, 1, False, id="ones"),
        pytest.param(0.12345, 0.3, False, id="values that were not tried"),
    ],
)
def test_a_model_is_matched_with_the_sweep_that_chose_its_gamma(tmp_path, winner, trained_with, is_selected):
    store_sweep(tmp_path, {"name": "sface"}, gamma(0.5), [gamma(0.6789), gamma(0.12345)], gamma(winner))
    training = {"settings": {"gamma": gamma(trained_with) | {"edges": 4}}}
    assert sweep_judges(tmp_path, training) == ([{"name": "sface"}] if is_selected else [])


@pytest.mark.parametrize("name", ["sweep.json", "best.yaml"])
def test_a_damaged_sweep_is_named(tmp_path, name):
    folder = store_sweep(tmp_path, {"name": "sface"}, gamma(0.5), [], gamma(0.5))
    (folder / name).write_text("{}")
    with pytest.raises(Damaged, match=r"sweeps/gamma.* damaged"):
        sweep_judges(tmp_path, {"settings": {"gamma": gamma(0.5)}})


def test_the_judge_is_labelled_as_used_for_selection(workspace, monkeypatch, capsys):
    def labels():
        evaluate(workspace, TINY.evaluate)
        return {row["selection"] for row in table(workspace, "metrics") if row["metric"] in ("mmpmr", "gmap", "map")}

    monkeypatch.setattr(pair_sets.PairSet, "chosen_by", [])  # dlib chose these pairs too.
    assert labels() == {False}
    trained_with = asdict(TINY.train.gamma)
    store_sweep(workspace, find_system("dlib").record(), gamma(0.5), [], trained_with)
    assert labels() == {True}
    assert "dlib (white box, judged the sweep)" in capsys.readouterr().err
    assert "wali, sweep judged by dlib" in (workspace / "report.html").read_text()
