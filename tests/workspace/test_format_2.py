"""data/format-2.zip holds a workspace of release 0.4.0, from sixteen ORL photos (AT&T Laboratories Cambridge).

It has a run of every method, and an import of its own landmark morphs. Its report's pages are left out for their size.
"""

import json
import shutil
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

import numpy as np
import pytest

from raymorph.errors import UserError
from raymorph.morphing.methods import METHODS
from raymorph.presets import PRESETS
from raymorph.pretrained.vgg16 import WEIGHTS as VGG16_WEIGHTS
from raymorph.settings import Import, Resources, Verify
from raymorph.stages.evaluate import evaluate
from raymorph.stages.generate import generate
from raymorph.stages.generate.naming import latents_key, set_up, set_up_again
from raymorph.stages.import_morphs import import_morphs
from raymorph.stages.pairs import pairs
from raymorph.stages.prepare import prepare
from raymorph.stages.train import train
from raymorph.stages.verify import verify
from raymorph.storage import png
from raymorph.workspace.finished import finished_runs
from raymorph.workspace.runs import Run, plans
from raymorph.workspace.upgrade import upgrade
from raymorph.workspace.workspace import Workspace
from tests.generators.test_published import write_vgg16
from tests.tiny import ONE, contents, table

DEMO = PRESETS["demo"]
USER_GENERATOR = "stored_generator:make"  # Its module is in the archive.
PREPARE = replace(DEMO.prepare, master_size=64, split=(2, 2, 4), **ONE)
PAIRS = replace(DEMO.pairs, count=3, per_subject_pair=1, **ONE)
TRAIN = replace(DEMO.train, size=32, latent=4, widths=(4,), steps=2, batch=4, precision="float32", **ONE)
GENERATE = replace(DEMO.generate, face_passes=1, morph_passes=1, precision="float32", **ONE)
EVERY_METHOD = replace(
    DEMO.generate,
    **ONE,
    precision="float32",
    wali=replace(DEMO.generate.wali, face_passes=1, morph_passes=1),
    morcode_plus=replace(DEMO.generate.morcode_plus, morph_passes=1),
    stylegan=replace(DEMO.generate.stylegan, face_passes=1),
    mipgan=replace(DEMO.generate.mipgan, face_passes=1, morph_passes=1),
    improved_mipgan=replace(DEMO.generate.improved_mipgan, face_passes=1, morph_passes=1),
    method=(
        "wali",
        "landmark",
        "morcode",
        "morcode-plus",
        *(f"{method}={USER_GENERATOR}" for method in ("stylegan", "mipgan", "improved-mipgan")),
    ),
)
RUNS = [
    "wali-da12c68283",
    "landmark-d7a17ad235",
    "landmark-cdaa3eedf5",
    "landmark-28eded9e2b",
    "morcode-41d42addce",
    "morcode-plus-ac37fe35fb",
    "stylegan-8c6055b4eb",
    "mipgan-1b97d7ad9c",
    "improved-mipgan-bb55e55039",
]
IMPORTED = "other-ae8c26f0c3"


@pytest.fixture(scope="module")
def vgg16(tmp_path_factory):
    return write_vgg16(tmp_path_factory.mktemp("weights") / "vgg16-397923af.pth")


