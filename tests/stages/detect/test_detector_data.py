"""import, export and detect, on one workspace that has three methods in two splits."""

import csv
import io
import json
import shutil
import tarfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from raymorph.cli import main
from raymorph.errors import UserError
from raymorph.mad.dataset import MorphDataset
from raymorph.mad.protocol import Protocol
from raymorph.mad.selection import select
from raymorph.settings import DatasetChoice, Detect, Export, Import
from raymorph.stages.detect import detect
from raymorph.stages.evaluate import evaluate
from raymorph.stages.export import export
from raymorph.stages.generate import generate
from raymorph.stages.import_morphs import import_morphs
from raymorph.stages.pairs import pairs
from raymorph.stages.verify import verify
from raymorph.storage import png
from raymorph.storage import s3 as s3_module
from raymorph.workspace.workspace import Workspace
from tests.example import BONA_FIDE, MORPHS, write
from tests.mad.drawn import is_grey
from tests.tiny import MARKUP, ONE, TINY, contents, copy, table

DETECT = Detect(detectors=("lbp", "differential"), system="dlib", methods=("wali", "landmark", "fade"), **ONE)


@pytest.fixture(scope="module")
def rich(finished, photos, tmp_path_factory):
    """The tool `fade` cross-fades all 23 pairs. But one file has no face, one is cut short, and one is a source."""
    root = tmp_path_factory.mktemp("rich")
    workspace = Path(shutil.copytree(finished, root / "ws"))
    pairs(workspace, replace(TINY.pairs, choose="random", split="train", count=8))
    generate(workspace, replace(TINY.generate, method="landmark", splice=("none",)))
    sources = {face["face_id"]: face["source"] for face in table(workspace, "faces")}
    rows = []
    (root / "fade").mkdir()
    for number, pair in enumerate(sorted(table(workspace, "pairs"), key=lambda pair: pair["pair_set"], reverse=True)):
        names = [sources[pair[side]] for side in ("face_a", "face_b")]
        first, second = (Image.open(photos / name) for name in names)
        morph = Image.blend(first, second, 0 if number == 2 else 0.5)
        if number == 0:
            morph = Image.new("L", morph.size)
        morph.save(root / f"fade/m{number}.png")
        rows.append([f"m{number}.png", *names])
    (root / "fade/m1.png").write_bytes((root / "fade/m1.png").read_bytes()[:200])
    with (root / "theirs.csv").open("w") as file:
        csv.writer(file).writerows([["morph", "first photo", "second photo"], *rows])
    import_morphs(root / "fade", workspace, Import(list=str(root / "theirs.csv"), **ONE))
    return workspace


@pytest.fixture
def rich_copy(rich, tmp_path):
    """A copy that a test may change."""
    return Path(shutil.copytree(rich, tmp_path / "ws"))


def read_csv(path):
    return list(csv.DictReader(io.StringIO(path.read_bytes().decode())))


