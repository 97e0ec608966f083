"""Commands run on a real workspace: their last line, their refusals, and Ctrl-C."""

import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import asdict, replace

import pytest
import yaml

from raymorph.cli import main
from raymorph.families.snapshot import load_snapshot
from raymorph.stages.generate import generate
from raymorph.stages.pairs import pairs
from raymorph.stages.train import train
from raymorph.storage.contents import FileContents
from tests.tiny import TINY, contents, give_up, table


def test_a_list_is_stored_and_the_last_line_says_what_comes_next(workspace, tmp_path, capsys):
    sources = {face["subject"]: face["source"] for face in table(workspace, "faces") if face["split"] == "train"}
    (tmp_path / "mine.csv").write_text("\t".join(list(sources.values())[:2]))
    main(["pairs", str(workspace), "--list", str(tmp_path / "mine.csv")])
    line = capsys.readouterr().out.strip()
    assert line.startswith(f'The pair set "mine" in {workspace}/pairs has 1 pair')
    assert line.endswith(f"Next: raymorph generate {workspace}")


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("arguments", "harm", "message"),
    [
        ("prepare empty new", None, "empty holds no photos"),
        ("prepare nowhere new", None, "nowhere is not a folder"),
        ("run empty new --prepare.split 0 0 0", None, "--prepare.split is all zeros"),
        ("run empty new --generate.method", None, "--generate.method is empty"),
        ("pairs new", None, "first run: raymorph prepare"),
        ("pairs ws --list list.csv", None, 'list.csv line 1: no face "s1/11.pgm"; did you mean'),
        ("pairs ws --list none.csv", None, "none.csv cannot be read"),
        ("pairs ws --count 0", None, "count: input should be greater than or equal to 1"),
        ("train ws --name two --systems mobilefacenet", None, "mobilefacenet.pt is not in"),
        ("train ws --config typo.yaml", None, "typo.yaml: train.step: no such setting"),
        ("generate ws", lambda ws: give_up(ws, "models"), "first run: raymorph train"),
        ("generate ws", lambda ws: give_up(ws, "pairs"), "first run: raymorph pairs"),
        ("generate ws", lambda ws: truncate(ws / "models/wali/model.safetensors"), "model.safetensors is damaged"),
        ("export ws out", lambda ws: give_up(ws, "runs"), "first run: raymorph generate"),
        ("export ws out --methods wall", None, 'no method or run "wall" has finished morphs; did you mean "wali"'),
        ("detect ws --detectors resnet18", None, "resnet18.a1_in1k.safetensors is not in"),
        ("evaluate ws --by gender", None, "name it with --attributes"),
        ("evaluate ws --scores ws", None, "ws is in use"),
        ("evaluate ws", lambda ws: truncate(next((ws / "morphs").iterdir())), ".parquet cannot be read"),
        ("bench ws", lambda ws: give_up(ws, "models"), "first run: raymorph train"),
    ],
)
def test_bad_input_gives_one_line_and_damages_nothing(workspace, monkeypatch, arguments, harm, message):
    monkeypatch.chdir(workspace.parent)
    (workspace.parent / "empty").mkdir()
    (workspace.parent / "list.csv").write_text("s1/11.pgm,s2/1.pgm")
    (workspace.parent / "typo.yaml").write_text("train: {step: 3}")
    if harm:
        harm(workspace)
    before = contents(workspace.parent)
    with pytest.raises(SystemExit) as ended:
        main(arguments.split())
    (line,) = ended.value.code.splitlines()
    assert line.startswith("raymorph: ")
    assert message in line
    assert contents(workspace.parent) == before


def test_run_looks_for_the_weights_of_its_last_stage_before_its_first(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYMORPH_WEIGHTS", str(tmp_path / "mistyped"))
    with pytest.raises(SystemExit, match="mistyped, which is not a folder"):
        main(["run", str(tmp_path), str(tmp_path / "ws")])


def interrupt(command, workspace, settings, has_begun):
    """Presses Ctrl-C as a terminal does, for the whole process group, once the command has stored something."""
    config = workspace.parent / "settings.yaml"
    config.write_text(yaml.safe_dump({command: asdict(settings)}))
    # A test run in the background ignores Ctrl-C, and so would its children.
    start = "import signal, raymorph.cli; signal.signal(signal.SIGINT, signal.default_int_handler); raymorph.cli.main()"
    arguments = [sys.executable, "-c", start, command, workspace, "--config", config]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            deadline = time.monotonic() + 300
            while not has_begun() and process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.02)
            os.killpg(process.pid, signal.SIGINT)
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    lines = [line.partition(";")[0] for line in errors.splitlines() if line.strip() and "%|" not in line]
    assert (process.returncode, lines) == (130, ["raymorph: interrupted"]), errors


def test_ctrl_c_that_lands_in_a_destructor_still_ends_the_command():
    program = """
import signal, time, raymorph.cli
signal.signal(signal.SIGINT, signal.default_int_handler)
class Interrupted:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
with raymorph.cli.one_line_errors():
    Interrupted()
    time.sleep(30)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr.partition(";")[0]) == (130, "raymorph: interrupted")


def test_ctrl_c_in_training_then_a_rerun_gives_the_unbroken_model(workspace, tmp_path):
    settings = replace(TINY.train, name="long", steps=100, finetune_share=0.01, checkpoint_every=10)
    unbroken = shutil.copytree(workspace, tmp_path / "unbroken")
    folder = workspace / "models/long"
    interrupt("train", workspace, settings, (folder / "checkpoint.safetensors").exists)
    assert not (folder / "model.safetensors").exists()
    for location in (workspace, unbroken):
        train(location, settings)
    resumed_model = load_snapshot(FileContents.read(folder / "model.safetensors"))
    unbroken_model = load_snapshot(FileContents.read(unbroken / "models/long/model.safetensors"))
    assert resumed_model.sha256 == unbroken_model.sha256


def test_ctrl_c_in_generate_then_a_rerun_gives_every_morph_once(workspace):
    pairs(workspace, replace(TINY.pairs, choose="random", count=240))
    settings = replace(TINY.generate, pairs="random", batch=1, shard_size=16)
    before = set(workspace.glob("morphs/*.parquet"))
    interrupt("generate", workspace, settings, lambda: set(workspace.glob("morphs/*.parquet")) - before)
    assert 15 < len(table(workspace, "morphs")) < 255
    generate(workspace, settings)
    ids = [morph["morph_id"] for morph in table(workspace, "morphs")]
    assert len(ids) == len(set(ids)) == 255
