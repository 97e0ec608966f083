import shutil

import pyarrow.parquet as pq
import pytest

from raymorph.cli import main
from raymorph.errors import UserError
from raymorph.settings import Verify
from raymorph.stages.verify import verify
from raymorph.storage.hashing import digest
from raymorph.workspace.tables import FACES, FAILURES, MORPHS, parquet_bytes
from tests.tiny import contents, table


def first_part(workspace, table_name):
    return min((workspace / table_name).iterdir())


def flip_bit(path, position=0.5):
    data = bytearray(path.read_bytes())
    data[int(position * len(data))] ^= 1
    path.write_bytes(data)


def resave(path):
    pq.write_table(pq.read_table(path), path)


def rewrite(path, schema, change):
    path.write_bytes(parquet_bytes(schema, change(pq.read_table(path).to_pylist())))


def list_a_morph_as_a_failure(workspace):
    rewrite(first_part(workspace, "failures"), FAILURES, lambda _: table(workspace, "morphs")[:1])


def add_a_photo_in_another_split(workspace):
    face = table(workspace, "faces")[0]
    twin = face | {"face_id": "0" * 20, "split": "test" if face["split"] == "train" else "train"}
    (workspace / f"faces/{digest([twin['face_id']])}.parquet").write_bytes(parquet_bytes(FACES, [twin]))


def test_a_finished_workspace_is_sound_and_is_left_as_it_is(workspace):
    before = contents(workspace)
    assert "15 planned pairs each once" in verify(workspace, Verify(repair=True)).summary
    assert contents(workspace) == before


# What each harm does to a workspace, and a phrase that verify must then print.
HARMS = {
    "lost": (lambda ws: first_part(ws, "morphs").unlink(), "is missing"),
    "no failures": (lambda ws: first_part(ws, "failures").unlink(), "is missing"),
    "bit": (lambda ws: flip_bit(first_part(ws, "morphs")), "does not match its checksum"),
    "footer": (lambda ws: flip_bit(first_part(ws, "latents"), 0.995), "latents/"),
    "resaved": (lambda ws: resave(first_part(ws, "morphs")), "checksum"),
    "short": (lambda ws: rewrite(first_part(ws, "morphs"), MORPHS, lambda rows: rows[1:]), "that are missing"),
    "twice": (lambda ws: rewrite(first_part(ws, "morphs"), MORPHS, lambda rows: rows + rows[:1]), "there twice"),
    "both": (list_a_morph_as_a_failure, "there twice"),
    "copy": (lambda ws: shutil.copy(first_part(ws, "morphs"), ws / "morphs/copy.parquet"), "belongs to no plan"),
    "face copy": (lambda ws: shutil.copy(first_part(ws, "faces"), ws / "faces/copy.parquet"), "faces twice"),
    "no faces": (lambda ws: shutil.rmtree(ws / "faces"), "faces that are missing"),
    "no pairs": (lambda ws: shutil.rmtree(ws / "pairs"), "no longer has"),
    "bad pairs": (lambda ws: first_part(ws, "pairs").write_bytes(b"x"), "pairs/"),
    "model": (lambda ws: flip_bit(ws / "models/wali/model.safetensors", 0.9), "model.safetensors is damaged"),
    "plan": (lambda ws: next(ws.glob("runs/*/plan-*")).write_text("{"), "is damaged"),
    "splits": (add_a_photo_in_another_split, "is in two splits"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_each_kind_of_harm_is_named_and_nothing_is_touched(workspace, capsys, harm):
    do_harm, phrase = HARMS[harm]
    do_harm(workspace)
    before = contents(workspace)
    with pytest.raises(SystemExit, match="named above"):
        main(["verify", str(workspace)])
    assert phrase in capsys.readouterr().err
    assert contents(workspace) == before


def test_the_repair_makes_the_same_morphs_again_and_deletes_nothing(workspace, monkeypatch):
    morphs = table(workspace, "morphs")
    for harm in ("bit", "copy", "face copy"):
        do_harm, _ = HARMS[harm]
        do_harm(workspace)
    harmed = {data for name, data in contents(workspace).items() if name.startswith(("morphs", "faces"))}
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"4 problems.* --repair"):
        patch.setattr("raymorph.stages.verify.inspection.MAX_PARTS_WITHOUT_RAY", 0)  # on Ray
        verify(workspace)
    assert "is sound" in verify(workspace, Verify(repair=True)).summary
    assert table(workspace, "morphs") == morphs
    assert harmed <= set(contents(workspace).values())
