"""`--help` and `--version`. Nothing here runs a stage or starts Ray."""

import inspect
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

import pytest

from raymorph.cli import main
from raymorph.cli.commands import COMMANDS, Command, Option, Positional
from raymorph.cli.flags import command_flags
from raymorph.families import trainable
from raymorph.mad.detectors import DETECTORS
from raymorph.morphing.methods import METHODS
from raymorph.presets import PRESETS


@pytest.fixture
def help_of(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read_help(command_line):
        with pytest.raises(SystemExit) as ended:
            main([*command_line.split(), "--help"])
        assert ended.value.code == 0
        return capsys.readouterr().out

    return read_help


def unwrapped(text):
    return " ".join(text.split())


def default_steps(text):
    return int(re.search(r"--steps N .*?Default: (\d+)", unwrapped(text)).group(1))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_has_its_usage_and_an_example_and_no_python(help_of, name):
    text = help_of(name)
    assert text.startswith(f"Usage: raymorph {name} ")
    assert f"Example:\n  raymorph {name}" in text
    assert ("--preset" in text) == bool(COMMANDS[name].sections)
    assert not re.search(r"\b(None|INT|STR|FLOAT)\b", text)


@pytest.mark.parametrize(("columns", "width"), [(40, 80), (90, 90), (200, 100)])
def test_help_fits_the_terminal(help_of, monkeypatch, columns, width):
    monkeypatch.setenv("COLUMNS", str(columns))
    lines = [line for name in ["", *COMMANDS] for line in help_of(name).splitlines()]
    assert width - 5 < max(map(len, lines)) <= width


@pytest.mark.parametrize("name", COMMANDS)
def test_a_record_names_only_flags_that_its_command_has(name):
    command = COMMANDS[name]
    flags = {flag.name for generator in trainable() for flag in command_flags(command, generator)}
    grouped = [flag for group in command.flag_groups.values() for flag in group]
    assert {*command.main_flags, *command.exclusive_flags, *grouped} <= flags


@pytest.mark.parametrize("name", COMMANDS)
def test_a_records_function_takes_what_the_record_gives_it(name):
    command = COMMANDS[name]
    settings = ["preset"] if command.is_pipeline else command.sections
    keywords = {"preset": "demo"} if command.creates_workspace else {}
    inspect.signature(resolve_name(command.function)).bind(
        *command.positionals, *settings, *command.options, **keywords
    )


def test_a_new_command_is_one_record(help_of, monkeypatch, capsys):
    command = Command(
        summary="Make room in front of a word.",
        example="raymorph pad word --width 6",
        function="builtins:str.rjust",
        positionals=(Positional("word", "WORD", "The word."),),
        options=(Option("--width", int, "The length to reach.", is_required=True),),
    )
    monkeypatch.setitem(COMMANDS, "pad", command)
    assert command.summary in help_of("")
    assert help_of("pad").startswith("Usage: raymorph pad WORD --width N [FLAGS]\n")
    main(["pad", "word", "--width", "6"])
    assert capsys.readouterr().out == "  word\n"


def test_the_main_flags_come_first(help_of):
    flags = re.findall(r"^  (--[\w.-]+)", help_of("prepare"), re.MULTILINE)
    main_flags = list(COMMANDS["prepare"].main_flags)
    assert flags[: len(main_flags)] == main_flags


@pytest.mark.parametrize(
    ("arguments", "steps", "owner"),
    [
        ("", PRESETS["demo"].train.steps, "the demo preset."),
        ("nowhere", PRESETS["demo"].train.steps, "the demo preset."),
        (".", PRESETS["small"].train.steps, "the workspace . (preset small)."),
        (". --preset long", PRESETS["long"].train.steps, "the long preset."),
        (". --config mine.yaml", 5, "the workspace . (preset small), changed by mine.yaml."),
        (". --generator vqgan", PRESETS["small"].vqgan.steps, "the workspace . (preset small)."),
        (". --config none.yaml", PRESETS["demo"].train.steps, "the demo preset, not yours:"),
        ("--mistyped", PRESETS["demo"].train.steps, "the demo preset."),
    ],
)
def test_help_shows_the_defaults_that_the_command_would_use_and_says_whose(help_of, arguments, steps, owner):
    Path("workspace.json").write_text('{"format": 1, "preset": "small"}')
    Path("mine.yaml").write_text("train: {steps: 5}")
    text = help_of(f"train {arguments}")
    assert default_steps(text) == steps
    assert f"The defaults below are those of {owner}" in unwrapped(text)
    assert not Path("nowhere").exists()


def test_the_names_of_methods_detectors_and_generators_come_from_their_dicts(help_of):
    assert f"Choose from: {', '.join(METHODS)}." in unwrapped(help_of("generate"))
    assert f"Choose from: {', '.join(DETECTORS)}." in unwrapped(help_of("detect"))
    assert f"--generator {'|'.join(trainable())}" in help_of("train")


def test_each_methods_flags_are_a_group_and_short_flags_are_not_listed(help_of):
    text = help_of("generate")
    assert "Settings of morcode-plus:\n  --morcode-plus." in text
    assert "\n  --jitter" not in text


@pytest.mark.parametrize(
    ("arguments", "start"),
    [
        ("", "Usage: raymorph COMMAND"),
        ("--help", "Usage: raymorph COMMAND"),
        ("--version", f"raymorph {version('raymorph')}\n"),
        ("weights --help", "Usage: raymorph weights"),
    ],
)
def test_what_needs_no_settings_imports_nothing_heavy(arguments, start):
    program = "import sys; sys.modules.update(torch=None, pyarrow=None, ray=None); import raymorph.__main__"
    result = subprocess.run([sys.executable, "-c", program, *arguments.split()], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(start)
