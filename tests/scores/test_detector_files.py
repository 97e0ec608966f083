import pytest

from raymorph.errors import UserError
from raymorph.scores.detection import read_bare_scores, read_image_scores

A = "a" * 20
B = "b" * 20
LIVE = "c" * 20


def score_file(tmp_path, text):
    (tmp_path / "scores.csv").write_text(text)
    return tmp_path / "scores.csv"


@pytest.mark.parametrize(
    "text",
    [
        f"wali/{A}.png 0.9\nbonafide/{B}.png 0.1\n",
        f",image,output\n0,{A},0.9\n1,{B},0.1\n",
        f"path;label;morph score\n{A};1;0,9\n{B};0;0,1\n",
        f"live,suspect,score\nlive_{LIVE}.png,{A}.png,0.9\nlive_{LIVE}.png,{B}.png,0.1\n",
    ],
)
def test_scores_of_named_images(tmp_path, text):
    assert [(image, score) for _, image, score in read_image_scores(score_file(tmp_path, text))] == [(A, 0.9), (B, 0.1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f",image\n0,{A}\n1,{B}\n", "line 2: a line needs one score"),
        (f"image,label\n{A},1\n{B},0\n", r'line 1: column 2 \("label"\) may not be a score'),
        (f"image,bonafide_score\n{A},0.1\n", "seems to be higher for bona fide"),
        (f"image,score,probability\n{A},3,0.9\n", "column 2 .* and column 3 .* may each be the score"),
        (f"image,score\n{A},0,9\n", "line 2: more cells than headings"),
        (f"{A},0.9\n{B},-1\n", "line 2: −1 among scores from 0 to 1"),
    ],
)
def test_a_doubtful_score_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_image_scores(score_file(tmp_path, text))


@pytest.mark.parametrize("text", ["2.5\n-1\n", "My scores\n2.5\n-1\n", ",score\n0,2.5\n1,-1\n"])
def test_bare_scores(tmp_path, text):
    assert read_bare_scores(score_file(tmp_path, text)).tolist() == [2.5, -1]


@pytest.mark.parametrize("first", ["nan", "0.3x", "#N/A", "inf"])
def test_a_faulty_first_score_is_no_title(tmp_path, first):
    with pytest.raises(UserError, match=r"line 1: .* is no score"):
        read_bare_scores(score_file(tmp_path, f"{first}\n0.5\n"))


def test_a_manifests_lines_for_live_images_are_passed_over(tmp_path):
    text = f"path,id,score\nsource/{A}.png,{A},0.9\nlive/live_{A}.png,{A},0.5\n"
    assert [(image, score) for _, image, score in read_image_scores(score_file(tmp_path, text))] == [(A, 0.9)]