def test_imported_morphs_are_marked_and_scored_and_a_faceless_one_is_a_failure_to_acquire(rich_copy, rich):
    before = contents(rich_copy)
    summary = import_morphs(rich.parent / "fade", rich_copy, Import(list=str(rich.parent / "theirs.csv"))).summary
    assert '21 morphs of "theirs"' in summary
    assert contents(rich_copy) == before
    assert sorted(row["reason"][:20] for row in table(rich_copy, "failures")) == [
        "m0.png: no upright f",
        "m1.png: damaged file",
    ]
    imported = [row for row in table(rich_copy, "morphs") if row["method"] == "fade"]
    assert {png.open_png(row["image"]).info["Description"] for row in imported} == {png.MORPH_NOTICE}
    evaluate(rich_copy, TINY.evaluate)
    figures = {row["metric"]: row for row in table(rich_copy, "metrics") if row["method"] == "fade" and row["system"]}
    assert figures["ftar"]["value"] == 1 / 22
    assert (figures["mmpmr"]["n"], figures["mmpmr"]["white_box"]) == (22, False)
    (copied,) = [row for row in imported if png.open_png(row["image"]).info["Source"] == "m2.png"]
    (source,) = [face for face in table(rich_copy, "faces") if face["face_id"] == copied["face_a"]]
    assert png.open_png(copied["image"]).tobytes() == png.open_png(source["image"]).tobytes()
    gmap_rows = [row for row in table(rich_copy, "metrics") if row["metric"] == "gmap"]
    gmaps = {row["method"]: row["value"] for row in gmap_rows if row["pair_set"] == "similar"}
    assert gmaps[None] == pytest.approx((gmaps["wali"] + gmaps["landmark"]) / 2)
    assert read_csv(rich_copy / "tables/vulnerability/methods-similar-digital.csv")[0]["wali white box"] == "True"
    assert "is sound" in verify(rich_copy).summary


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: [*rows, ["m99.png", *rows[1][:0:-1]]], 'line 25: no morph "m99.png"'),
        (lambda rows: [*rows, rows[3]], 'line 25: "m2.png" is on line 4 too'),
        (lambda rows: [*rows[:3], ["m2.png", *rows[1][1:]]], "line 4: line 2 has these sources too"),
        (lambda rows: [*rows[:3], ["m2.png", rows[1][1]]], "line 4: a pair needs two photo names"),
        (lambda rows: [*rows[:3], ["m2.png", rows[1][1], "s77/1.pgm"]], 'line 4: no face "s77/1.pgm"'),
        (lambda rows: [row[1:] for row in rows], "line 2: "),
    ],
)
def test_a_bad_list_of_morphs_is_named_with_its_line_and_stores_nothing(rich_copy, rich, tmp_path, change, message):
    before = contents(rich_copy)
    write(tmp_path / "list.csv", change(list(csv.reader((rich.parent / "theirs.csv").read_text().splitlines()))))
    with pytest.raises(SystemExit, match=message):
        main(["import", str(rich.parent / "fade"), str(rich_copy), "--list", str(tmp_path / "list.csv")])
    assert contents(rich_copy) == before


@pytest.fixture(scope="module")
def exported(rich):
    export(rich, rich.parent / "out", Export(terms=("people=Ours <b>alone</b>",), **ONE))
    return rich.parent / "out"


def test_an_export_has_every_morph_once_and_nothing_but_pixels_tells_the_labels_apart(rich, exported):
    labels = read_csv(exported / "labels.csv")
    manifest = read_csv(exported / "manifest.csv")
    assert (exported / "labels.csv").read_text().startswith(f"image_path,label\n{exported}/")
    assert sorted(row["image_path"] for row in labels) == sorted(map(str, exported.rglob("*.png")))
    morphs = [morph["morph_id"] for morph in table(rich, "morphs")]
    assert sorted(row["id"] for row in manifest if row["label"] == "attack") == sorted(morphs)
    photos = [face["face_id"] for face in table(rich, "faces") if face["split"] != "validation"]
    assert sorted(row["id"] for row in manifest if row["label"] == "bonafide") == sorted(photos)
    people = {(row[side], row["split"]) for row in manifest for side in ("subject_a", "subject_b") if row[side]}
    assert len(people) == len(dict(people)) == 10
    for row in labels:
        image = Image.open(row["image_path"])
        assert (image.size, image.mode, is_grey(image)) == ((32, 32), "RGB", True)
        is_attack = row["label"] == "attack"
        assert (image.info["Description"] == png.MORPH_NOTICE) == is_attack
        assert ("settings" in image.info) == is_attack
    assert len(read_csv(exported / "train/labels.csv")) == 16 + 8 + 8
    card = (exported / "README.md").read_text()
    assert r"| people | Photos | Ours \<b\>alone\</b\> |" in card
    assert "| fade | Imported morphs | Not stated." in card
    assert "excludes commercial use" in card


def test_the_torch_data_set_gives_the_exported_images(rich, exported):
    data = MorphDataset(rich, "test", transform=lambda image: image.tobytes())
    rows = read_csv(exported / "test/labels.csv")
    assert sorted(data) == sorted((Image.open(row["image_path"]).tobytes(), row["label"] == "attack") for row in rows)
    batch, labels = next(iter(torch.utils.data.DataLoader(MorphDataset(rich, "train", methods=["Landmark"]), 99)))
    assert (batch.shape, labels.sum()) == ((24, 3, 192, 192), 8)
    with pytest.raises(UserError, match="pairs --split validation"):
        MorphDataset(rich, "validation")


