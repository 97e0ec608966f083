import pytest

from raymorph.errors import UserError
from raymorph.faces.labels import Label
from raymorph.faces.layouts import label_photos
from raymorph.settings import Prepare

LAYOUTS = {
    "folders": {"s1/1.pgm": Label("s1"), "s1/older/1.pgm": Label("s1"), "s2/1.pgm": Label("s2"), "loose.jpg": None},
    "frll": {
        "neutral_front/neutral_front/001_03.jpg": Label("001", "source"),
        "smiling_front/001_08.JPG": Label("001", "probe"),
        "neutral_left_profile/001_01.jpg": None,
    },
    "frgc": {"Fall2003/04773d56.JPG": Label("04773", sitting="Fall2003"), "Fall2003range/04773d57.ppm": None},
    "feret": {
        "00001/00001_930831_fa_a.ppm.bz2": Label("00001", sitting="930831"),
        "00001/00001_940128_fb.ppm": Label("00001", sitting="940128"),
        "00001/00001_930831_hl.ppm.bz2": None,
    },
    "fei": {"1-11.jpg": Label("1", "source"), "10-12.jpg": Label("10", "probe"), "100a.jpg": Label("100", "source")},
    "unlabelled": {"00001.png": Label("00001.png", "source", identified=False)},
}


def labelled(folder, sources, **settings):
    labels = label_photos(folder, list(sources), Prepare(**settings))
    return {source: label if isinstance(label, Label) else None for source, label in labels.items()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_named_layout_labels_its_photos(tmp_path, layout):
    assert labelled(tmp_path, LAYOUTS[layout], layout=layout) == LAYOUTS[layout]


def test_a_folder_doubled_by_unzipping_is_no_subject(tmp_path):
    expected = {"lfw/lfw/A/1.jpg": Label("A"), "lfw/lfw/B/1.jpg": Label("B"), "lfw/cover.jpg": None}
    assert labelled(tmp_path, expected) == expected


def test_a_flat_folder_needs_a_layout_unless_it_is_for_training(tmp_path):
    with pytest.raises(UserError, match="name the layout"):
        labelled(tmp_path, ["1.jpg"])
    assert labelled(tmp_path, ["1.jpg"], training_only=True)["1.jpg"] == Label("1.jpg", "train", None, "train", False)


def test_a_pattern_gives_the_subject_and_the_sitting(tmp_path):
    labels = labelled(tmp_path, ["007_may.JPG", "x.jpg"], pattern=r"(?P<subject>\d+)_(?P<sitting>\w+)\.jpg")
    assert labels == {"007_may.JPG": Label("007", sitting="may"), "x.jpg": None}
    with pytest.raises(UserError, match="group named subject"):
        labelled(tmp_path, ["1.jpg"], pattern=r"(\d+)")


def test_celebas_table_is_found_beside_its_folder(tmp_path):
    (tmp_path / "identity_CelebA.txt").write_text("000001.jpg 2880\n000002.jpg 2937\n000003.jpg 1\n")
    expected = {"000001.jpg": Label("2880"), "000002.jpg": Label("2937"), "000009.jpg": None}
    assert labelled(tmp_path / "img_align_celeba", expected, layout="celeba") == expected


@pytest.mark.parametrize(
    "text",
    [
        "source,subject,role\na/1.jpg,001,source\nb/1.jpg,1,probe\n",
        "\ufeffMy study;;\r\n\r\nRole;Subject ID;File name\r\nSource;001;A\\1.JPG\r\n;;\r\nPROBE; 1 ;./b/1.jpg\r\n",
        'name\timage_path\tsubject\trole\nAn\t"/data/a/1.jpg"\t001\tsource\nBo\t/data/b/1.jpg\t1\tprobe',
    ],
)
def test_a_subject_table_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    expected = {"a/1.jpg": Label("001", "source"), "b/1.jpg": Label("1", "probe")}
    assert labelled(tmp_path, expected, subjects=str(tmp_path / "t.csv")) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a/1.jpg,x\na/1.jpg,y", "line 2: .* listed earlier"),
        ("1.jpg,x", "line 1: .* fits a/1.jpg and b/1.jpg"),
        ("a/1.jpg,x\nb/1.jpg,", "line 2: no subject"),
        ("a/1.jpg,Ann\nb/1.jpg,ann", "differ only in case"),
        ("a/1.jpg,x,probe", "need a header"),
        ("source,role\na/1.jpg,probe", "line 1: the header needs"),
        ("source,subject,role\na/1.jpg,x,gallery", 'line 2: no role "gallery"'),
    ],
)
def test_an_ambiguous_subject_table_is_refused(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        labelled(tmp_path, ["a/1.jpg", "b/1.jpg"], subjects=str(tmp_path / "t.csv"))
