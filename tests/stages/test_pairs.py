import itertools
from dataclasses import replace

import numpy as np
import pytest

from raymorph.errors import UserError
from raymorph.stages.pairs import pairs
from tests.tiny import TINY, contents, table


def test_similar_pairs_follow_the_mean_embeddings_of_the_test_subjects(finished):
    faces = {face["face_id"]: face for face in table(finished, "faces")}
    embeddings = {}
    for row in table(finished, "embeddings"):
        face = faces[row["face_id"]]
        if face["split"] == "test":
            embeddings.setdefault(face["subject"], []).append(row["embedding"])
    means = {subject: np.mean(vectors, axis=0) for subject, vectors in embeddings.items()}
    distances = {(a, b): np.linalg.norm(means[a] - means[b]) for a, b in itertools.combinations(means, 2)}
    closest_first = sorted(distances, key=distances.get)
    stored = [{faces[row["face_a"]]["subject"], faces[row["face_b"]]["subject"]} for row in table(finished, "pairs")]
    assert stored == [set(pair) for pair in closest_first]


def test_the_same_choice_is_stored_once_and_another_never_replaces_it(workspace):
    before = contents(workspace)
    pairs(workspace, TINY.pairs)
    assert contents(workspace) == before
    assert '"similar-2"' in pairs(workspace, replace(TINY.pairs, count=3)).summary
    with pytest.raises(UserError, match="already holds other pairs"):
        pairs(workspace, replace(TINY.pairs, count=4, name="similar"))
    assert len(table(workspace, "pairs")) == 15 + 3


def test_a_set_grows_by_what_it_lacks_and_a_lost_segment_comes_back(workspace, monkeypatch):
    monkeypatch.setattr("raymorph.workspace.pair_sets.SEGMENT_PAIRS", 8)
    pairs(workspace, replace(TINY.pairs, choose="random", count=10))
    before = contents(workspace)
    more = replace(TINY.pairs, choose="random", count=30)
    assert "has 30 pairs of 6 subjects; 20 are new" in pairs(workspace, more).summary
    after = contents(workspace)
    assert before.items() <= after.items()
    rows = [(row["face_a"], row["face_b"]) for row in table(workspace, "pairs") if row["pair_set"] == "random"]
    assert len(rows) == len(set(rows)) == 30
    next(workspace.glob("pairs/*-00003.parquet")).unlink()
    pairs(workspace, more)
    assert contents(workspace) == after


def test_a_bad_line_late_in_a_list_stores_nothing(workspace, tmp_path):
    row = table(workspace, "pairs")[0]
    before = contents(workspace)
    (tmp_path / "long.csv").write_text(f"{row['face_a']},{row['face_b']}\n" * 5000 + "x.jpg,y.jpg")
    with pytest.raises(UserError, match="line 5001"):
        pairs(workspace, replace(TINY.pairs, list=str(tmp_path / "long.csv")))
    assert contents(workspace) == before


def test_a_shortfall_is_said(workspace):
    summary = pairs(workspace, replace(TINY.pairs, choose="random", split="validation", count=99)).summary
    assert "16 pairs of 2 subjects (all that there are" in summary
