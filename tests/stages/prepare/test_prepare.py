import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from raymorph.errors import UserError
from raymorph.stages.pairs import pairs
from raymorph.stages.prepare import prepare
from raymorph.storage import png
from tests.tiny import TINY, contents, copy, table


def test_faces_are_aligned_crops_split_by_subject(finished):
    faces = table(finished, "faces")
    assert len({face["face_id"] for face in faces}) == 48
    splits = {(face["subject"], face["split"]) for face in faces}
    assert Counter(split for _, split in splits) == {"train": 4, "validation": 2, "test": 6}
    first = next(face for face in faces if face["source"] == "s1/1.pgm")
    assert (first["collection"], first["subject"], first["role"]) == ("people", "people/s1", "either")
    assert png.open_png(first["image"]).size == (192, 192)
    eyes = np.array(first["landmarks"])[:2] / 192
    assert np.abs(eyes - [(0.375, 0.475), (0.625, 0.475)]).max() < 0.02


def test_running_again_changes_nothing(workspace, photos):
    before = contents(workspace)
    assert "(0 new)" in prepare(photos, workspace, TINY.prepare).summary
    assert contents(workspace) == before


def test_every_added_photo_ends_in_faces_or_rejects_and_no_subject_moves(workspace, photos_copy, orl):
    before = table(workspace, "faces")
    shutil.copytree(orl / "s20", photos_copy / "s20")
    shutil.copy(orl / "s1/5.pgm", photos_copy / "s1")
    shutil.copy(photos_copy / "s2/1.pgm", photos_copy / "s3/copy.pgm")
    shutil.copy(orl / "s21/1.pgm", photos_copy / "loose.pgm")
    (photos_copy / "s2/empty.jpg").touch()
    (photos_copy / "s2/gone.jpg").symlink_to("nowhere")
    (photos_copy / "s2/cut.pgm").write_bytes((orl / "s2/5.pgm").read_bytes()[:5000])
    Image.new("RGB", (200, 200), "white").save(photos_copy / "s2/wall.png")
    prepare(photos_copy, workspace, TINY.prepare)

    faces = table(workspace, "faces")
    assert len(faces) == 48 + 11
    assert all(face in faces for face in before)
    assert len({(face["subject"], face["split"]) for face in faces}) == 13
    assert {row["source"]: row["reason"].partition(":")[0] for row in table(workspace, "rejects")} == {
        "loose.pgm": "not in a subject's folder",
        "s2/cut.pgm": "damaged file",
        "s2/empty.jpg": "empty file",
        "s2/gone.jpg": "the file cannot be opened",
        "s2/wall.png": "no upright face found",
        "s3/copy.pgm": "duplicate",
    }
    unchanged = contents(workspace)
    prepare(photos_copy, workspace, TINY.prepare)
    assert contents(workspace) == unchanged

    shutil.copy(orl / "s2/5.pgm", photos_copy / "s2/cut.pgm")
    prepare(photos_copy, workspace, TINY.prepare)
    sources = [row["source"] for row in table(workspace, "faces") + table(workspace, "rejects")]
    assert sources.count("s2/cut.pgm") == 1
    assert len(table(workspace, "faces")) == 60


def test_a_wrong_layout_stops_and_the_right_one_then_works(orl, tmp_path, ray_cluster):
    for person in range(1, 7):
        for folder, shot, suffix in (("neutral_front", 1, "03"), ("smiling_front", 2, "08")):
            (tmp_path / "set" / folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(orl / f"s{person}/{shot}.pgm", tmp_path / "set" / folder / f"00{person}_{suffix}.pgm")
    with pytest.raises(UserError, match=r'"set/neutral_front".* show different people.*--layout'):
        prepare(tmp_path / "set", tmp_path / "ws", TINY.prepare)
    assert not (tmp_path / "ws/faces").exists()
    prepare(tmp_path / "set", tmp_path / "ws", replace(TINY.prepare, layout="frll"))
    labels = {(face["subject"], face["role"]) for face in table(tmp_path / "ws", "faces")}
    assert labels == {(f"set/00{person}", role) for person in range(1, 7) for role in ("source", "probe")}


def test_a_training_only_collection_found_by_retinaface_is_never_paired(workspace, orl, real_weights):
    prepare(orl / "s30", workspace, replace(TINY.prepare, training_only=True, detector="retinaface"))
    added = [face for face in table(workspace, "faces") if face["collection"] == "s30"]
    assert [(face["split"], face["role"], face["identified"]) for face in added] == [("train", "train", False)] * 10
    pairs(workspace, replace(TINY.pairs, choose="random", split="train", count=1000))
    paired = {row[side] for row in table(workspace, "pairs") for side in ("face_a", "face_b")}
    assert not paired & {face["face_id"] for face in added}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"master_size": 128}, "master_size 192, not 128"),
        ({"master_size": 128, "collection": "other"}, "master_size 192, not 128"),
        ({"split": (1, 1, 1)}, "split"),
        ({"layout": "unlabelled"}, "layout folders, not unlabelled"),
        ({"pattern": r"(?P<subject>\d)\.pgm"}, "was prepared with subject"),
    ],
)
def test_other_settings_are_refused_by_name(workspace, photos, changes, message):
    before = contents(workspace)
    with pytest.raises(UserError, match=message):
        prepare(photos, workspace, replace(TINY.prepare, **changes))
    assert contents(workspace) == before


def test_a_changed_photo_and_a_namesake_folder_are_refused(workspace, photos_copy, orl, tmp_path):
    shutil.copy(orl / "s1/9.pgm", photos_copy / "s1/1.pgm")
    with pytest.raises(UserError, match=r"s1/1\.pgm changed"):
        prepare(photos_copy, workspace, TINY.prepare)
    shutil.copytree(orl / "s30", tmp_path / "elsewhere/people/s1")
    with pytest.raises(UserError, match='"people" holds other photos'):
        prepare(tmp_path / "elsewhere/people", workspace, TINY.prepare)


def test_photos_a_subject_table_a_pair_list_and_the_workspace_may_all_be_on_s3(photos, s3, ray_cluster, tmp_path):
    for person in ("s1", "s2"):
        copy(photos / person, s3 / "people" / person)
    (s3 / "people/s1/empty.jpg").put(b"")
    (s3 / "who.csv").put(b"source,subject\ns1/1.pgm,a\ns1/empty.jpg,a\ns2/1.pgm,b")
    (s3 / "list.csv").put(b"s1/1.pgm;s2/1.pgm")
    prepare(f"{s3}/people", f"{s3}/ws", replace(TINY.prepare, subjects=f"{s3}/who.csv", split=(0, 0, 1)))
    pairs(f"{s3}/ws", replace(TINY.pairs, list=f"{s3}/list.csv"))
    stored = copy(s3 / "ws", tmp_path / "copy")
    subjects = {face["face_id"]: face["subject"] for face in table(stored, "faces")}
    subject_pairs = [(subjects[row["face_a"]], subjects[row["face_b"]]) for row in table(stored, "pairs")]
    assert subject_pairs == [("people/a", "people/b")]
    assert {row["reason"] for row in table(stored, "rejects")} == {"empty file", "not listed in who.csv"}
