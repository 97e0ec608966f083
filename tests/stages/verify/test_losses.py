"""Every kind of file in a finished workspace is deleted, then truncated. None goes unnoticed.

A sweep's files are tried in test_sweep.py, which has a finished one.
"""

import json
import re
import shutil
from dataclasses import replace

import pytest

from raymorph.errors import UserError
from raymorph.settings import Import, Verify
from raymorph.stages.detect import detect
from raymorph.stages.evaluate import evaluate
from raymorph.stages.generate import generate
from raymorph.stages.import_morphs import import_morphs
from raymorph.stages.pairs import pairs
from raymorph.stages.prepare import prepare
from raymorph.stages.train import train
from raymorph.stages.verify import verify
from raymorph.storage import png
from raymorph.workspace.lost_plans import recover_plan
from raymorph.workspace.pair_sets import pair_sets
from raymorph.workspace.runs import plans, stem_of
from raymorph.workspace.workspace import Workspace
from tests.harms import HARMS, REPAIR, assert_verify_names, repaired
from tests.tiny import ONE, TINY, contents, table

DETECT = replace(TINY.detect, detectors=("lbp",), reconstructions=4, **ONE)

# For a file of each kind, how it comes back: from the repair itself, from the command that it advises, or never.
KINDS = {
    "workspace.json": "repair",
    "inventory.parquet": "repair",
    "collections/*": "repair",
    "splits/*": "repair",
    "faces/*": "prepare",
    "rejects/*": "prepare",
    "pairs/*": "pairs",
    "embeddings/*": "evaluate",
    "latents/*": "when needed",
    "runs/auto-*": "repair",
    "runs/*/run.json": "repair",
    "runs/*/plan-*": "repair",
    "morphs/*": "repair",
    "failures/*": "repair",
    "detections/*": "evaluate",
    "morph_embeddings/*": "evaluate",
    "metrics/vulnerability.parquet": "evaluate",
    "report.html": "evaluate",
    "report/*-vulnerability-*": "evaluate",
    "tables/vulnerability/*": "evaluate",
    "metrics/detector-*": "detect",
    "report/*-detector.html": "detect",
    "tables/detector-*/*": "detect",
    "detector_scores/*": "detect",
    "reconstructions/*": "detect",
    "models/*/model.safetensors": "train",
    "models/*/training.json": "repair",
    "models/*/checkpoint.safetensors": "never",
    "models/*/samples.png": "never",
    "models/*/tensorboard/*": "never",
}


@pytest.fixture(scope="module")
def complete(finished, tmp_path_factory):
    workspace = shutil.copytree(finished, tmp_path_factory.mktemp("complete") / "ws")
    detect(workspace, DETECT)
    return workspace


def test_the_kinds_cover_every_file(complete):
    covered = {path for kind in KINDS for path in complete.glob(kind)}
    assert {complete / name for name in contents(complete)} <= covered


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("kind", KINDS)
def test_verify_names_it(complete, tmp_path, capsys, kind, harm):
    assert_verify_names(shutil.copytree(complete, tmp_path / "ws"), kind, harm, capsys)


@pytest.mark.parametrize("way", sorted(set(KINDS.values())))
def test_the_repair_and_its_advice_bring_back_the_same_splits_and_morphs(complete, photos, tmp_path, capsys, way):
    """The kinds that come back in one way are harmed together, as each command starts workers."""
    kinds = [kind for kind in KINDS if KINDS[kind] == way and kind != "inventory.parquet"]
    workspace, advised, is_gone = repaired(complete, tmp_path, kinds, capsys)
    commands = {
        "prepare": lambda: prepare(photos, workspace, TINY.prepare),
        "pairs": lambda: pairs(workspace, TINY.pairs),
        "train": lambda: train(workspace, TINY.train),
        "evaluate": lambda: evaluate(workspace, TINY.evaluate),
        "detect": lambda: detect(workspace, DETECT),
    }
    assert advised == {way} & commands.keys()
    assert is_gone == (way == "never")
    if way in ("prepare", "pairs", "train"):
        with pytest.raises(UserError, match="named above"):
            verify(workspace)
    for command in advised:
        commands[command]()

    assert "is sound" in verify(workspace).summary
    for name in ("splits", "faces", "pairs", "morphs", "metrics"):
        assert table(workspace, name) == table(complete, name)
    if way not in ("never", "when needed"):
        assert all(list(workspace.glob(kind)) for kind in kinds)


@pytest.mark.parametrize("harm", HARMS)
def test_the_inventory_is_made_anew(complete, tmp_path, harm):
    workspace = shutil.copytree(complete, tmp_path / "ws")
    HARMS[harm](workspace / "inventory.parquet")
    with pytest.raises(UserError, match=r"inventory\.parquet.*--repair"):
        evaluate(workspace, TINY.evaluate)
    verify(workspace, REPAIR)
    assert (workspace / "inventory.parquet").read_bytes() == (complete / "inventory.parquet").read_bytes()