@pytest.fixture
def old_workspace(tmp_path, ray_cluster, vgg16, monkeypatch):
    shutil.unpack_archive(Path(__file__).parent.parent / "data/format-2.zip", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("RAYMORPH_WEIGHTS", str(vgg16.parent))
    monkeypatch.setitem(VGG16_WEIGHTS.sha256, vgg16.name, None)
    return tmp_path / "ws"


@pytest.fixture
def original_photos(orl, tmp_path):
    for person in range(1, 9):
        (tmp_path / f"people/s{person}").mkdir(parents=True)
        for shot in (1, 2):
            shutil.copy(orl / f"s{person}/{shot}.pgm", tmp_path / f"people/s{person}")
    return tmp_path / "people"


def splits(workspace, name="faces"):
    return {row["subject"]: row["split"] for row in table(workspace, name)}


def test_it_opens_whole_and_every_run_keeps_its_name(old_workspace):
    before = contents(old_workspace)
    metrics = table(old_workspace, "metrics")
    assert "30 planned pairs" in verify(old_workspace).summary
    pairs(old_workspace, PAIRS)
    train(old_workspace, TRAIN)
    lines = generate(old_workspace, EVERY_METHOD).summary.splitlines()
    assert [line.split()[2] for line in lines if "nothing was missing" in line] == RUNS
    imported = import_morphs(
        old_workspace.parent / "other", old_workspace, Import(list=str(old_workspace.parent / "other.csv"))
    )
    assert IMPORTED in imported.summary
    old_files = {name: data for name, data in before.items() if name != "workspace.json"}
    assert {name: data for name, data in contents(old_workspace).items() if name in old_files} == old_files

    evaluate(old_workspace, replace(DEMO.evaluate, fmr=0.1, media=("digital",), **ONE))
    metric_key = itemgetter("run", "system", "metric", "attempts", "systems")
    new_values = {metric_key(row): row["value"] for row in table(old_workspace, "metrics")}
    assert [new_values[metric_key(row)] for row in metrics] == pytest.approx([row["value"] for row in metrics])


def test_each_method_still_makes_the_stored_morphs(old_workspace):
    """If this fails, the method has changed. Raise its `version`, so that no run mixes two algorithms."""
    workspace = Workspace.open(old_workspace)
    setups = set_up(workspace, EVERY_METHOD)
    assert {run.method for _, run in setups} == set(METHODS)
    for setup, run in setups:
        morphs = [row for row in table(old_workspace, "morphs") if row["run"] == run.name][:2]
        morpher = setup.morpher()
        inverted_sides = []
        for side in ("face_a", "face_b"):
            faces = workspace.faces_by_id([row[side] for row in morphs])
            inverted_sides.append(morpher.invert_with_photos(png.decode(workspace.images(faces))))
        remade = morpher.morph(*inverted_sides)
        error = (remade - png.decode(row["image"] for row in morphs)).abs().mean()
        assert error < 1 / 255, run.name


def test_its_stored_latents_are_found_and_each_run_can_be_set_up_from_its_record(old_workspace):
    workspace = Workspace.open(old_workspace)
    runs = [Run.load(workspace, name) for name in RUNS]
    assert {latents_key(run) for run in runs} == {row["key"] for row in table(old_workspace, "latents")}
    for run in runs:
        _, setup = set_up_again(workspace, run, Resources())
        assert json.loads(json.dumps(setup.recipe)) == run.recipe


def test_it_has_the_settings_of_its_release_whatever_the_preset_is_today(old_workspace, monkeypatch):
    monkeypatch.setitem(PRESETS, "demo", PRESETS["paper"])
    before = Workspace.open(old_workspace).settings
    assert (before.train.steps, before.generate.wali.flat_pull, before.pairs.count) == (1800, 200, 120)
    upgrade(Workspace.open(old_workspace))
    assert json.loads((old_workspace / "workspace.json").read_text())["settings"]["train"]["steps"] == 1800
    assert Workspace.open(old_workspace).settings == before


def test_it_grows_under_the_same_names_and_is_upgraded(old_workspace):
    morphs = table(old_workspace, "morphs")
    before = splits(old_workspace)
    pairs(old_workspace, replace(PAIRS, count=4))
    assert json.loads((old_workspace / "workspace.json").read_text())["format"] == 3
    assert splits(old_workspace, "splits") == before
    generate(old_workspace, GENERATE)
    after = table(old_workspace, "morphs")
    assert [row["run"] for row in after if row not in morphs] == RUNS[:1]

    # An import cannot follow a set that grows. It stays finished, and is not stored a second time.
    complete_runs = finished_runs(Workspace.open(old_workspace))[0]
    assert {finished.run.name for finished in complete_runs} == {RUNS[0], IMPORTED}
    import_morphs(old_workspace.parent / "other", old_workspace, Import(list=str(old_workspace.parent / "other.csv")))
    assert table(old_workspace, "morphs") == after


def test_faces_that_it_lost_come_back_in_their_splits(old_workspace, original_photos):
    before = {face["face_id"]: face for face in table(old_workspace, "faces")}
    next(old_workspace.glob("faces/*")).write_bytes(b"PAR1")
    with pytest.raises(UserError, match="named above"):
        verify(old_workspace, Verify(repair=True))
    prepare(original_photos, old_workspace, PREPARE)
    after = {face["face_id"]: face for face in table(old_workspace, "faces")}
    assert {key: face["split"] for key, face in after.items()} == {key: face["split"] for key, face in before.items()}
    for face_id, face in before.items():
        assert np.array_equal(png.open_png(face["image"]), png.open_png(after[face_id]["image"]))
    verify(old_workspace)


def test_a_lost_plan_is_named_and_worked_out_again_from_its_morphs(old_workspace):
    morphs = table(old_workspace, "morphs")
    shards = [plan.shards() for plan in plans(Workspace.open(old_workspace))]
    for plan in old_workspace.glob(f"runs/{RUNS[0]}/plan-*"):
        plan.unlink()
    for stage in (evaluate, lambda location: generate(location, GENERATE)):
        with pytest.raises(UserError, match=f"the plan of morphs/{RUNS[0]}-.* is missing"):
            stage(old_workspace)
    verify(old_workspace, Verify(repair=True))
    assert [plan.shards() for plan in plans(Workspace.open(old_workspace))] == shards
    assert table(old_workspace, "morphs") == morphs


def test_records_that_were_damaged_before_the_upgrade_are_mended(old_workspace):
    training = old_workspace / "models/wali/training.json"
    written = json.loads(training.read_text())
    for path in (training, min(old_workspace.glob("runs/morcode-plus*/plan*"))):
        path.write_text("{")
    pairs(old_workspace, replace(PAIRS, choose="random"))
    assert "30 planned pairs" in verify(old_workspace, Verify(repair=True)).summary
    assert json.loads(training.read_text()) == written


@pytest.mark.parametrize("content", ["{}", "[]", "null", '{"name": 1'])
@pytest.mark.parametrize(
    "pattern", ["workspace.json", "collections/*", "models/wali/training.json", "runs/wali*/run.json", "runs/w*/plan*"]
)
def test_a_damaged_record_is_named_without_an_inventory_too(old_workspace, capsys, pattern, content):
    path = min(old_workspace.glob(pattern))
    path.write_text(content)
    with pytest.raises(UserError, match="named above"):
        verify(old_workspace)
    assert f"{path} is damaged" in capsys.readouterr().err
