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
        if faces[row["face_id"]]["split"] == "test":
            embeddings.setdefault(faces[row["face_id"]]["subject"], []).append(row["embedding"])
    means = {subject: np.mean(own, axis=0) for subject, own in embeddings.items()}
    expected = sorted(itertools.combinations(means, 2), key=lambda two: np.linalg.norm(means[two[0]] - means[two[1]]))
    found = [{faces[row[side]]["subject"] for side in ("face_a", "face_b")} for row in table(finished, "pairs")]
    assert found == [set(two) for two in expected]


def test_the_same_choice_is_stored_once_and_another_never_replaces_it(workspace):
    before = contents(workspace)
    pairs(workspace, TINY.pairs)
    assert contents(workspace) == before
    assert '"similar-2"' in pairs(workspace, replace(TINY.pairs, count=3)).summary
    with pytest.raises(UserError, match="already holds other pairs"):
        pairs(workspace, replace(TINY.pairs, count=4, name="similar"))
    assert len(table(workspace, "pairs")) == 15 + 3


def test_a_shortfall_is_said(workspace):
    summary = pairs(workspace, replace(TINY.pairs, choose="random", split="validation", count=99)).summary
    assert "16 pairs of 2 subjects (all that there are" in summary
