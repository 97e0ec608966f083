"""Command lines in, settings or a refusal out. Nothing here runs a stage or starts Ray."""

import json
import re
import shlex
import sys
from dataclasses import asdict, replace
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import yaml

from raymorph import jobs
from raymorph.cli import main
from raymorph.cli.commands import COMMANDS
from raymorph.cli.parsing import parse_command_line
from raymorph.morphing.methods import METHODS
from raymorph.morphing.settings import short_settings
from raymorph.presets import PRESETS

CHECKOUT = Path(__file__).parent.parent.parent


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def printed_settings(capsys):
    def print_settings(command_line):
        name, *words = shlex.split(command_line)
        main([name, "--print-settings", *words])
        return capsys.readouterr().out

    return print_settings


def parse(command_line):
    name, *words = shlex.split(command_line)
    return parse_command_line(name, words)


@pytest.mark.parametrize(
    ("command_line", "setting", "expected"),
    [
        ("train ws --gamma.fr 0.1", "train.gamma.fr", 0.1),
        ("train ws --gamma.fr_morph-alpha=2e-3", "train.gamma.fr_morph_alpha", 0.002),
        ("train ws --grid 16", "train.grid", 16),
        ("train ws --preset long --grid None", "train.grid", None),
        ("train ws --name None", "train.name", "None"),
        ("train ws --name=my_model", "train.name", "my_model"),
        ("train ws --no-balance", "train.balance", False),
        ("train ws --no_balance --balance", "train.balance", True),
        ("train ws --seed 1 --seed 2", "train.seed", 2),
        ("train --generator=vqgan ws --codes 16", "vqgan.codes", 16),
        ("sweep ws --steps 7 --train.steps 5", "sweep.steps", 7),
        ("sweep ws --steps 7 --train.steps 5", "train.steps", 5),
        ("sweep ws --train.no-balance", "train.balance", False),
        ("generate ws --no-whiten", "generate.wali.whiten", False),
        ("generate ws --morph_passes 8", "generate.wali.morph_passes", 8),
        ("generate ws --wali.morph-passes 8", "generate.wali.morph_passes", 8),
        ("generate ws --wali.no-whiten", "generate.wali.whiten", False),
        ("generate ws --morcode-plus.jitter 0.1", "generate.morcode_plus.jitter", 0.1),
        ("generate ws --method landmark --splice a b", "generate.landmark.splice", ["a", "b"]),
        ("generate ws --method=wali=tuned landmark", "generate.method", ["wali=tuned", "landmark"]),
        ("generate ws --model=-x", "generate.model", "-x"),
        ("generate ws --systems", "generate.systems", []),
        ("evaluate ws --fmr 0.01", "evaluate.fmr", [0.01]),
        ("prepare photos ws --split 4 2 6", "prepare.split", [4, 2, 6]),
        ("prepare photos ws --split None", "prepare.split", None),
        ("prepare photos ws --same-person A B C D", "prepare.same_person", [["A", "B"], ["C", "D"]]),
        ("import morphs ws --method amsl", "imported.method", "amsl"),
        ("run photos ws --train.steps 500", "train.steps", 500),
        ("run photos ws --generate.no-whiten", "generate.wali.whiten", False),
        ("run photos ws --generate.wali.pull 3", "generate.wali.pull", 3),
        ("demo ws --export.size 64", "export.size", 64),
    ],
)
def test_a_flag_changes_its_setting(printed_settings, command_line, setting, expected):
    settings = yaml.safe_load(printed_settings(command_line))
    assert reduce(getitem, setting.split("."), settings) == expected


