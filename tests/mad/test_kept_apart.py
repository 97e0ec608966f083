"""Runs, score files and splits that differ are never pooled, and the report says what its tables show."""

import base64
import re
from collections import Counter, defaultdict
from xml.etree import ElementTree

import pytest
import torch

from raymorph.errors import UserError
from raymorph.mad.dataset import MorphDataset
from raymorph.mad.results import Detection, DetectorScore
from raymorph.report.detection import Subsection
from raymorph.settings import Detect, Export
from raymorph.stages.detect import detect
from raymorph.stages.export import export
from tests.mad.drawn import add_morphs, add_people, manifest_of, run_of
from tests.tiny import table

RUNS = {
    "landmark-splice-a": run_of("landmark", splice=["a"]),
    "landmark-splice-none": run_of("landmark", splice=["none"]),
    "morcode": run_of("morcode"),
    "wali-weights-aaaaaa": run_of("wali", sha256="a" * 64),
    "wali-weights-bbbbbb": run_of("wali", sha256="b" * 64),
}


@pytest.fixture
def varied(drawn):
    for split in ("train", "test"):
        people = add_people(drawn, "people", split, 3)
        for run in RUNS.values():
            add_morphs(drawn, run, people)
    return drawn.root


def test_an_export_and_the_data_set_keep_runs_apart(varied, tmp_path):
    export(varied, tmp_path / "out")
    assert {path.name for path in (tmp_path / "out/test").iterdir()} == {*RUNS, "bonafide", "labels.csv"}
    named_runs = {(row["method"], row["run"]) for row in manifest_of(tmp_path / "out") if row["label"] == "attack"}
    assert named_runs == {(name, run.name) for name, run in RUNS.items()}
    card = (tmp_path / "out/README.md").read_text()
    assert all(f"| {name} | {run.name} | 0 |" in card for name, run in RUNS.items())
    assert Counter(MorphDataset(varied, "test").methods) == dict.fromkeys([*RUNS, "bonafide"], 3)
    chosen = MorphDataset(varied, "test", methods=["landmark-splice-a", "wali"]).methods
    assert set(chosen) == {"bonafide", "landmark-splice-a", "wali-weights-aaaaaa", "wali-weights-bbbbbb"}


def line_styles(svg):
    """Each legend entry's label, and the style of its line."""
    legend = ElementTree.fromstring(svg).find(".//*[@id='legend_1']")
    styles = [path.get("style") for path in legend.iterfind(".//{*}path")]
    return zip([text.text for text in legend.iterfind(".//{*}text")], styles, strict=True)


@pytest.mark.slow
def test_detect_tests_each_run_leaves_out_whole_methods_and_keeps_each_curves_colour(varied):
    detect(varied, Detect(detectors=("lbp",), reconstructions=0))
    d_eers = [row for row in table(varied, "metrics") if row["metric"] == "d_eer"]
    tested_runs = {(row["method"], row["run"], row["n"]) for row in d_eers}
    assert tested_runs == {(name, run.name, 3) for name, run in RUNS.items()}
    left_out = ["all but landmark", "all but morcode", "all but wali"]
    assert {row["trained_on"] for row in d_eers} == {*RUNS, *left_out, "all landmark runs", "all methods"}
    unseen = (varied / "tables/detector-lbp-digital/lbp-unseen.csv").read_text().splitlines()[1:]
    assert [line.partition(",")[0] for line in unseen] == ["morcode", "wali-weights-aaaaaa", "wali-weights-bbbbbb"]

    styles = defaultdict(set)
    for panel in re.findall(r"svg\+xml;base64,([^\"]+)", (varied / "report.html").read_text()):
        for name, style in line_styles(base64.b64decode(panel)):
            styles[name].add(style)
    assert [len(curve_styles) for curve_styles in styles.values()] == [1] * 10
    assert len(set.union(*styles.values())) == 10


def write_scores(path, rows, score_of):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{row['path']},{score_of(row)}\n" for row in rows))
    return Detect(scores=str(path))


def right(row):
    return int(row["label"] == "attack")


def wrong(row):
    return 1 - right(row)


def d_eers_by(workspace, *columns):
    rows = [row for row in table(workspace, "metrics") if row["metric"] == "d_eer"]
    return {tuple(row[column] for column in columns): row["value"] for row in rows}


