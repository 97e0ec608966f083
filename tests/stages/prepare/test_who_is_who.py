"""A later prepare is checked against all that the workspace holds, and nobody ever changes split."""

import os
import shutil
from collections import Counter
from dataclasses import replace

import pytest
from PIL import Image

from raymorph.cli import main
from raymorph.errors import UserError
from raymorph.faces.alignment import Aligner
from raymorph.recognition.catalog import find_system
from raymorph.settings import Verify
from raymorph.stages.cluster import cluster, this_node
from raymorph.stages.cluster.attempts import MAX_DEATHS, Attempt
from raymorph.stages.pairs import pairs
from raymorph.stages.prepare import prepare
from raymorph.stages.prepare.crops import Cropper
from raymorph.stages.verify import verify
from raymorph.storage import files
from raymorph.workspace.workspace import Workspace
from tests.tiny import TINY, table


def add_photos(orl, person, shots, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for shot in shots:
        shutil.copy(orl / f"{person}/{shot}.pgm", folder / f"{person}-{shot}.pgm")


def splits(workspace):
    return {face["subject"]: face["split"] for face in table(workspace, "faces")}


def someone_in(workspace, split):
    subjects = (subject.partition("/")[2] for subject, its_split in splits(workspace).items() if its_split == split)
    return min(subject for subject in subjects if subject.startswith("s"))


def reject_reasons(workspace):
    return {f"{row['collection']}/{row['source']}": row["reason"] for row in table(workspace, "rejects")}


def test_a_second_person_in_a_stored_subjects_folder_stops_it_and_one_stray_is_a_reject(workspace, photos_copy, orl):
    before = table(workspace, "faces")
    add_photos(orl, "s20", range(1, 11), photos_copy / "s1")
    with pytest.raises(UserError, match=r'"people/s1" show different people.*s1/s20-1.pgm'):
        prepare(photos_copy, workspace, TINY.prepare)
    for shot in range(2, 11):
        (photos_copy / f"s1/s20-{shot}.pgm").unlink()
    prepare(photos_copy, workspace, TINY.prepare)
    assert reject_reasons(workspace) == {
        "people/s1/s20-1.pgm": 'another person: it does not match the other photos of "people/s1"'
    }
    assert table(workspace, "faces") == before


def test_a_set_in_which_most_subjects_two_photos_disagree_stops_it(orl, tmp_path, ray_cluster):
    for subject, people in {"a": ("s1", "s2"), "b": ("s3", "s4")}.items():
        for person in people:
            add_photos(orl, person, [1], tmp_path / "set" / subject)
    with pytest.raises(UserError, match=r'"set/a" \(and of 1 more'):
        prepare(tmp_path / "set", tmp_path / "ws", TINY.prepare)
    trusting = replace(TINY.prepare, check_identities=False)
    assert "4 faces" in prepare(tmp_path / "set", tmp_path / "ws", trusting).summary


@pytest.mark.parametrize("answer", ["same_person", "twins"])
def test_a_stored_person_under_another_name_stops_it_until_the_user_says_who_it_is(workspace, orl, tmp_path, answer):
    person = someone_in(workspace, "train")
    add_photos(orl, person, range(5, 11), tmp_path / "more/alias")
    add_photos(orl, "s20", range(1, 3), tmp_path / "more/stranger")
    settings = replace(TINY.prepare, split=(0, 0, 1))
    with pytest.raises(UserError, match=rf'"more/alias" and "people/{person}" look like one person.*--twins'):
        prepare(tmp_path / "more", workspace, settings)
    assert len(table(workspace, "faces")) == 48

    prepare(tmp_path / "more", workspace, replace(settings, **{answer: (("alias", f"people/{person}"),)}))
    added = {(face["subject"], face["split"]) for face in table(workspace, "faces") if "alias" in face["source"]}
    assert added == {(f"people/{person}", "train") if answer == "same_person" else ("more/alias", "test")}
    assert "(0 new)" in prepare(tmp_path / "more", workspace, settings).summary  # The answer is remembered.
    verify(workspace)
    if answer == "same_person":  # A pair set stays in one collection, though this subject's photos are in two.
        with pytest.raises(UserError, match="give --collection"):
            pairs(workspace, replace(TINY.pairs, choose="random", split="train"))


def test_a_test_subject_cannot_come_back_among_photos_for_training(workspace, orl, tmp_path):
    person = someone_in(workspace, "test")
    add_photos(orl, person, [5], tmp_path / "crowd")
    add_photos(orl, "s20", [1], tmp_path / "crowd")
    settings = replace(TINY.prepare, training_only=True)
    photo = f"{person}-5.pgm"
    with pytest.raises(UserError, match=f'"crowd/{photo}" and "people/{person}" look like one person'):
        prepare(tmp_path / "crowd", workspace, settings)
    prepare(tmp_path / "crowd", workspace, replace(settings, same_person=((photo, f"people/{person}"),)))
    assert reject_reasons(workspace) == {f"crowd/{photo}": f'not for training: "people/{person}" is in test'}


def test_copies_are_rejected_in_any_collection_and_the_larger_of_two_new_ones_stays(workspace, orl, tmp_path):
    (tmp_path / "more").mkdir()
    Image.open(orl / "s1/1.pgm").save(tmp_path / "more/converted.png")
    Image.open(orl / "s2/1.pgm").resize((138, 168)).save(tmp_path / "more/resized.jpg")
    Image.open(orl / "s20/1.pgm").resize((69, 84)).save(tmp_path / "more/a-thumbnail.png")
    add_photos(orl, "s20", [1], tmp_path / "more")
    prepare(tmp_path / "more", workspace, replace(TINY.prepare, training_only=True))
    assert reject_reasons(workspace) == {
        "more/converted.png": "duplicate: the same picture as people/s1/1.pgm",
        "more/resized.jpg": "duplicate: the same picture as people/s2/1.pgm",
        "more/a-thumbnail.png": "duplicate: the same picture as more/s20-1.pgm",
    }


def test_no_photo_is_added_while_faces_that_it_must_be_checked_against_are_lost(workspace, orl, tmp_path):
    min((workspace / "faces").iterdir()).unlink()
    add_photos(orl, "s1", [5], tmp_path / "crowd")
    with pytest.raises(UserError, match='faces of "people" are missing, and new photos must be checked'):
        prepare(tmp_path / "crowd", workspace, replace(TINY.prepare, training_only=True))


def test_a_kill_while_faces_are_stored_moves_nobody(finished, photos, tmp_path, monkeypatch):
    put_once = files.put_once

    def killed_at_the_second_part(path, data):
        if path.parent.name == "faces" and path.parent.exists():
            raise KeyboardInterrupt
        return put_once(path, data)

    monkeypatch.setattr("raymorph.stages.prepare.crops.shard_size", lambda *_, **__: 10)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "put_once", killed_at_the_second_part)
        prepare(photos, tmp_path / "ws", TINY.prepare)
    assert 0 < len(table(tmp_path / "ws", "faces")) <= 10
    with pytest.raises(UserError, match='faces of "people" are missing'):
        pairs(tmp_path / "ws", TINY.pairs)
    prepare(photos, tmp_path / "ws", TINY.prepare)
    assert splits(tmp_path / "ws") == splits(finished)

    min((tmp_path / "ws/faces").iterdir()).unlink()
    with pytest.raises(UserError, match="named above"):
        verify(tmp_path / "ws", Verify(repair=True))
    assert "is sound" in verify(tmp_path / "ws", Verify(accept_losses=True)).summary
    prepare(photos, tmp_path / "ws", TINY.prepare)
    assert splits(tmp_path / "ws") == splits(finished)


