"""The folder of `evaluate --scores`."""

import subprocess
import sys
from dataclasses import replace

import pytest

from raymorph.errors import UserError
from raymorph.stages.evaluate import evaluate
from raymorph.stages.evaluate.score_export import LISTING, open_score_folder
from raymorph.storage import files
from raymorph.storage.paths import list_files
from raymorph.workspace.workspace import Workspace
from tests.tiny import TINY, contents

KILLED_WHILE_SCORING = """
import os, sys
from raymorph.cli import main
from raymorph.stages.evaluate.scoring import Scorer
Scorer.morph_blocks = lambda *_: os._exit(9)
main(sys.argv[1:])
"""


def test_after_a_kill_the_scores_are_written_anew_and_no_stale_file_stays(workspace, tmp_path):
    scores, fresh = tmp_path / "scores", tmp_path / "fresh"
    arguments = ["evaluate", workspace, "--scores", scores, "--media", "digital", "--fmr", "0.001", "0.01"]
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_SCORING, *arguments], check=False).returncode == 9
    assert list(scores.rglob("FRS_Info_0.01.json"))
    assert list(scores.rglob(".*.tmp"))
    for folder in (scores, fresh):
        evaluate(workspace, replace(TINY.evaluate, scores=str(folder)))
    assert contents(scores) == contents(fresh)

    with pytest.raises(UserError, match="impostor comparisons"):
        evaluate(workspace, replace(TINY.evaluate, scores=str(scores), fmr=0.0001))
    assert contents(scores) == contents(fresh)


def write_scores(location, workspace, *file_names):
    with open_score_folder(location, workspace) as folder:
        for name in file_names:
            files.replace(folder.add_file(name), b"scores")


@pytest.fixture
def owner(tmp_path):
    return Workspace.create(tmp_path / "ws", "demo")


def test_the_folders_of_earlier_runs_go_with_their_scores(tmp_path, owner):
    scores = tmp_path / "scores"
    write_scores(scores, owner, "similar/old/digital/dlib.txt")
    write_scores(scores, owner, "similar/new/digital/dlib.txt")
    assert [path.name for path in (scores / "similar").iterdir()] == ["new"]
    write_scores(scores, owner)
    assert [path.name for path in scores.iterdir()] == [LISTING]


def test_scores_on_s3_are_replaced_too(s3, owner):
    write_scores(s3, owner, "old/dlib.txt")
    write_scores(s3, owner, "new/dlib.txt")
    assert list_files(s3, deep=True) == ["new/dlib.txt"]


def test_other_files_and_another_workspaces_scores_are_refused_and_kept(tmp_path, owner):
    scores = tmp_path / "scores"
    write_scores(scores, owner, "run/dlib.txt")
    with pytest.raises(UserError, match=r"run/dlib\.txt is not a score file of this workspace"):
        write_scores(scores, Workspace.create(tmp_path / "other", "demo"), "run/dlib.txt")
    (scores / "run/mine.txt").write_text("my own system")
    with pytest.raises(UserError, match=r"scores is in use: run/mine\.txt"):
        write_scores(scores, owner, "run/dlib.txt")
    with pytest.raises(UserError, match=r"mine\.txt is in use"):
        write_scores(scores / "run/mine.txt", owner)
    assert list_files(scores, deep=True) == ["run/dlib.txt", "run/mine.txt"]
