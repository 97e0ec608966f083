import json
from dataclasses import replace

import pytest

from raymorph.cli import main
from raymorph.morphing.methods import wali
from raymorph.morphing.two_phase_method import DEFAULTS
from raymorph.stages.bench.quality import Quality, is_equal
from tests.tiny import contents

PAPER = Quality(loss=0.5, face_found=1.0, black_box={"sface": 0.3})


@pytest.mark.parametrize(
    ("changes", "equal"),
    [
        ({"loss": 0.509}, True),
        ({"loss": 0.511}, False),
        ({"face_found": 0.98}, True),
        ({"face_found": 47 / 48}, False),
        ({"black_box": {"sface": 0.291}}, True),
        ({"black_box": {"sface": 0.289}}, False),
    ],
)
def test_equal_quality_has_three_conditions(changes, equal):
    assert is_equal(replace(PAPER, **changes), PAPER) == equal


def test_bench_prints_consistent_json_and_writes_nothing(workspace, monkeypatch, capsys):
    two_passes = {"face_passes": 2, "morph_passes": 2}
    monkeypatch.setitem(DEFAULTS, "paper", DEFAULTS["paper"]._replace(**two_passes))
    monkeypatch.setattr(wali, "WHITENED_PASSES", two_passes)
    before = contents(workspace)
    main(["bench", str(workspace), "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["speedup"] == pytest.approx(result["morphs_per_second"] / result["baseline_morphs_per_second"])
    assert result["loss_ratio"] == pytest.approx(result["quality"]["loss"] / result["baseline_quality"]["loss"])
    assert [point["morph_passes"] for point in result["curve"]] == [0, 1, 2, 3]
    assert (result["curve"][2]["speedup"], result["curve"][2]["quality"]) == (result["speedup"], result["quality"])
    assert result["curve"][0]["quality"]["loss"] > result["curve"][3]["quality"]["loss"]
    assert contents(workspace) == before
