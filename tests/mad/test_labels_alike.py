"""Neither colour, collection nor size tells the labels apart, in an export, the PyTorch data set or detect."""

import io
import itertools
import json
import tarfile
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from raymorph.mad.dataset import MorphDataset
from raymorph.mad.detectors.lbp import LbpDetector
from raymorph.mad.grey import GREY_TOLERANCE, colourfulness
from raymorph.settings import Detect, Export
from raymorph.stages.detect import detect
from raymorph.stages.export import export
from raymorph.storage import png
from tests.mad.drawn import add_morphs, add_people, imported_run, is_grey, manifest_of, picture, run_of
from tests.tiny import table

LBP = Detect(detectors=("lbp",), reconstructions=0)


def as_it_is(image):
    return image


@pytest.mark.parametrize("medium", ["digital", "print-scan", "jpeg", "jpeg2000"])
def test_morphs_of_grey_photos_are_grey_in_every_medium(drawn, tmp_path, medium):
    add_morphs(drawn, run_of("wali"), add_people(drawn, "grey", "test", 2, grey_count=2))
    add_morphs(drawn, run_of("wali"), add_people(drawn, "colour", "train", 2))
    export(drawn.root, tmp_path / "out", Export(medium=medium))
    for split in ("test", "train"):
        written = [Image.open(path) for path in (tmp_path / "out" / split).rglob("*.png")]
        assert [is_grey(image) for image in written] == [split == "test"] * 3
        data = MorphDataset(drawn.root, split, as_it_is, medium=medium)
        assert sorted(image.tobytes() for image, _ in data) == sorted(image.tobytes() for image in written)


def test_a_trace_of_colour_leaves_a_photo_grey():
    pixels = np.asarray(picture("a face", grey=True)) // 2 + np.array([1, 0, 2], np.uint8)
    assert colourfulness(Image.fromarray(pixels)) <= GREY_TOLERANCE < colourfulness(picture("a face"))


@pytest.mark.parametrize(("paired", "grey_photos", "grey_morphs"), [(slice(None), 4, 17), (slice(2, 7), 2, 2)])
def test_both_labels_of_a_mixed_collection_have_one_share_of_grey(drawn, tmp_path, paired, grey_photos, grey_morphs):
    """Two of ten photos are grey. They go into 17 of all 45 pairs, or into none of ten."""
    people = add_people(drawn, "mixed", "test", 10, grey_count=2)
    add_morphs(drawn, run_of("wali"), people[paired])
    export(drawn.root, tmp_path / "out")
    rows = manifest_of(tmp_path / "out")
    grey_rows = [row for row in rows if is_grey(Image.open(tmp_path / "out" / row["path"]))]
    assert Counter(row["label"] for row in grey_rows) == {"bonafide": grey_photos, "attack": grey_morphs}
    grey_ids = {face["face_id"] for face in people[:2]}
    assert all(row in grey_rows for row in rows if {row["face_a"], row["face_b"]} & grey_ids)
    assert f"| test | mixed | bonafide | 10 | {grey_photos} |" in (tmp_path / "out/README.md").read_text()
    data = MorphDataset(drawn.root, "test", is_grey)
    assert Counter(label for grey, label in data if grey) == {0: grey_photos, 1: grey_morphs}


def test_detectors_get_grey_morphs_and_never_the_stored_scores_of_coloured_ones(drawn, monkeypatch):
    for split in ("train", "test"):
        add_morphs(drawn, run_of("wali"), add_people(drawn, "grey", split, 3, grey_count=3))
    seen_grey = []
    features = LbpDetector.features

    def watching(detector, image, embedding):
        seen_grey.append(is_grey(image))
        return features(detector, image, embedding)

    monkeypatch.setattr(LbpDetector, "features", watching)

    with monkeypatch.context() as patch:
        patch.setattr("raymorph.mad.grey.GREY_TOLERANCE", -1)  # No photo counts as grey.
        detect(drawn.root, LBP)
    assert Counter(seen_grey) == {True: 6 + 6, False: 6}  # photos and controls, and morphs
    seen_grey.clear()
    detect(drawn.root, LBP)
    assert seen_grey == [True] * 18
    seen_grey.clear()
    detect(drawn.root, LBP)
    assert seen_grey == []


