from dataclasses import replace

import pytest

from raymorph.mad.run_names import readable_names
from raymorph.workspace.runs import Run
from tests.mad.drawn import imported_run, run_of


def names_of(*runs):
    names = readable_names(runs)
    return [names[run.name] for run in runs]


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([run_of("wali", pull=150.0), run_of("landmark", splice=["a"])], ["wali", "landmark"]),
        (
            [run_of("landmark", splice=[splice]) for splice in ("none", "a", "b")],
            ["landmark-splice-none", "landmark-splice-a", "landmark-splice-b"],
        ),
        (
            [run_of("wali", sha256="a" * 64), run_of("wali", sha256="b" * 64)],
            ["wali-weights-aaaaaa", "wali-weights-bbbbbb"],
        ),
        (
            [run_of("wali", "Big", "a" * 64), run_of("wali", "../my.pkg:make", "b" * 64)],
            ["wali-model-big", "wali-model-my-pkg-make"],
        ),
        (
            [run_of("wali", optimiser="fast", face_passes=8), run_of("wali", optimiser="paper", face_passes=150)],
            ["wali-optimiser-fast", "wali-optimiser-paper"],
        ),
        (
            [run_of("morcode"), run_of("morcode", blend=[0.3, 0.7])],
            ["morcode-blend-default", "morcode-blend-0.3-to-0.7"],
        ),
    ],
)
def test_a_name_says_only_what_sets_its_run_apart(runs, expected):
    assert names_of(*runs) == expected
    assert names_of(*reversed(runs)) == expected[::-1]


def test_a_methods_versions_are_named(monkeypatch):
    first = run_of("wali")
    second = replace(first, name="wali-later")
    described = Run.described
    monkeypatch.setattr(Run, "described", lambda run: described(run) | ({"version": 2} if run is second else {}))
    assert names_of(first, second) == ["wali-version-1", "wali-version-2"]


def test_a_run_has_its_stored_name_where_a_readable_one_would_be_shared_or_long():
    twins = [run_of("wali"), replace(run_of("wali"), name="wali-0123456789")]
    assert names_of(*twins) == [run.name for run in twins]
    splices = [run_of("landmark", splice=[splice]) for splice in "ab"]
    tool = imported_run("landmark-splice-a")
    assert names_of(*splices, tool) == [splices[0].name, "landmark-splice-b", "landmark-splice-a"]
    long = run_of("wali", "x" * 300)
    short = run_of("wali", "y")
    assert names_of(long, short) == [long.name, "wali-model-y"]
