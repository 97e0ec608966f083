import json

import pytest

from raymorph.cli import main
from raymorph.errors import UserError
from raymorph.stages.score import score
from tests.example import map_rows, mvr_rows, write, write_all

A = map_rows("A")


@pytest.fixture
def folder(tmp_path):
    return write_all(tmp_path)


def scored(folder, form=None):
    return score(folder, folder / "limits.json", form)


def test_the_worked_example_as_json(folder, capsys):
    write(folder / "A_bonafide.csv", [[f"P{i}", "0", f"P{i}", "1", f"0.{5 + i}"] for i in range(5)], ";")
    main(["score", str(folder), "--thresholds", str(folder / "limits.json"), "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["morphs"] == 4
    assert result["map_counts"] == [[4, 1], [3, 0], [1, 0]]
    assert result["gmap"]["value"] == 0.25
    metrics = ("mmpmr_minmax", "mmpmr_prodavg", "fmmpmr", "fnmr", "rmmr")
    values = [result["systems"]["A"][metric]["value"] for metric in metrics]
    assert values == pytest.approx([3 / 4, 4 / 9, 5 / 12, 0.2, 0.95])
    assert "rmmr" not in result["systems"]["B"]
    assert result["resampled"] == "morphs"
    assert "| A | 50.0 [" in str(scored(folder))


@pytest.mark.parametrize(
    ("name", "rows", "options"),
    [
        ("A.txt", A[::-1], {"end": "\n", "start": "\ufeff"}),
        ("a.TXT", A, {"separator": "  ", "end": "\r\n\r\n"}),
        ("A.csv", [["Scores of A"], [""] * 5, ["Morph", "Subject", "1", "2", "3"], *A], {"separator": ","}),
        ("A.csv", [[cell.replace(".", ",") for cell in row] + ["", ""] for row in A], {"separator": ";"}),
        ("A.csv", [["", *row[:2], "", *row[2:]] for row in A], {"separator": ","}),
        ("A.csv", mvr_rows("A"), {"separator": ";"}),
        ("A_mvr.csv", sorted(mvr_rows("A"), key=lambda row: row[3]), {"separator": "; "}),
        ("A.tsv", [["score", "sample_id", "subject_id", "morph_id"], *(row[::-1] for row in mvr_rows("A"))], {}),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_figures(folder, name, rows, options):
    expected = scored(folder)
    (folder / "A.txt").unlink()
    write(folder / name, rows, **options)
    assert scored(folder) == expected


def with_only_a(folder, rows, limit=0.5):
    """The folder with A as its only system, and these rows as A's scores."""
    (folder / "limits.json").write_text(json.dumps({"A": [limit, True]}))
    write(folder / "A.txt", rows)
    return folder


def test_four_columns_are_told_apart_by_their_content_or_asked_about(folder):
    assert scored(with_only_a(folder, [row[:4] for row in A])).map_counts == [[3], [2]]
    assert scored(with_only_a(folder, mvr_rows("A")[::3])).map_counts == [[2]]
    whole_numbers = with_only_a(folder, [["M1", "S1", "60", "70"], ["M1", "S2", "40", "80"]], limit=50)
    with pytest.raises(UserError, match="give --format"):
        scored(whole_numbers)
    assert scored(whole_numbers, "map").map_counts == [[1], [0]]


def test_a_failure_to_acquire_stays_in_the_denominator(folder):
    rows = [["M1", "S1", "NaN", "", "0.9", "0.9"], ["M1", "S2", "0.9", "0.9", "0.9", "0.9"]]
    metrics = scored(with_only_a(folder, rows)).systems["A"]
    assert metrics["fmmpmr"]["value"] == 0.5
    assert metrics["ftar"]["value"] == 0.5


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [
        ("A.txt", A[:-1], 'A.txt line 7: the morph "M4" has one subject'),
        ("A.txt", [*A, A[2]], "A.txt line 9: M2 S1 is on line 3 too"),
        ("A.txt", [*mvr_rows("A"), mvr_rows("A")[1]], "A.txt line 25: M1 S1 1 is on line 2 too"),
        ("B.txt", [*A, ["M9", "S1", "1", "1", "1"]], 'B.txt line 9: A.txt has no morph "M9"'),
        ("B.txt", [*A, ["M1", "S3", "1", "1", "1"]], 'B.txt line 9: A.txt has no subject "S3" of "M1"'),
        ("B.txt", A[2:], 'A.txt line 1: B.txt lacks "S1" of "M1"'),
        ("B.txt", [A[0][:-1], *A[1:]], 'B.txt line 1: "M1" has 2 scores for "S1", and 3 in A.txt'),
        ("A.txt", [*A[:3], ["M2", "S2", "0.2", "o.6", "0.4"], *A[4:]], 'A.txt line 4: "o.6" is no score'),
        ("A.txt", [["M1", "S1", "1,200", "900", "7"]], '"1,200" can be read two ways'),
        ("A.txt", [["morph", "subject", "score"]], "is a line of scores"),
        ("A.csv", A, "has A.csv and A.txt"),
        ("A_bonafide.csv", [["P1", "0", "P2", "1", "0.3"]], "line 1: a line needs a subject, a sample, the same"),
        ("A_bonafide.csv", [["P1", "0", "P1", "0", "0.3"]], 'but this has the sample "0" twice'),
        ("limits.json", [['{"A": [0.5, true], "C": [1, true]}']], "has no C.txt"),
        ("limits.json", [['{"A": 0.5}']], '"A" has 0.5; write'),
        ("limits.json", [['{"A": [NaN, true]}']], '"A" has'),
        ("limits.json", [['{"A": [0.5, true], "A": [1, true]}']], "names a system twice"),
        ("limits.json", [["{"], ["A: 1"]], "limits.json line 2"),
    ],
)
def test_a_fault_is_named_with_its_line(folder, name, rows, message):
    write(folder / name, rows)
    with pytest.raises(UserError) as error:
        scored(folder)
    assert message in str(error.value)


def scored_text(folder, text, limit=0.5, is_similarity=True):
    (folder / "limits.json").write_text(json.dumps({"A": [limit, is_similarity]}))
    (folder / "A.txt").write_bytes(text.encode())
    return scored(folder)


def test_a_pandas_index_is_no_score(folder):
    text = ",morph,subject,s1,s2\n0,m1,ann,0.1,0.2\n1,m1,bob,0.1,0.2\n2,m2,cy,0.1,0.2\n3,m2,dee,0.1,0.2\n"
    result = scored_text(folder, text)
    assert result.systems["A"]["mmpmr"]["value"] == 0
    assert result.map_counts == [[0], [0]]


@pytest.mark.parametrize(
    "text",
    [
        "morph,subject,score2,note,score1\nm1,ann,0.1,ok,0.9\nm1,bob,0.1,,0.9\n",
        "morph subject scores\nm1 ann 0.9 0.1\nm1 bob 0.9 0.1\n",
        "# morph subject score1 ... scoreN\nm1 ann 0.9 0.1 0.1\nm1 bob 0.9 0.1\n",
        "morph,subject,sample,score\nm1,Zo\u00eb,1,0.9\nm1,Zoe\u0308,2,0.1\nm1,Nan,1,0.9\nm1,Nan,2,0.1\n",
    ],
)
def test_only_scores_count_and_in_the_order_of_their_attempts(folder, text):
    result = scored_text(folder, text)
    assert result.systems["A"]["mmpmr"]["value"] == 1
    assert result.map_counts == [[1], [0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("morph,subject,score1,score2,mean\nm1,ann,0.5,0.7,0.6\nm1,bob,0.3,0.7,0.5", r'line 1: column 5 \("mean"\)'),
        ("# morph subject s1 s2 max\nm1 ann 0.5 0.7 0.7\nm1 bob 0.3 0.7 0.7", r'line 1: column 5 \("max"\)'),
        ("image,who,s1,s2,age\nm1,ann,0.5,0.7,30\nm1,bob,0.3,0.7,40", r'line 1: column 5 \("age"\)'),
        ("morph,subject,s1,s2\nm1,ann,0.5,0.7,0.6\nm1,bob,0.3,0.7,0.5", "line 1: column 5 holds numbers"),
        ("morph,subject,sample,score,rank\nm1,ann,1,0.5,3\nm1,bob,1,0.3,4", r'line 1: column 5 \("rank"\)'),
        ("m1 0.5 0.7\nm1 0.3 0.7", "column 2 does not seem to name the subject"),
        ("m1 ann None None\nm1 bob None None\nm2 cy 0.1 0.2\nm2 dee 0.1 0.2", 'line 1: "None" is no score'),
        ("m1 ann 0.5\nm1 #N/A 0.7", "line 2: no subject"),
        ("m1 ann 0.5\nm1 bob 999", 'line 2: "999" in column 3 is no similarity'),
        ("morph,subject,sample,score\nm1,ANN,1,0.5\nm1,ann,2,0.6\nm1,bob,1,0.3", r'line 3: .*"ann" and "ANN" \(line 2'),
    ],
)
def test_a_doubtful_column_or_cell_is_refused_by_name(folder, text, message):
    with pytest.raises(UserError, match=message):
        scored_text(folder, text)


def test_a_negative_distance_is_refused_unless_it_is_rounding_or_on_the_thresholds_scale(folder):
    with pytest.raises(UserError, match='line 2: "-1" in column 3 is no distance'):
        scored_text(folder, "M1 S1 0.1\nM1 S2 -1\n", 0.6, is_similarity=False)
    assert scored_text(folder, "M1 S1 0.1\nM1 S2 -1e-7\n", 0.6, is_similarity=False).map_counts == [[1]]
    assert scored_text(folder, "M1 S1 -0.7\nM1 S2 -1\n", -0.6, is_similarity=False).map_counts == [[1]]
    write_all(folder)
    write(folder / "B_bonafide.csv", [["P1", "0", "P1", "1", "-1"]], ";")
    with pytest.raises(UserError, match='line 1: "-1" in column 5 is no distance'):
        scored(folder)


def test_genuine_scores_are_read_by_their_headings(folder):
    header = ["", "score", "subject1", "subject2", "sample1", "sample2", "note"]
    rows = [["0", "0.9", "P1", "P1", "a", "b", "ok"], ["1", "0.1", "P2", "P2", "a", "b", ""]]
    write(folder / "A_bonafide.csv", [header, *rows], ",")
    assert scored(folder).systems["A"]["fnmr"]["value"] == 0.5


def test_morphs_too_unequal_to_hold_in_one_array_are_refused(folder):
    small = [[f"M{number}", subject, "0.5"] for number in range(200) for subject in ("S1", "S2")]
    crowded = [["crowd", f"P{number}", "0.5"] for number in range(300)]
    with pytest.raises(UserError, match="too unequal"):
        scored(with_only_a(folder, [*small, *crowded, ["crowd", "S1", *["0.5"] * 1000]]))
