"""A copy of the package gets a generator family, two methods and a detector, each by one file and one line."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import raymorph
from raymorph.storage import png
from tests.tiny import table

HERE = Path(__file__).parent
RUN_COMMANDS = """
import json, sys
from raymorph.cli import main
from raymorph.stages.cluster import shared_cluster

with shared_cluster():
    for command in json.loads(sys.argv[1]):
        main(command)
"""


def register(package, name, source, attribute):
    """Writes the file, and adds its line, with the import, to the dict in its package's __init__.py."""
    (package / f"{name}.py").write_text(source)
    registry = package / "__init__.py"
    module = ".".join(package.parts[package.parts.index("raymorph", -3) :])
    text = registry.read_text().replace("\nfrom raymorph", f"\nfrom {module} import {name}\nfrom raymorph", 1)
    registry.write_text(text.replace("\n}\n", f'\n    "{name}": {name}.{attribute},\n}}\n', 1))


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Runs commands on the extended package, and returns what they printed."""
    root = tmp_path_factory.mktemp("extended")
    package = Path(shutil.copytree(Path(raymorph.__file__).parent, root / "raymorph"))
    register(package / "families", "toy", (HERE / "toy_family.py").read_text(), "TOY")
    register(package / "morphing/methods", "toy", (HERE / "toy_method.py").read_text(), "Toy()")
    register(package / "mad/detectors", "toy", (HERE / "toy_detector.py").read_text(), "ToyDetector()")
    guide = (HERE.parents[1] / "docs/contributing.md").read_text()
    first_example = re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1]
    register(package / "morphing/methods", "fade", first_example, "Fade()")

    def run(*commands):
        arguments = [sys.executable, "-c", RUN_COMMANDS, json.dumps([command.split() for command in commands])]
        environment = os.environ | {"PYTHONPATH": str(root)}
        result = subprocess.run(arguments, cwd=root, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.mark.slow
def test_their_settings_are_flags_with_help(extended):
    assert re.search(r"--toy.blue X +How blue the toy's morphs are", extended("generate --help"))


def test_they_go_through_every_stage(extended, workspace, tmp_path):
    one_worker = "--workers 1 --cpus-per-worker 1"
    extended(
        f"train {workspace} --generator toy --channels 5 {one_worker}",
        f"generate {workspace} --method toy fade --toy.blue 1 --contrast 1.2 {one_worker}",
        f"evaluate {workspace} --media digital --fmr 0.1 {one_worker}",
        f"export {workspace} {tmp_path / 'out'} --methods toy fade {one_worker}",
        f"detect {workspace} --detectors toy --methods toy --reconstructions 0 {one_worker}",
    )

    assert json.loads((workspace / "models/toy/training.json").read_text())["settings"]["channels"] == 5
    runs = [json.loads(path.read_text()) for path in workspace.glob("runs/*/run.json")]
    recipes = {run["method"]: run["recipe"] for run in runs}
    assert (recipes["toy"], recipes["fade"]) == ({"blue": 1.0}, {"contrast": 1.2})
    morphs = [row for row in table(workspace, "morphs") if row["method"] == "toy"]
    assert len(morphs) == 15
    for morph in morphs:
        red, _, blue = np.asarray(png.open_png(morph["image"])).transpose(2, 0, 1)
        assert red.std() > 10
        assert (blue == 255).all()

    metrics = table(workspace, "metrics")
    white_box_by_method = {row["method"]: row["white_box"] for row in metrics if row["metric"] == "mmpmr"}
    assert white_box_by_method == {"wali": True, "toy": False, "fade": False}
    with (tmp_path / "out/manifest.csv").open() as manifest:
        exported = [row["method"] for row in csv.DictReader(manifest)]
    assert (exported.count("toy"), exported.count("fade")) == (15, 15)
    assert any(row["system"] == "toy" and row["method"] == "toy" and row["metric"] == "d_eer" for row in metrics)
    assert "a comparison of mean brightness" in (workspace / "report.html").read_text()
