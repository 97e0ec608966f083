"""Evaluating with a system that does not recognise its own people."""

import csv
import re
import shutil
from dataclasses import replace

import pytest

from benchmarks.toy_workspace import write_system
from raymorph.stages.evaluate import calibration, evaluate
from tests.tiny import TINY, table

# dlib accepts every morph and every genuine photo at this threshold, and the toy system none.
BOTH = replace(TINY.evaluate, media=("digital", "jpeg"), thresholds=("dlib:5", "toy:1"))


@pytest.fixture(scope="module")
def embedded(finished, tmp_path_factory):
    """A workspace with embeddings of dlib and of a toy system, in two media."""
    folder = tmp_path_factory.mktemp("withheld")
    write_system(folder, dimensions=8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYMORPH_WEIGHTS", str(folder))
        workspace = shutil.copytree(finished, folder / "ws")
        evaluate(workspace, BOTH)
        yield workspace


def rows_of(workspace, metric, medium="digital"):
    return [row for row in table(workspace, "metrics") if (row["metric"], row["medium"]) == (metric, medium)]


def report_table(workspace, name):
    with (workspace / f"tables/vulnerability/{name}.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_it_gives_no_headline_figure_and_has_no_part_in_those_of_all_systems(embedded, capsys):
    evaluate(embedded, BOTH)
    printed = capsys.readouterr().err
    report = (embedded / "report.html").read_text()
    assert "toy withheld (high FNMR), dlib (white box, chose the pairs) 100.0% against" in printed
    for text in (printed, report):
        assert re.search("toy does not recognise its own people .* rejects 72 of 72 .* threshold that you gave", text)

    assert {row["system"]: row["recognises"] for row in rows_of(embedded, "mmpmr")} == {"dlib": True, "toy": False}
    assert {row["system"]: row["value"] for row in rows_of(embedded, "gmap")} == {"dlib": 1, None: 1}
    for metric in ("map", "worst_case_map"):
        assert {(row["systems"], row["value"], row["recognises"]) for row in rows_of(embedded, metric)} == {
            (1, 1, True)
        }

    headline = [row["toy, digital"] for row in report_table(embedded, "black-box-similar")]
    assert headline == ["withheld (high FNMR)"] * 2
    assert report_table(embedded, "gmap-similar")[0]["your thresholds, digital, without toy"] == "100.0"


def test_it_does_not_choose_the_galleries(embedded):
    def galleries(settings):
        evaluate(embedded, settings)
        return re.findall(r"<figcaption>(.* \+ .*)</figcaption>", (embedded / "report.html").read_text())

    assert galleries(BOTH) == galleries(replace(BOTH, systems=("dlib",), thresholds=("dlib:5",))) != []


def test_with_no_sound_system_there_is_no_figure_of_all_systems(embedded):
    evaluate(embedded, replace(BOTH, thresholds=("dlib:0.001", "toy:1")))
    assert {row["metric"] for row in table(embedded, "metrics") if not row["system"]} == {"face_found"}
    report = (embedded / "report.html").read_text()
    assert "A random sample" in report
    assert "accepted by" not in report


def test_each_medium_is_judged_by_itself(embedded, monkeypatch, capsys):
    face_embeddings = calibration.face_embeddings

    def with_jpeg_unrecognisable(workspace, faces, specs, settings):
        embeddings = face_embeddings(workspace, faces, specs, settings)
        return [rows + 9 * (spec.medium == "jpeg") for spec, rows in zip(specs, embeddings, strict=True)]

    monkeypatch.setattr(calibration, "face_embeddings", with_jpeg_unrecognisable)
    evaluate(embedded, replace(BOTH, systems=("dlib",), thresholds=()))
    assert [rows_of(embedded, "mmpmr", medium)[0]["recognises"] for medium in BOTH.media] == [True, False]
    assert [len(rows_of(embedded, "gmap", medium)) for medium in BOTH.media] == [2, 0]
    assert re.search('dlib does not .* in "people" at FMR < 0.1 %, simulated jpeg: ', capsys.readouterr().err)