def test_an_export_goes_on_from_what_it_has_and_never_mixes_or_overwrites(rich, exported, tmp_path):
    before = contents(exported)
    next(exported.rglob("*.png")).unlink()
    (exported / "labels.csv").unlink()
    export(rich, exported, Export(terms=("people=Ours <b>alone</b>",), **ONE))
    assert contents(exported) == before
    with pytest.raises(UserError, match="other morphs or settings"):
        export(rich, exported, Export(codec="jpeg"))
    (tmp_path / "mine.txt").write_text("keep")
    with pytest.raises(SystemExit, match="is in use"):
        main(["export", str(rich), str(tmp_path)])
    assert contents(tmp_path) == {"mine.txt": b"keep"}


def test_revelios_indexes_set_each_suspect_beside_a_live_photo_of_its_subject(rich, tmp_path):
    export(rich, tmp_path, Export(format="revelio", codec="jpeg", medium="jpeg", methods=("wali",), **ONE))
    subjects = {face["face_id"]: face["subject"] for face in table(rich, "faces")}
    morphs = {row["morph_id"]: row for row in table(rich, "morphs")}
    files = list(tmp_path.rglob("*.jpg"))
    assert len({file.stem for file in files}) == len(files)
    assert len({(image.size, str(image.quantization)) for image in map(Image.open, files)}) == 1
    for name, side, count in (("Bonafide", "", 24), ("Criminal_Morph", "a", 15), ("Accomplice_Morph", "b", 15)):
        lines = (tmp_path / f"test/{name}AttemptIndex.txt").read_text().splitlines()
        assert len(lines) == count
        for line in lines:
            suspect, live = (tmp_path / "test" / path for path in line.split())
            source = morphs[suspect.stem][f"face_{side}"] if side else suspect.stem
            probe = live.stem.removeprefix("live_")
            assert subjects[probe] == subjects[source]
            assert probe != source
            assert live.is_file()
            assert (Image.open(suspect).getexif()[ExifTags.Base.ImageDescription] == png.MORPH_NOTICE) == bool(side)
            assert suspect.parent.name == ("morph_wali" if side else "source")


def test_webdataset_shards_from_s3_to_s3(rich, s3):
    export(copy(rich, s3 / "ws"), s3 / "out", Export(format="webdataset", methods=("wali",), **ONE))
    manifest = read_csv(s3 / "out/manifest.csv")
    counts = Counter()
    for path in {row["path"] for row in manifest}:
        with tarfile.open(fileobj=io.BytesIO((s3 / "out" / path).read_bytes())) as tar:
            members = [(member.name, tar.extractfile(member).read()) for member in tar]
        for start in range(0, len(members), 3):
            (image_name, image), (_, record), (label_name, label) = members[start : start + 3]
            assert image_name.removesuffix(".png") == label_name.removesuffix(".cls") == json.loads(record)["id"]
            counts[path, label, "morph_id" in png.open_png(image).info] += 1
    assert (sum(counts.values()), len(counts)) == (15 + 24, 4)
    assert {key[1:] for key in counts} == {(b"0", False), (b"1", True)}


def test_a_long_list_goes_to_s3_in_pieces(s3, monkeypatch):
    from raymorph.storage.files import writing

    monkeypatch.setattr(s3_module, "PIECE", 5 << 20)
    text = "0123456789\n" * 1_000_000
    with writing(s3 / "long.txt") as file:
        file.write(text)
    assert (s3 / "long.txt").read_bytes() == text.encode()


@pytest.mark.parametrize("choice", [DatasetChoice(), DatasetChoice(methods=("wali",))])
def test_no_subject_is_on_both_sides_of_an_experiment(rich, choice):
    protocol = Protocol(select(Workspace.open(rich), choice), None, 1000, 0)
    items = [*protocol.photos, *protocol.morphs, *protocol.controls()]
    assert protocol.tested_folds == (["test-1", "test-2"] if choice.methods else ["test"])

    def subjects(indices):
        return {face.subject for index in indices for face in items[index].faces}

    for experiment in protocol.experiments(items):
        assert subjects(experiment.train).isdisjoint(subjects(experiment.test))
        learned = {items[index].method for index in experiment.train if items[index].kind == "morph"}
        assert experiment.training_set.removeprefix("all but ") not in learned or learned == {experiment.training_set}