def test_each_splits_photos_come_from_the_collections_of_its_morphs(drawn, tmp_path):
    people = {key: add_people(drawn, *key, 3) for key in itertools.product("AB", ("train", "validation", "test"))}
    add_morphs(drawn, run_of("wali"), people["A", "train"])
    add_morphs(drawn, run_of("wali"), people["B", "test"])
    expected = {"train": people["A", "train"], "test": people["B", "test"]}
    expected_ids = {(split, face["face_id"]) for split, faces in expected.items() for face in faces}

    export(drawn.root, tmp_path / "out")
    rows = manifest_of(tmp_path / "out")
    assert {(row["split"], row["id"]) for row in rows if row["label"] == "bonafide"} == expected_ids
    for split, faces in expected.items():
        photos = [image for image, label in MorphDataset(drawn.root, split, Image.Image.tobytes) if not label]
        assert photos == [png.open_png(face["image"]).tobytes() for face in faces]
    detect(drawn.root, LBP)
    tested = {row["id"] for row in table(drawn.root, "detector_scores") if row["kind"] == "bonafide"}
    assert tested == {face["face_id"] for face in expected["test"]}


def test_a_method_is_learned_and_tested_beside_photos_of_its_own_collections(drawn, monkeypatch):
    for split in ("train", "test"):
        add_morphs(drawn, run_of("wali"), add_people(drawn, "A", split, 3))
        add_morphs(drawn, run_of("morcode"), add_people(drawn, "B", split, 4))
    photos_learned = []
    fit = LbpDetector.fit

    def counting(detector, examples, settings, weights):
        photos_learned.append(int((~examples.is_attack).sum()))
        return fit(detector, examples, settings, weights)

    monkeypatch.setattr(LbpDetector, "fit", counting)
    detect(drawn.root, LBP)
    assert photos_learned == [4, 3, 7, 7]  # morcode, wali, both, and the control


@pytest.mark.parametrize(
    ("medium", "asked", "size"), [("print-scan", 48, 48), ("jpeg", 256, 256), ("jpeg", None, 416), ("digital", 32, 32)]
)
def test_images_have_the_size_that_was_asked_for_and_that_is_stated(drawn, tmp_path, medium, asked, size):
    add_morphs(drawn, run_of("wali"), add_people(drawn, "people", "test", 2))
    add_people(drawn, "people", "test", 2, role="probe")
    outcome = export(drawn.root, tmp_path / "out", Export(format="revelio", medium=medium, size=asked))
    assert [Image.open(path).size for path in (tmp_path / "out").rglob("*.png")] == [(size, size)] * 5
    assert f"at {size} px" in outcome.summary
    assert f"Every image is a {size} × {size} px RGB PNG file." in (tmp_path / "out/README.md").read_text()
    assert MorphDataset(drawn.root, "test", medium=medium, size=asked)[-1][0].shape == (3, size, size)


def test_every_webdataset_record_has_the_same_keys_and_types(drawn, tmp_path):
    people = add_people(drawn, "people", "test", 3)
    for run in (run_of("wali"), imported_run("theirs")):
        add_morphs(drawn, run, people)
    export(drawn.root, tmp_path / "out", Export(format="webdataset"))
    records = []
    for path in (tmp_path / "out").rglob("*.tar"):
        with tarfile.open(fileobj=io.BytesIO(path.read_bytes())) as tar:
            records += [json.load(tar.extractfile(member)) for member in tar if member.name.endswith(".json")]
    assert Counter((record["method"], record["blend"]) for record in records) == {
        ("", -1.0): 3,
        ("wali", 0.5): 3,
        ("theirs", -1.0): 3,
    }
    schemas = {tuple((key, type(value)) for key, value in record.items()) for record in records}
    assert len(schemas) == 1
    assert {kind for _, kind in schemas.pop()} == {str, float}
