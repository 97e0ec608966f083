import os

import pytest

from raymorph.errors import UserError
from raymorph.storage import files
from raymorph.workspace.runs import Run
from raymorph.workspace.tables import PAIRS, parquet_bytes, read_table
from raymorph.workspace.workspace import Workspace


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
