from raymorph.stages.score import score
from tests.example import write, write_all


def write_genuine(path, scores):
    write(path, [[f"P{person}", "0", f"P{person}", "1", str(value)] for person, value in enumerate(scores)], ";")


def test_a_system_that_rejects_its_own_people_is_withheld_and_left_out_of_map_and_gmap(tmp_path):
    write_all(tmp_path)
    write_genuine(tmp_path / "B_bonafide.csv", [0.1] * 5 + [0.9] * 3)
    scores = score(tmp_path, tmp_path / "limits.json")
    assert scores.systems["B"]["recognises"] is False
    assert scores.map_counts == [[3], [2], [1]]
    assert "G-MAP (without B): 41.7" in str(scores)
    assert "| B | withheld (high FNMR) |" in str(scores)
    assert "B does not recognise its own people: it rejects 3 of 8" in str(scores)

    write_genuine(tmp_path / "A_bonafide.csv", [0.1] * 8)
    scores = score(tmp_path, tmp_path / "limits.json")
    assert (scores.map, scores.gmap) == ([], None)
    assert "MAP" not in str(scores)