@pytest.mark.parametrize("kind", ["pairs/*", "runs/*/plan-*", "runs/*/run.json", "morphs/*", "failures/*"])
def test_no_stage_measures_what_is_left_after_a_loss(workspace, kind):
    path = min(workspace.glob(kind))
    path.unlink()
    with pytest.raises(UserError, match=f"{path.name} is missing"):
        evaluate(workspace, TINY.evaluate)


def test_a_model_that_is_lost_with_its_checkpoint_is_gone_and_no_other_stands_in(workspace, capsys):
    shutil.copytree(workspace / "models/wali", workspace / "models/other")
    shutil.rmtree(workspace / "models/wali")
    with pytest.raises(UserError, match=r"wali/model\.safetensors is missing"):
        generate(workspace, TINY.generate)
    assert "Gone for good" in verify(workspace, REPAIR).summary
    assert re.search(r"Gone for good: .*models/wali/model\.safetensors", capsys.readouterr().err)


def test_a_run_that_was_deleted_on_purpose_can_be_given_up(workspace):
    for folder in ("runs", "morphs", "failures", "detections", "morph_embeddings"):
        shutil.rmtree(workspace / folder)
    assert "0 planned pairs" in verify(workspace, Verify(accept_losses=True)).summary


@pytest.mark.parametrize("kind", ["faces/*", "pairs/*", "morphs/*", "runs/wali-*", "models/wali", "[cfs]*/*"])
def test_any_loss_can_be_accepted_and_nothing_more_is_deleted(workspace, kind):
    paths = sorted(workspace.glob(kind))
    if kind == "morphs/*":
        paths = paths[:1]  # The other shard's morphs must be kept.
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    morphs = {path.read_bytes() for path in workspace.glob("morphs/*")}
    assert "is sound" in verify(workspace, Verify(accept_losses=True, repair=kind == "[cfs]*/*")).summary
    assert morphs <= set(contents(workspace).values())


def test_accepting_losses_keeps_the_copy_of_a_record_that_is_still_needed(workspace):
    before = contents(workspace)
    for kind in ("runs/*/run.json", "collections/*", "models/*/training.json"):
        min(workspace.glob(kind)).unlink()
    with pytest.raises(UserError, match="--repair"):
        verify(workspace, Verify(accept_losses=True))
    verify(workspace, REPAIR)
    assert contents(workspace) == before


def test_other_pairs_cannot_take_the_place_of_lost_ones(workspace):
    min(workspace.glob("pairs/*")).unlink()
    with pytest.raises(UserError, match="has lost pairs that were morphed"):
        pairs(workspace, replace(TINY.pairs, seed=1))


def test_a_refused_training_does_not_hide_that_its_model_is_lost(workspace, capsys):
    (workspace / "models/wali/model.safetensors").unlink()
    with pytest.raises(UserError, match="steps 6, not 7"):
        train(workspace, replace(TINY.train, steps=7))
    with pytest.raises(UserError, match="1 problem"):
        verify(workspace)
    assert "model.safetensors is missing" in capsys.readouterr().err


def test_a_run_is_unfinished_when_its_pair_set_has_grown(workspace, capsys):
    pairs(workspace, replace(TINY.pairs, count=17, per_subject_pair=2, name="similar", add=True))
    with pytest.raises(UserError, match="1 problem"):
        verify(workspace)
    added = len(table(workspace, "pairs")) - 15
    assert f'lacks {added} pairs of "similar"' in capsys.readouterr().err
    verify(workspace, REPAIR)
    assert len(table(workspace, "morphs")) == 15 + added


def test_a_plan_follows_from_its_last_shard_alone(workspace):
    opened = Workspace.open(workspace)
    (plan,) = plans(opened)
    first, last = plan.shards()
    opened.part("morphs", first.name).unlink()
    assert recover_plan(opened, stem_of(last.name), list(pair_sets(opened)["similar"].segments)) == plan


def test_an_edited_record_is_restored(workspace):
    path = next(workspace.glob("runs/*/run.json"))
    written = path.read_bytes()
    path.write_text(json.dumps(json.loads(written) | {"systems": []}))
    with pytest.raises(UserError, match="1 problem"):
        verify(workspace)
    verify(workspace, REPAIR)
    assert path.read_bytes() == written


def test_an_import_whose_name_begins_with_an_underscore_is_seen_by_parquet_readers(workspace, tmp_path):
    faces = {face["face_id"]: face for face in table(workspace, "faces")}
    pair = table(workspace, "pairs")[0]
    (tmp_path / "_amsl").mkdir()
    png.open_png(faces[pair["face_a"]]["image"]).save(tmp_path / "_amsl/morph.png")
    (tmp_path / "list.csv").write_text(f"{pair['face_a']},{pair['face_b']},morph.png")
    import_morphs(tmp_path / "_amsl", workspace, Import(list=str(tmp_path / "list.csv"), **ONE))
    assert [row["method"] for row in table(workspace, "morphs") if row["method"] != "wali"] == ["amsl"]
    verify(workspace)