def test_detect_gives_the_matrix_the_controls_and_the_trace_and_keeps_its_scores(rich_copy, browser):
    generate(rich_copy, replace(TINY.generate, pairs="random"))
    detect(rich_copy, DETECT)
    rows = [row for row in table(rich_copy, "metrics") if row["trained_on"]]
    figures = {(row["system"], row["trained_on"], row["method"], row["metric"]): row for row in rows}
    d_eer_counts = Counter(detector for detector, _, _, metric in figures if metric == "d_eer")
    assert d_eer_counts == {"lbp": 7 * 3, "differential": 7 * 3}
    assert figures["lbp", "wali", "wali", "d_eer"]["value"] == 0  # Six steps of training draw no face.
    assert figures["differential", "wali", "wali", "d_eer"]["n"] == 2 * 15
    assert figures["lbp", "wali", "wali", "reconstructions_flagged"]["n"] == 24
    assert ("lbp", "fade", "fade", "reconstructions_flagged") not in figures
    assert [row["value"] for row in rows if row["metric"] == "control_d_eer"] == [pytest.approx(0.5, abs=0.05)] * 4
    assert not any("bpcer" in row["metric"] for row in rows)  # Six people resolve none.
    lbp_scores = [row for row in table(rich_copy, "detector_scores") if row["detector"] == "lbp"]
    scores = [row for row in lbp_scores if row["trained_on"] == "landmark"]
    bona_fide, fades = (np.array([row["score"] for row in scores if row["method"] == name]) for name in ("", "fade"))
    d_eer = min(max((fades < threshold).mean(), (bona_fide >= threshold).mean()) for threshold in [*bona_fide, *fades])
    assert figures["lbp", "landmark", "fade", "d_eer"]["value"] == pytest.approx(d_eer, abs=1 / len(fades))

    before = contents(rich_copy)
    detect(rich_copy, DETECT)
    assert contents(rich_copy) == before
    assert "is sound" in verify(rich_copy).summary
    page = browser.new_page()
    page.goto((rich_copy / "report.html").as_uri())
    first_words = [heading.split()[0] for heading in page.locator("h2").all_inner_texts()]
    assert first_words[:5] == ["Black-box", "White-box", "All", "Detection", "Detection"]
    assert page.locator("#lbp-d_eer td b").count() == 21
    assert page.evaluate("[...document.querySelectorAll('.detector img')].map(i => i.naturalWidth > 0)") == [True] * 6


def user_figures(workspace):
    return {(row["method"], row["metric"]): row["value"] for row in table(workspace, "metrics") if row["trained_on"]}


def test_the_worked_example_from_revelios_two_files(rich_copy, tmp_path):
    bona_fide_file = write(tmp_path / "bona_fide.txt", [[str(score)] for score in BONA_FIDE])
    morphs_file = write(tmp_path / "morphs.txt", [[str(score)] for score in MORPHS])
    main(["detect", str(rich_copy), "--revelio", str(bona_fide_file), str(morphs_file)])
    figures = user_figures(rich_copy)
    assert figures["morphs", "d_eer"] == 0.2
    assert figures["morphs", "bpcer_at_apcer_10"] == 0.4


def test_a_users_scores_of_exported_images(rich_copy, exported, tmp_path, browser):
    labels = read_csv(exported / "test/labels.csv")
    rows = [[row["image_path"], str(int("/wali/" in row["image_path"]))] for row in labels]
    path = write(tmp_path / f"{MARKUP}.csv", [["My detector"], ["Image", "Score"], *rows], ";", start="\ufeff")
    detect(rich_copy, Detect(scores=str(path)))
    d_eers = {method: value for (method, metric), value in user_figures(rich_copy).items() if metric == "d_eer"}
    assert d_eers == {"wali": 0, "landmark": 0.5, "fade": 0.5}
    page = browser.new_page()
    page.goto((rich_copy / "report.html").as_uri())
    assert MARKUP in page.inner_text(".detector h2")
    assert page.title() == "raymorph report"
    faults = {
        "is on line 1 too": rows[0],
        "is no photo or finished morph": ["0" * 20, "1"],
        "is no name": ["x.png", "1"],
    }
    for message, row in faults.items():
        with pytest.raises(UserError, match=f"line {len(rows) + 1}: .*{message}"):
            detect(rich_copy, Detect(scores=str(write(path, [*rows, row]))))