@pytest.mark.parametrize(
    "command_line",
    [
        "prepare photos ws --seed 1 --split 4 2 6",
        "prepare --seed 1 --split 4 2 6 photos ws",
        "prepare --split 4 2 6 --seed=1 photos ws",
        "prepare photos --seed 1 --split 4 2 6 ws",
        "prepare --split 4 2 6 --seed 1 photos -- ws",
        "prepare --seed 1 --split 4 2 6 -- photos ws",
    ],
)
def test_flags_may_stand_before_between_or_after_the_positional_arguments(command_line):
    line = parse(command_line)
    assert line.positionals == {"photos": "photos", "workspace": "ws"}
    assert line.values == {"--seed": 1, "--split": (4, 2, 6)}


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("trian ws", 'no command "trian"; did you mean "train"?'),
        ("train ws --stpes 3", "no flag --stpes; did you mean --steps?"),
        ("generate ws --dry", "no flag --dry; did you mean --dry-run?"),
        ("run photos ws --layout frll", "no flag --layout; did you mean --prepare.layout?"),
        ("train ws --codes 16", "no flag --codes\n"),
        ("train ws --generator gan", '--generator: "gan" is not one of'),
        ("train ws --steps 8.0", '--steps: "8.0" is not a whole number'),
        ("train ws --epochs none", '--epochs: "none" is not a number'),
        ("train ws --size 65", '--size: "65" is not one of 32, 64'),
        ("train ws --steps", "--steps: a value must follow it"),
        ("train --steps 3", "WS is missing"),
        ("train ws --steps 3 4", '"4" is one argument too many'),
        ("verify --repair=no", "--repair: it takes no value"),
        ("prepare photos ws --split 4 2", "--split: give 3 values"),
        ("prepare photos ws --twins A B C", "--twins: give 2 values at a time"),
        ("export ws", "OUT is missing"),
        ("score folder", "--thresholds is missing"),
        ("weights arcface --download --adopt file", "--download and --adopt cannot be used together"),
    ],
)
def test_a_malformed_command_line_gives_status_2(capsys, command_line, message):
    with pytest.raises(SystemExit) as ended:
        main(command_line.split())
    assert ended.value.code == 2
    assert capsys.readouterr().err.startswith(f"raymorph: {message}")


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("train ws --steps -1", "--steps: input should be greater than or equal to 1"),
        ("train ws --learning-rate -1e-3", "--learning-rate: input should be greater than 0"),
        ("train ws --learning-rate nan", "--learning-rate: input should be a finite number"),
        ("run photos ws --train.batch 6", "--train.batch: input should be a multiple of 4"),
        ("generate ws --blend 0.1 0.2 0.3", "--blend: too many values; give at most 2"),
        ("evaluate ws --fmr", "--fmr: too few values; give at least 1"),
        ("prepare '' ws", "PHOTOS is missing; see: raymorph prepare --help"),
    ],
)
def test_a_value_outside_its_limits_gives_one_line_that_names_it(command_line, message):
    with pytest.raises(SystemExit) as ended:
        main(shlex.split(command_line))
    assert ended.value.code == f"raymorph: {message}"


def test_flags_override_the_file_which_overrides_the_workspaces_preset(printed_settings):
    Path("workspace.json").write_text('{"format": 1, "preset": "small"}')
    Path("mine.yaml").write_text("train:\n  learning-rate: 3e-4\n  steps: 5\n  gamma: {fr: 2}\n  systems: dlib")
    printed = printed_settings("train --steps 9 . --config mine.yaml")
    small = PRESETS["small"].train
    expected = replace(small, learning_rate=0.0003, steps=9, systems=("dlib",), gamma=replace(small.gamma, fr=2.0))
    assert printed.strip() == yaml.safe_dump({"train": asdict(expected)}, sort_keys=False).strip()


def test_the_file_may_name_the_preset_and_the_flag_overrides_it(printed_settings):
    Path("mine.yaml").write_text("preset: long")
    assert printed_settings("train ws --config mine.yaml") == printed_settings("train ws --preset long")
    assert printed_settings("train ws --config mine.yaml --preset paper") == printed_settings("train ws --preset paper")


def test_one_value_in_the_file_is_a_list_of_one(printed_settings):
    Path("mine.yaml").write_text("generate: {blend: 0.3, splice: a}")
    assert printed_settings("generate ws --config mine.yaml") == printed_settings("generate ws --blend 0.3 --splice a")


@pytest.mark.parametrize("content", ["{pull: 5}", "{wali: {pull: 5}}"])
@pytest.mark.parametrize("flag", ["--pull", "--wali.pull"])
def test_none_gives_a_files_pull_back_to_the_model(printed_settings, content, flag):
    Path("mine.yaml").write_text(f"generate: {content}")
    assert printed_settings(f"generate ws --config mine.yaml {flag} None") == printed_settings("generate ws")


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("{morph_passes: 5}", "--wali.morph-passes 7"),
        ("{wali: {morph_passes: 5}}", "--morph-passes 7"),
        ("{morph_passes: 5, wali: {morph_passes: 7}}", ""),
        ("{morph_passes: 7, wali: {morph_passes: null, whiten: true}}", ""),
        ("{}", "--wali.morph-passes 7 --morph-passes 5"),
        ("{morph_passes: 7, method: mipgan}", "--method wali"),
    ],
)
def test_a_flag_beats_the_file_and_a_full_name_beats_a_short_one(printed_settings, content, flags):
    Path("mine.yaml").write_text(f"generate: {content}")
    settings = yaml.safe_load(printed_settings(f"generate ws --config mine.yaml {flags}"))["generate"]
    assert (settings["wali"]["morph_passes"], settings["mipgan"]["morph_passes"]) == (7, None)
    assert not settings.keys() & short_settings().keys()


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("generate ws --method wali morcode-plus --morph-passes 56", "--wali.morph-passes or --morcode-plus"),
        ("generate ws --method wali morcode-plus --config mine.yaml --wali.morph-passes 4", "mine.yaml: morph-passes"),
        ("demo ws --generate.method wali mipgan --generate.morph-passes 5", "--generate.wali.morph-passes or"),
    ],
)
def test_a_short_setting_that_would_reach_two_methods_is_refused(printed_settings, command_line, message):
    Path("mine.yaml").write_text("generate: {morph_passes: 56}")
    with pytest.raises(SystemExit, match=message):
        printed_settings(command_line)


