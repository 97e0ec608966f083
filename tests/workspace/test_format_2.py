"""data/format-2.zip holds a workspace of release 0.4.0, from sixteen ORL photos (AT&T Laboratories Cambridge).

It has a run of every method, and an import of its own landmark morphs. Its report's pages are left out for their size.
"""

import json
import shutil
from dataclasses import replace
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

DEMO, OWN = PRESETS["demo"], "stored_generator:make"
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
        *(f"{m}={OWN}" for m in ("stylegan", "mipgan", "improved-mipgan")),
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
def old(tmp_path, ray_cluster, vgg16, monkeypatch):
    shutil.unpack_archive(Path(__file__).parent.parent / "data/format-2.zip", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("RAYMORPH_WEIGHTS", str(vgg16.parent))
    monkeypatch.setitem(VGG16_WEIGHTS.sha256, vgg16.name, None)
    return tmp_path / "ws"


@pytest.fixture
def its_photos(orl, tmp_path):
    for person in range(1, 9):
        (tmp_path / f"people/s{person}").mkdir(parents=True)
        for shot in (1, 2):
            shutil.copy(orl / f"s{person}/{shot}.pgm", tmp_path / f"people/s{person}")
    return tmp_path / "people"


def splits(workspace, name="faces"):
    return {row["subject"]: row["split"] for row in table(workspace, name)}


def test_it_opens_whole_and_every_run_keeps_its_name(old):
    before, metrics = contents(old), table(old, "metrics")
    assert "30 planned pairs" in verify(old).summary
    pairs(old, PAIRS)
    train(old, TRAIN)
    lines = generate(old, EVERY_METHOD).summary.splitlines()
    assert [line.split()[2] for line in lines if "nothing was missing" in line] == RUNS
    assert IMPORTED in import_morphs(old.parent / "other", old, Import(list=str(old.parent / "other.csv"))).summary
    assert {name: data for name, data in contents(old).items() if name in before and name != "workspace.json"} == {
        name: data for name, data in before.items() if name != "workspace.json"
    }
    evaluate(old, replace(DEMO.evaluate, fmr=0.1, media=("digital",), **ONE))
    key = ("run", "system", "metric", "attempts", "systems")
    again = {tuple(row[name] for name in key): row["value"] for row in table(old, "metrics")}
    assert [again[tuple(row[name] for name in key)] for row in metrics] == pytest.approx([r["value"] for r in metrics])


def test_each_method_still_makes_the_stored_morphs(old):
    """If this fails, the method has changed. Raise its `version`, so that no run mixes two algorithms."""
    workspace = Workspace.open(old)
    setups = set_up(workspace, EVERY_METHOD)
    assert {run.method for _, run in setups} == set(METHODS)
    for setup, run in setups:
        morphs = [row for row in table(old, "morphs") if row["run"] == run.name][:2]
        morpher = setup.morpher()
        ends = ([row[side] for row in morphs] for side in ("face_a", "face_b"))
        masters = [png.decode(workspace.images(workspace.faces_by_id(ids))) for ids in ends]
        made = morpher.morph(*map(morpher.invert_with_photos, masters))
        error = (made - png.decode(row["image"] for row in morphs)).abs().mean()
        assert error < 1 / 255, run.name


def test_its_stored_latents_are_found_and_each_run_can_be_set_up_from_its_record(old):
    workspace = Workspace.open(old)
    runs = [Run.load(workspace, name) for name in RUNS]
    assert {latents_key(run) for run in runs} == {row["key"] for row in table(old, "latents")}
    for run in runs:
        _, setup = set_up_again(workspace, run, Resources())
        assert json.loads(json.dumps(setup.recipe)) == run.recipe


def test_it_has_the_settings_of_its_release_whatever_the_preset_is_today(old, monkeypatch):
    monkeypatch.setitem(PRESETS, "demo", PRESETS["paper"])
    before = Workspace.open(old).settings
    assert (before.train.steps, before.generate.wali.flat_pull, before.pairs.count) == (1800, 200, 120)
    upgrade(Workspace.open(old))
    assert json.loads((old / "workspace.json").read_text())["settings"]["train"]["steps"] == 1800
    assert Workspace.open(old).settings == before


def test_it_grows_under_the_same_names_and_is_upgraded(old):
    morphs, before = table(old, "morphs"), splits(old)
    pairs(old, replace(PAIRS, count=4))
    assert json.loads((old / "workspace.json").read_text())["format"] == 3
    assert splits(old, "splits") == before
    generate(old, GENERATE)
    after = table(old, "morphs")
    assert [row["run"] for row in after if row not in morphs] == RUNS[:1]

    # An import cannot follow a set that grows. It stays finished, and is not stored a second time.
    assert {one.run.name for one in finished_runs(Workspace.open(old))[0]} == {RUNS[0], IMPORTED}
    import_morphs(old.parent / "other", old, Import(list=str(old.parent / "other.csv")))
    assert table(old, "morphs") == after


def test_faces_that_it_lost_come_back_in_their_splits(old, its_photos):
    before = {face["face_id"]: face for face in table(old, "faces")}
    next(old.glob("faces/*")).write_bytes(b"PAR1")
    with pytest.raises(UserError, match="named above"):
        verify(old, Verify(repair=True))
    prepare(its_photos, old, PREPARE)
    after = {face["face_id"]: face for face in table(old, "faces")}
    assert {key: face["split"] for key, face in after.items()} == {key: face["split"] for key, face in before.items()}
    assert all(np.array_equal(*(png.open_png(faces[key]["image"]) for faces in (before, after))) for key in before)
    verify(old)


def test_a_lost_plan_is_named_and_worked_out_again_from_its_morphs(old):
    morphs, shards = table(old, "morphs"), [plan.shards() for plan in plans(Workspace.open(old))]
    for plan in old.glob(f"runs/{RUNS[0]}/plan-*"):
        plan.unlink()
    for stage in (evaluate, lambda location: generate(location, GENERATE)):
        with pytest.raises(UserError, match=f"the plan of morphs/{RUNS[0]}-.* is missing"):
            stage(old)
    verify(old, Verify(repair=True))
    assert [plan.shards() for plan in plans(Workspace.open(old))] == shards
    assert table(old, "morphs") == morphs


def test_records_that_were_damaged_before_the_upgrade_are_mended(old):
    training = old / "models/wali/training.json"
    written = json.loads(training.read_text())
    for path in (training, min(old.glob("runs/morcode-plus*/plan*"))):
        path.write_text("{")
    pairs(old, replace(PAIRS, choose="random"))
    assert "30 planned pairs" in verify(old, Verify(repair=True)).summary
    assert json.loads(training.read_text()) == written


@pytest.mark.parametrize("content", ["{}", "[]", "null", '{"name": 1'])
@pytest.mark.parametrize(
    "pattern", ["workspace.json", "collections/*", "models/wali/training.json", "runs/wali*/run.json", "runs/w*/plan*"]
)
def test_a_damaged_record_is_named_without_an_inventory_too(old, capsys, pattern, content):
    (path := min(old.glob(pattern))).write_text(content)
    with pytest.raises(UserError, match="named above"):
        verify(old)
    assert f"{path} is damaged" in capsys.readouterr().err
