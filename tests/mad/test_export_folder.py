"""What export does with a folder that it has written to before, and what its card claims."""

import errno
import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from raymorph.errors import UserError
from raymorph.mad.census import Census
from raymorph.mad.data_card import data_card
from raymorph.mad.dataset import MorphDataset
from raymorph.mad.export_folder import ExportFolder
from raymorph.mad.exported import ImageRecord
from raymorph.mad.selection import select
from raymorph.settings import Export
from raymorph.stages.export import export
from tests.mad.drawn import add_morphs, add_people, manifest_of, new_workspace, run_of
from tests.tiny import contents


@pytest.fixture
def source(drawn):
    for split in ("train", "test"):
        add_morphs(drawn, run_of("wali"), add_people(drawn, "people", split, 3))
    return drawn.root


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def remove_what_is_visible(folder):
    """As `rm -r OUT/*` does."""
    for path in folder.glob("[!.]*"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


@pytest.mark.parametrize("layout", ["folders", "webdataset"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda path: os.truncate(path, path.stat().st_size // 2)])
@pytest.mark.slow
def test_any_file_that_is_deleted_or_cut_short_is_written_again(source, out, layout, harm):
    export(source, out, Export(format=layout))
    whole = contents(out)
    for name in whole:
        harm(out / name)
        export(source, out, Export(format=layout))
        assert contents(out) == whole, name


def test_only_the_batches_that_are_not_whole_are_written_again(source, out):
    export(source, out)
    for path in out.rglob("*.png"):
        os.utime(path, (0, 0))
    changed = next((out / "test").rglob("*.png"))
    changed.write_bytes(changed.read_bytes()[::-1])
    export(source, out)
    assert {path.parts[-3] for path in out.rglob("*.png") if path.stat().st_mtime} == {"test"}


@pytest.mark.parametrize("settings", [Export(), Export(size=32), Export(codec="jpeg"), Export(pairs=("people-test",))])
def test_an_emptied_folder_gets_a_whole_export_of_the_new_settings(source, out, tmp_path, settings):
    export(source, out, settings)
    expected = contents(out)
    shutil.rmtree(out)
    export(source, out)
    remove_what_is_visible(out)
    export(source, out, settings)
    assert contents(out) == expected
    assert {Image.open(out / row["path"]).width for row in manifest_of(out)} == {settings.size or 64}


@pytest.mark.parametrize("removed", ["manifest.csv", "export.json"])
def test_what_is_left_of_an_export_is_never_mixed_with_other_settings(source, out, removed):
    export(source, out)
    (out / removed).unlink()
    before = contents(out)
    with pytest.raises(UserError, match=r"settings; .*name a new"):
        export(source, out, Export(size=32))
    assert contents(out) == before


def test_other_morphs_of_the_same_run_and_pair_sets_name_are_another_export(tmp_path, out, without_ray):
    for name, other in (("first", 1), ("second", 2)):
        workspace = new_workspace(tmp_path / name)
        people = add_people(workspace, "people", "test", 3)
        add_morphs(workspace, run_of("wali"), people, pairs=[(people[0], people[other])])
    export(tmp_path / "first", out)
    with pytest.raises(UserError, match="other morphs"):
        export(tmp_path / "second", out)


def test_an_export_that_an_earlier_release_began_is_not_continued(source, out):
    (out / ".progress").mkdir(parents=True)
    (out / ".progress/0.json").write_text("[]")
    (out / "export.json").write_text(json.dumps({"settings": Export().recorded("terms"), "content": "0" * 20}))
    with pytest.raises(UserError, match="another release"):
        export(source, out)
    remove_what_is_visible(out)
    export(source, out)
    assert [(out / row["path"]).is_file() for row in manifest_of(out)] == [True] * 12


def test_two_commands_cannot_export_to_one_folder_at_once(source, out):
    export(source, out)
    key = json.loads((out / "export.json").read_text())["content"]
    with ExportFolder(out, key).claimed({}), pytest.raises(UserError, match="already exporting"):
        export(source, out)


@pytest.fixture
def read_only(source):
    """The workspace without write access. Permissions do not bind root, who needs a read-only mount."""
    if os.geteuid():
        subprocess.run(["chmod", "-R", "a-w", source], check=True)
        yield source
        subprocess.run(["chmod", "-R", "u+w", source], check=True)
    elif subprocess.run(["mount", "--bind", "-o", "ro", source, source], capture_output=True).returncode:
        pytest.skip("as root, needs the right to mount")
    else:
        yield source
        subprocess.run(["umount", source], check=True)


def test_a_read_only_workspace_is_exported(read_only, out):
    assert not os.access(read_only, os.W_OK)
    assert export(read_only, out).summary.startswith("Wrote 6 morphs and 6 bona fide images")


def test_an_export_needs_no_hard_links(source, out, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    export(source, out)
    assert len(list(out.rglob("*.png"))) == 12


def test_a_full_disk_is_explained_and_the_export_goes_on_later(source, out, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="out cannot be written: the disk is full"):
        patch.setattr(Path, "write_bytes", refuse)
        export(source, out)
    export(source, out)
    assert len(list(out.rglob("*.png"))) == 12


def test_a_subject_whose_morphs_and_photos_are_in_two_splits_is_refused(drawn, out):
    add_morphs(drawn, run_of("wali"), add_people(drawn, "people", "train", 2))
    add_morphs(drawn, run_of("wali"), add_people(drawn, "people", "test", 2), split="train")
    with pytest.raises(UserError, match=r'"people/test-0" would be in two splits \(test and train\)'):
        export(drawn.root, out)
    assert not out.exists()


def test_a_subject_in_two_splits_under_two_forms_of_one_name_is_refused(drawn):
    for split, name in (("train", "Zo\u00eb"), ("test", "Zoe\u0308")):
        add_morphs(drawn, run_of("wali"), add_people(drawn, "people", split, 2, prefix=name))
    with pytest.raises(UserError, match="would be in two splits"):
        MorphDataset(drawn.root, "test")


def test_the_card_counts_what_was_written(source, out):
    export(source, out, Export(codec="jpeg"))
    card = (out / "README.md").read_text().splitlines()
    assert {
        "- No subject is in two splits.",
        "- Every image is a 64 × 64 px RGB JPEG file.",
        "- In each split, both labels come from the same collections.",
        "- Every morph says in its metadata that it is one, and no photo does.",
        "| test | attack | wali | 3 |",
        "| train | people | bonafide | 3 | 0 |",
        "| train | 3 | 0 |",
    } <= set(card)


def test_the_card_claims_nothing_that_the_images_contradict(source, drawn):
    selection = select(drawn, Export())
    face = selection.faces[0]
    photo = ImageRecord(
        id="a", label="bonafide", split="test", face_a=face.face_id, subject_a=face.subject, form="small"
    )
    census = Census(selection.faces)
    list(census.counting([photo, replace(photo, label="attack", split="train", form="large")]))
    checks = [line for line in data_card(selection, Export(), census, []).splitlines() if line.startswith("- **")]
    assert checks == [
        "- **Subjects in two splits: 1.**",
        "- **The images differ in form: large; small.**",
        "- **A collection has images of only one label in a split.**",
        "- **Images whose metadata contradicts their label: 1.**",
    ]
