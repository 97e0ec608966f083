import unicodedata

import pytest

from raymorph.errors import UserError
from raymorph.faces.labels import Label
from raymorph.faces.layouts import label_photos
from raymorph.faces.subjects import full_names, group_names_by_person, merge_subjects, spelt_as_stored
from raymorph.settings import Prepare

COMPOSED = unicodedata.normalize("NFC", "Zoë")
DECOMPOSED = unicodedata.normalize("NFD", "Zoë")


@pytest.mark.parametrize(
    ("spelling", "name"),
    [(DECOMPOSED, COMPOSED), ("Bob ", "Bob"), ("Ann\u00a0 Lee", "Ann Lee"), ("\u200bBob", "Bob")],
)
@pytest.mark.parametrize("settings", [Prepare(), Prepare(pattern="(?P<subject>.+)/")])
def test_two_spellings_of_a_name_are_one_subject(tmp_path, spelling, name, settings):
    labels = label_photos(tmp_path, [f"{spelling}/1.jpg", f"{name}/2.jpg", "other/1.jpg"], settings)
    assert [label.subject for label in labels.values()] == [name, name, "other"]


def test_a_new_photo_joins_a_subject_that_was_stored_in_another_form():
    labels = spelt_as_stored({"new.jpg": Label(f"c/{COMPOSED}")}, {f"c/{DECOMPOSED}"})
    assert labels["new.jpg"].subject == f"c/{DECOMPOSED}"


def test_a_new_name_that_differs_from_a_stored_one_in_case_is_refused():
    with pytest.raises(UserError, match='"c/Bob" and "c/bob" differ only in case'):
        spelt_as_stored({"new.jpg": Label("c/bob")}, {"c/Bob"})


def test_a_flag_names_a_subject_with_or_without_its_collection():
    known = {"new/ann", "old/ann", "old/Bob"}
    assert full_names([("ann", "old/bob")], "--twins", "new", known) == [("new/ann", "old/Bob")]
    with pytest.raises(UserError, match=r'--twins names "anne".*did you mean "new/ann"'):
        full_names([("anne", "old/ann")], "--twins", "new", known)


def test_a_persons_names_become_the_stored_one_or_else_the_second():
    labels = {name: Label(name) for name in "abcde"}
    groups = group_names_by_person([("a", "stored"), ("b", "a"), ("c", "d")])
    subjects = [label.subject for label in merge_subjects(labels, groups, {"stored": "test"}, {"stored"}).values()]
    assert subjects == ["stored", "stored", "d", "d", "e"]


def test_two_stored_subjects_cannot_be_merged():
    with pytest.raises(UserError, match="both stored"):
        merge_subjects({}, [["a", "b"]], {"a": "test", "b": "test"}, {"a", "b"})