def test_a_file_that_only_repeats_the_defaults_suits_any_methods(printed_settings):
    Path("mine.yaml").write_text("generate: {pixel_weight: 300.0, morph_passes: null, whiten: true}")
    command = "generate ws --method wali morcode morcode-plus"
    assert printed_settings(f"{command} --config mine.yaml") == printed_settings(command)


@pytest.mark.parametrize(("method", "is_noted"), [("landmark", True), ("wali", False)])
@pytest.mark.parametrize("flag", ["--pull", "--wali.pull"])
def test_a_flag_of_a_method_that_is_not_chosen_is_pointed_out(capsys, flag, method, is_noted):
    main(["generate", "ws", "--method", method, flag, "5", "--print-settings"])
    assert (f"{flag} changes nothing" in capsys.readouterr().err) == is_noted


def test_the_printed_settings_are_a_file_that_gives_the_same_settings(printed_settings):
    printed = printed_settings("demo ws --preset long --generate.morph-passes 8 --prepare.twins A B")
    Path("mine.yaml").write_text(printed)
    assert printed_settings("demo ws --config mine.yaml") == printed


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("train", {"workspace": "demo"}),
        ("train --steps 3 ws", {"workspace": "ws"}),
        ("prepare photos", {"photos": "photos", "workspace": "demo"}),
        ("prepare photos --layout frll ws", {"photos": "photos", "workspace": "ws"}),
        ("prepare mine.yaml", {"photos": "my_photos", "workspace": "my_ws"}),
        ("export ws --config mine.yaml", {"workspace": "ws", "out": "my_out"}),
    ],
)
def test_a_job_takes_its_positional_arguments_from_the_line_or_else_the_file(monkeypatch, job, expected):
    Path("mine.yaml").write_text("{workspace: my_ws, photos: my_photos, out: my_out}")
    name, *words = job.split()
    executed = []
    monkeypatch.setattr(jobs, "execute", executed.append)
    monkeypatch.setattr(sys, "argv", [name, "--print-settings", *words])
    jobs.main(name)
    assert [line.positionals for line in executed] == [expected]


def test_a_job_with_a_working_dir_keeps_a_relative_workspace_in_the_home_folder(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps({"runtime_env": {"working_dir": "copy"}}))
    monkeypatch.setattr(sys, "argv", ["train.py", "mine", "--print-settings"])
    lasting = tmp_path / "raymorph-workspaces/mine"
    lasting.mkdir(parents=True)
    (lasting / "workspace.json").write_text('{"format": 1, "preset": "small"}')
    jobs.main("train")
    assert yaml.safe_load(capsys.readouterr().out)["train"]["steps"] == PRESETS["small"].train.steps


def documented_command_lines():
    """Every `raymorph ...` line in the manual's code blocks, without its comment or the brackets of optional flags."""
    for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]:
        for block in re.findall(r"^ *```.*?^ *```", page.read_text(), re.MULTILINE | re.DOTALL):
            for line in re.findall(r"^ *raymorph (.*)", block.replace("\\\n", " "), re.MULTILINE):
                yield shlex.join(word.strip("[]") for word in shlex.split(line, comments=True))


def test_every_command_line_in_the_manual_and_in_the_help_parses():
    documented = list(documented_command_lines())
    assert len(documented) > 20
    examples = [command.example.removeprefix("raymorph ") for command in COMMANDS.values()]
    for command_line in documented + examples:
        if command_line not in ("--help", "--version"):
            parse(command_line)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("base", ["demo", "paper"])
def test_settings_dumped_from_python_give_the_same_settings(printed_settings, preset, base):
    methods = "--generate.method " + " ".join(METHODS)
    Path("mine.yaml").write_text(yaml.safe_dump(asdict(PRESETS[preset])))
    from_file = printed_settings(f"demo ws --preset {base} --config mine.yaml {methods}")
    assert from_file == printed_settings(f"demo ws --preset {preset} {methods}")