def test_frll_raises_no_alarm_and_the_files_that_are_no_photos_are_counted(frll, tmp_path, ray_cluster):
    summary = prepare(frll, tmp_path / "ws", replace(TINY.prepare, layout="frll", split=None, workers=None)).summary
    assert "204 faces (204 new) of 40 / 20 / 42" in summary
    other_file_count = sum(not name.endswith(".jpg") for _, _, names in os.walk(frll) for name in names)
    assert f"0 rejects. Passed over {other_file_count} files" in summary


def test_a_photo_that_raises_or_kills_its_worker_is_a_reject(photos, tmp_path, ray_cluster):
    workspace = Workspace.create(tmp_path, "demo")
    aligner = Aligner.from_settings(TINY.prepare.recorded())
    with cluster():
        cropper = Cropper(workspace, "key", aligner, find_system("dlib"), this_node())
    align = cropper.align
    faulty_pixels = Image.open(photos / "s1/2.pgm").convert("RGB").tobytes()
    cropper.align = lambda photo: 1 / 0 if photo.tobytes() == faulty_pixels else align(photo)
    shard = [(str(shot), photos / f"s1/{shot}.pgm") for shot in (1, 2, 3)]
    cropper(shard, Attempt(Counter({2: MAX_DEATHS}), lambda _: None))
    assert [row["reason"] for row in table(tmp_path, "staging")] == [
        None,
        "unexpected error: ZeroDivisionError: division by zero",
        "unexpected error: its worker died 4 times",
    ]


def test_the_flags_take_pairs_of_names(capsys):
    main(["prepare", "photos", "ws", "--twins", "Ann Lee", "b", "c", "old/d", "--print-settings"])
    assert "twins:\n  - - Ann Lee\n    - b\n  - - c\n    - old/d" in capsys.readouterr().out
