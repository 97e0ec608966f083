import json
import os
from dataclasses import replace

import pytest

from raymorph.errors import UserError
from raymorph.presets import PRESETS
from raymorph.storage import files
from raymorph.workspace.runs import Run
from raymorph.workspace.tables import PAIRS, parquet_bytes, read_table
from raymorph.workspace.workspace import Workspace, default_settings


def test_the_first_writer_wins(tmp_path):
    files.put_once(tmp_path / "part", b"first")
    files.put_once(tmp_path / "part", b"second")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"first"]


@pytest.mark.parametrize("write", [files.put_once, files.replace])
def test_an_interrupted_write_leaves_nothing(tmp_path, monkeypatch, write):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "old").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", interrupt)
    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt):
            write(tmp_path / name, b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("damage", [lambda data: data[:-20], lambda data: data.replace(b"needle", b"noodle", 1)])
def test_a_damaged_part_is_named(tmp_path, damage):
    (tmp_path / "part.parquet").write_bytes(damage(parquet_bytes(PAIRS, [{"pair_set": "needle"}])))
    with pytest.raises(UserError, match=r"part\.parquet cannot be read"):
        read_table(tmp_path / "part.parquet")


def test_a_folder_in_other_use_is_not_made_a_workspace(tmp_path):
    (tmp_path / "holiday.jpg").touch()
    with pytest.raises(UserError, match="is no workspace"):
        Workspace.create(tmp_path, "demo")


@pytest.mark.parametrize("preset", PRESETS)
def test_a_workspace_keeps_the_settings_that_it_began_with(tmp_path, monkeypatch, preset):
    original = PRESETS[preset]
    Workspace.create(tmp_path, preset)
    monkeypatch.setitem(PRESETS, preset, replace(original, pairs=replace(original.pairs, count=7)))
    assert default_settings(tmp_path) == default_settings(tmp_path, preset) == (preset, original)
    assert Workspace.create(tmp_path, preset).settings == original
    assert default_settings(tmp_path / "new", preset)[1].pairs.count == 7


def test_another_preset_holds_for_one_command(tmp_path):
    Workspace.create(tmp_path, "demo")
    assert default_settings(tmp_path, "paper") == ("paper", PRESETS["paper"])


def test_stored_settings_may_lack_a_method_or_have_an_unknown_one_but_not_a_wrong_value(tmp_path):
    marker = tmp_path / "workspace.json"
    Workspace.create(tmp_path, "demo")
    record = json.loads(marker.read_text())
    record["settings"]["generate"]["another_method"] = record["settings"]["generate"].pop("wali")
    marker.write_text(json.dumps(record))
    assert Workspace.find(tmp_path).settings == PRESETS["demo"]
    record["settings"]["pairs"]["count"] = "many"
    marker.write_text(json.dumps(record))
    with pytest.raises(UserError, match="its settings cannot be read"):
        Workspace.find(tmp_path)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "workspace.json").write_text('{"format": 4}')
    with pytest.raises(UserError, match="newer raymorph"):
        Workspace.open(tmp_path)


@pytest.mark.parametrize(
    ("method", "recipe", "white_box"),
    [
        ("wali", {"face_passes": 0, "morph_passes": 0}, False),
        ("wali", {"face_passes": 1, "morph_passes": 0}, True),
        ("mipgan", {"morph_passes": 0}, False),
        ("morcode-plus", {"morph_passes": 0}, True),
        ("another-tool", {}, True),
    ],
)
def test_a_system_that_no_pass_asked_was_not_optimised_against(method, recipe, white_box):
    run = Run("run", method, "model", "", [], 32, recipe, [{"name": "dlib", "weight": 1}], {"systems": []})
    assert run.described()["optimised against"] == ("dlib" if white_box else "no FR system")