def test_score_files_of_one_name_are_both_kept_and_a_file_replaces_only_its_own_figures(varied, tmp_path):
    export(varied, tmp_path / "out")
    rows = [row for row in manifest_of(tmp_path / "out") if row["split"] == "test" and "-" not in row["method"]]
    detect(varied, write_scores(tmp_path / "a/scores.csv", rows, right))
    detect(varied, write_scores(tmp_path / "b/scores.csv", rows, wrong))
    assert d_eers_by(varied, "system") == {("scores",): 0, ("b/scores",): 1}
    detect(varied, write_scores(tmp_path / "b/scores.csv", rows, lambda row: 0))
    detect(varied, write_scores(tmp_path / "b/scores.txt", rows, right))
    assert d_eers_by(varied, "system") == {("scores",): 0, ("b/scores",): 0.5, ("b/scores-2",): 0}
    assert (varied / "report.html").read_text().count("<h2>Detection by") == 3


def test_scores_of_the_whole_manifest_give_figures_by_split_and_run(varied, tmp_path):
    export(varied, tmp_path / "out")
    rows = manifest_of(tmp_path / "out")
    detect(varied, write_scores(tmp_path / "s.csv", rows, lambda row: right(row) if row["split"] == "train" else 0))
    expected = {(split, name): value for split, value in (("train", 0), ("test", 0.5)) for name in RUNS}
    assert d_eers_by(varied, "split", "method") == expected
    assert re.findall(r"<h3>The (\w+) split", (varied / "report.html").read_text()) == ["test", "train"]
    assert {"s-test-d_eer.csv", "s-train-d_eer.csv"} <= {path.name for path in varied.glob("tables/own-s-digital/*")}

    crossed = [row for row in rows if (row["split"] == "test") == (row["label"] == "attack")]
    with pytest.raises(UserError, match="of one split; both labels are needed"):
        detect(varied, write_scores(tmp_path / "s.csv", crossed, right))


def test_a_runs_scores_are_compared_with_the_bona_fide_images_of_its_own_collection(drawn, tmp_path):
    add_morphs(drawn, run_of("wali"), add_people(drawn, "A", "test", 3))
    add_morphs(drawn, run_of("morcode"), add_people(drawn, "B", "test", 3))
    probes = add_people(drawn, "A", "test", 3, role="probe")
    export(drawn.root, tmp_path / "out", Export())
    rows = manifest_of(tmp_path / "out") + [{"path": probe["face_id"], "subject_a": "a probe"} for probe in probes]
    detect(drawn.root, write_scores(tmp_path / "s.csv", rows, lambda row: int(row["subject_a"].startswith("A/"))))
    assert d_eers_by(drawn.root, "method") == {("wali",): 0.5, ("morcode",): 0.5}
    assert "bona fide images are left out: 3." in (drawn.root / "report.html").read_text()


def perfect_scores(trained_on, name, people):
    for number in range(people):
        yield DetectorScore(trained_on, "bonafide", "", (f"{name}{number}",), "", 0)
        yield DetectorScore(trained_on, "morph", name, (f"{name}{number}", f"{name}{number + 1}"), "", 1)


def test_a_warning_names_only_the_cells_that_a_table_lacks():
    scores = [
        *perfect_scores("wali", "wali", people=12),
        *perfect_scores("morcode", "wali", people=5),
        *perfect_scores("wali", "morcode", people=5),
    ]
    subsection = Subsection(Detection("lbp", scores, {}, 0, resolved_only=True), "lbp")
    assert [table.name for table in subsection.tables()] == ["lbp-d_eer", "lbp-bpcer_at_apcer_10"]
    assert list(subsection.warnings())[:2] == [
        "morcode, wali (if trained on morcode): too few morphs or people for an APCER of 10 %, so those cells of its "
        "table have a dash.",
        "morcode, wali: too few morphs or people for an APCER of 5 %, so that point is not given.",
    ]


@pytest.mark.slow
def test_a_data_loaders_worker_reads_the_same_items(varied):
    data = MorphDataset(varied, "test", methods=["landmark-splice-a"])
    ((images, labels),) = torch.utils.data.DataLoader(data, batch_size=len(data), num_workers=1)
    assert torch.equal(images, torch.stack([data[index][0] for index in range(len(data))]))
    assert torch.equal(labels, data.labels)
