import pytest

from raymorph.errors import UserError
from raymorph.faces.labels import Label
from raymorph.faces.subject_table import label_from_table

COMPOSED = "Zo\u00eb"
DECOMPOSED = "Zoe\u0308"


def labels(tmp_path, text, sources=("1.jpg", "2.jpg")):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return list(label_from_table(tmp_path / "t.csv", sources).values())


def test_plural_and_longer_headings_are_read(tmp_path):
    text = "source,subject,Session ID,splits,roles\n1.jpg,a,May,test,probe\n2.jpg,a,may,test,source\n"
    assert labels(tmp_path, text) == [Label("a", "probe", "May", "test"), Label("a", "source", "May", "test")]


@pytest.mark.parametrize(("first", "second"), [(COMPOSED, DECOMPOSED), ("Ann Lee", "Ann\u00a0 Lee\u200b")])
def test_two_forms_of_a_name_are_one_subject(tmp_path, first, second):
    assert labels(tmp_path, f"1.jpg,{second}\n2.jpg,{first}\n") == [Label(first), Label(first)]


def test_a_photo_is_found_in_any_form_and_its_very_spelling_decides_between_two(tmp_path):
    assert labels(tmp_path, f"{COMPOSED}/1.jpg,a\n", [f"{DECOMPOSED}/1.jpg"]) == [Label("a")]
    assert labels(tmp_path, "Bob /1.jpg,b\nBob/1.jpg,a\n", ["Bob/1.jpg", "Bob /1.jpg"]) == [Label("a"), Label("b")]


@pytest.mark.parametrize("mark", ["#N/A", "#REF!", "#NV", "n/a", "NA", "NaN", "nan", "NULL", "<NA>", "?", "Unknown"])
def test_a_mark_for_a_missing_value_is_no_subject(tmp_path, mark):
    with pytest.raises(UserError, match=r'line 3: no subject, .*column 2 \("subject"\)'):
        labels(tmp_path, f"source,subject\n1.jpg,a\n2.jpg,{mark}\n")


def test_people_may_be_called_nan_or_na(tmp_path):
    assert labels(tmp_path, "1.jpg,Nan\n2.jpg,Na\n") == [Label("Nan"), Label("Na")]
    assert labels(tmp_path, "nan/1.jpg,nan\n", ["nan/1.jpg"]) == [Label("nan")]


def test_lost_leading_zeros_are_named_unless_the_photo_has_its_own_row(tmp_path):
    with pytest.raises(UserError, match=r'line 2: no photo "7", but there is 007\.jpg'):
        labels(tmp_path, "source,subject\n7,a\n100,b\n", ["007.jpg", "100.jpg"])
    assert labels(tmp_path, "source,subject\n7,a\n007,b\n", ["007.jpg"]) == [Label("b")]


def test_other_columns_are_ignored_and_the_one_that_finds_the_photos_is_the_source(tmp_path):
    text = "image_id,path,subject,gender,expression\n17,1.jpg,a,f,neutral\n18,2.jpg,b,m,smile\n"
    assert labels(tmp_path, text) == [Label("a"), Label("b")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source,subject,sesion\n1.jpg,a,1", r'line 1: column 3 \("sesion"\) is unknown, but may be the sitting'),
        ("source,subject,CaptureSession\n1.jpg,a,1", "may be the sitting"),
        ("source,subject,set\n1.jpg,a,train\n2.jpg,b,test", r'column 3 \("set"\) is unknown, but may be the split'),
        ("source,subject,person\n1.jpg,a,x\n2.jpg,a,y", "column 2 .* and column 3 .* may each be the subject"),
        ("source,subject\n1.jpg,Lee, Ann\n2.jpg,Lee, Bo", "line 2: more cells than headings"),
        ("source,subject\n1.jpg,1.2E+11\n2.jpg,1.2E+11", "line 2: .* a spreadsheet has rounded"),
        ("source,subject\n1.jpg,Ann\n2.jpg,ANN", r'line 3: the subjects "ANN" and "Ann" \(line 2\)'),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        labels(tmp_path, text)
