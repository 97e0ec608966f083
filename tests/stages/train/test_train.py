import json
from dataclasses import replace

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from raymorph.errors import UserError
from raymorph.families.snapshot import load_snapshot
from raymorph.presets import PRESETS
from raymorph.stages.generate import generate
from raymorph.stages.train import train
from raymorph.storage.contents import FileContents
from raymorph.training.wali_settings import Gamma
from tests.tiny import LONG, TINY, contents, table


def test_the_model_records_the_training_split_and_nobody_else(finished):
    training = load_snapshot(FileContents.read(finished / "models/wali/model.safetensors")).training
    faces = [face for face in table(finished, "faces") if face["split"] == "train"]
    assert set(training["subjects"]) == {face["subject"] for face in faces}
    assert set(training["faces"]) == {face["face_id"] for face in faces}
    assert [system["name"] for system in training["systems"]] == ["dlib"]


def test_tensorboard_has_every_loss_and_the_sample_grids(finished):
    events = EventAccumulator(str(finished / "models/wali/tensorboard")).Reload()
    losses = ("adversarial", "critic", "r_x", "r_z", "pixel", "ffl", "fr", "fr_morph", "fr_morph_alpha")
    assert set(events.Tags()["scalars"]) == {f"loss/{name}" for name in losses}
    assert [image.step for image in events.Images("samples")] == [2, 4, 6]


def test_a_finished_model_is_left_alone(workspace):
    before = contents(workspace)
    train(workspace, replace(TINY.train, checkpoint_every=99, cpus_per_worker=2))
    assert contents(workspace) == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": 7}, "steps 6, not 7"),
        ({"gamma": Gamma()}, "gamma.fr 0.001, not 1.0"),
        ({"name": "../out"}, "cannot name a model"),
        ({"name": "large", "size": 256}, "--master-size 256"),
        ({"name": "many", "workers": 2}, "at most --workers 1"),
        ({"name": "huge", "cpus_per_worker": 999}, "no room for 1 × .999 CPU"),
        ({"focus": 0.5}, "focus 0.0, not 0.5"),
        ({"name": "odd", "critic_batch": 8}, "--critic-batch 8 is more than --batch 4"),
        ({"name": "odd", "grid": 8}, "--latent 16 does not fill --grid 8; use a multiple of 64"),
        ({"name": "odd", "grid": 32, "latent": 1024}, "--grid 32 is not less than --size 32"),
        ({"name": "odd", "batch": 6}, "batch: input should be a multiple of 4"),
    ],
)
def test_other_or_impossible_settings_are_refused_by_name(workspace, changes, message):
    before = contents(workspace)
    with pytest.raises(UserError, match=message):
        train(workspace, replace(TINY.train, **changes))
    assert before.items() <= contents(workspace).items()


def test_a_grid_model_is_trained_and_morphs_with_its_own_search(workspace):
    train(workspace, replace(LONG, name="grid"))
    generate(workspace, replace(TINY.generate, model="grid", wali=PRESETS["demo"].generate.wali))
    runs = [json.loads(path.read_text()) for path in workspace.glob("runs/*/run.json")]
    (run,) = (run for run in runs if run["model"] == "grid")
    assert (run["recipe"]["face_passes"], run["recipe"]["morph_passes"], "whiten" in run["recipe"]) == (8, 16, False)
    assert run["recipe"]["pull"] == 4000
    assert sum(row["run"] == run["name"] for row in table(workspace, "morphs")) == TINY.pairs.count


def test_a_diverging_loss_stops_training_and_leaves_no_model(workspace):
    before = contents(workspace)
    with pytest.raises(UserError, match=r"diverged at step \d.*--learning-rate"):
        train(workspace, replace(TINY.train, name="wild", learning_rate=1e6))
    assert not (workspace / "models/wild/model.safetensors").exists()
    assert before.items() <= contents(workspace).items()
