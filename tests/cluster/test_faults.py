"""Two Ray nodes and a real S3 server. Whatever is killed, every morph is there exactly once."""

import os
import shutil
import time
from dataclasses import replace

import pyarrow.dataset
import pytest

from raymorph.families.snapshot import load_snapshot
from raymorph.settings import Evaluate, Verify
from raymorph.stages.generate import generate
from raymorph.stages.pairs import pairs
from raymorph.stages.verify import verify
from raymorph.storage.contents import FileContents
from raymorph.storage.paths import list_files
from tests.tiny import TINY, contents, copy, table

PAIR_COUNT = 120
GENERATE = replace(TINY.generate, pairs="random", morph_passes=4, shard_size=6, workers=None)


@pytest.fixture(scope="module")
def with_latents(finished, tmp_path_factory):
    workspace = shutil.copytree(finished, tmp_path_factory.mktemp("faults") / "ws")
    pairs(workspace, replace(TINY.pairs, choose="random", count=PAIR_COUNT))
    generate(workspace, replace(TINY.generate, morph_passes=0))
    for folder in ("runs", "morphs", "failures", "detections", "morph_embeddings"):
        shutil.rmtree(workspace / folder)
    verify(workspace, Verify(accept_losses=True))
    return workspace


@pytest.fixture
def workspace(with_latents, s3):
    return copy(with_latents, s3)


def start_generating(drive, workspace):
    """Starts generate, and returns its driver once three shards of morphs are stored."""
    driver = drive("generate", workspace, settings=GENERATE)
    driver.until(lambda: len(list_files(workspace / "morphs")) >= 3)
    return driver


def assert_unfinished(workspace):
    assert len(list_files(workspace / "morphs")) < PAIR_COUNT / GENERATE.shard_size


def assert_every_morph_once(workspace):
    def face_pairs(name):  # with pyarrow's own S3 client
        rows = pyarrow.dataset.dataset(f"{workspace}/{name}?region=us-east-1").to_table().to_pylist()
        return sorted((row["face_a"], row["face_b"]) for row in rows if row["pair_set"] == "random")

    assert (face_pairs("morphs"), face_pairs("failures")) == (face_pairs("pairs"), [])
    assert f"{PAIR_COUNT} planned pairs" in verify(workspace).summary


def test_an_actor_is_killed(drive, nodes, workspace):
    driver = start_generating(drive, workspace)
    nodes.workers("MapWorker")[0].kill()
    assert_unfinished(workspace)
    driver.output()
    assert_every_morph_once(workspace)


def test_a_node_is_killed(drive, nodes, workspace):
    driver = start_generating(drive, workspace)
    assert len(nodes.workers("MapWorker")) == 2
    nodes.resize(1)
    assert_unfinished(workspace)
    driver.output()
    assert_every_morph_once(workspace)


def test_the_pool_takes_up_a_node_that_joins(drive, nodes, workspace):
    nodes.resize(1)
    driver = drive("generate", workspace, settings=replace(GENERATE, morph_passes=100, shard_size=1))
    driver.until(lambda: nodes.workers("MapWorker"))
    nodes.resize(2)
    assert driver.until(lambda: len(nodes.workers("MapWorker")) == 2)


def test_the_driver_is_killed(drive, workspace):
    driver = start_generating(drive, workspace)
    driver.kill()
    assert_unfinished(workspace)
    kept = {name: (workspace / "morphs" / name).read_version() for name in list_files(workspace / "morphs")}
    drive("generate", workspace, settings=GENERATE).output()
    assert kept == {name: (workspace / "morphs" / name).read_version() for name in kept}
    assert_every_morph_once(workspace)


def test_s3_is_down_for_30_seconds(drive, s3_server, workspace):
    driver = start_generating(drive, workspace)
    assert_unfinished(workspace)
    s3_server.kill()
    time.sleep(30)
    s3_server.start()
    driver.output()
    assert_every_morph_once(workspace)


def test_two_drivers_start_at_once(drive, workspace):
    drivers = [drive("generate", workspace, settings=GENERATE) for _ in range(2)]
    assert all(f"has {PAIR_COUNT} morphs" in driver.output() for driver in drivers)
    assert_every_morph_once(workspace)


def test_a_training_that_loses_a_worker_and_then_its_driver_ends_where_an_unbroken_one_does(drive, nodes, workspace):
    settings = replace(TINY.train, name="two", batch=8, steps=60, checkpoint_every=5, finetune_share=0.1, workers=None)
    unbroken = copy(workspace, workspace.parent / f"{workspace.name}-unbroken")
    folder = workspace / "models/two"
    drive("train", unbroken, settings=settings).output()

    driver = drive("train", workspace, settings=settings)
    driver.until((folder / "checkpoint.safetensors").is_file)
    _, second_worker = nodes.workers("RayTrainWorker")
    second_worker.kill()
    driver.until(lambda: "worker was lost" in driver.log.read_text())
    event_files = list_files(folder / "tensorboard")
    driver.until(lambda: list_files(folder / "tensorboard") != event_files)
    driver.kill()
    assert not (folder / "model.safetensors").is_file()
    drive("train", workspace, settings=settings).output()
    resumed_model = load_snapshot(FileContents.read(workspace / "models/two/model.safetensors"))
    unbroken_model = load_snapshot(FileContents.read(unbroken / "models/two/model.safetensors"))
    assert resumed_model.sha256 == unbroken_model.sha256


def test_no_node_needs_a_shared_disk_and_no_secret_is_stored(
    drive, nodes, s3, photos, finished, real_weights, tmp_path
):
    private_photos = shutil.copytree(photos, nodes.private / photos.name)
    weights = copy(real_weights, s3 / "weights")
    settings = replace(
        TINY, prepare=replace(TINY.prepare, workers=2), evaluate=Evaluate(systems=("sface",), media=("digital",))
    )
    printed = drive(
        "run", private_photos, s3 / "ws", settings=settings, env={"RAYMORPH_WEIGHTS": str(weights)}
    ).output()
    stored = copy(s3 / "ws", tmp_path / "ws")
    for name, column in (("faces", "image"), ("pairs", "face_a"), ("morphs", "face_b")):
        stored_values = sorted(row[column] for row in table(stored, name))
        assert stored_values == sorted(row[column] for row in table(finished, name))
    assert {row["system"] for row in table(stored, "metrics")} == {None, "sface"}
    assert f"Next: download and open {s3}/ws/report.html" in printed
    everything = b"".join([printed.encode(), *contents(stored).values()])
    assert not any(os.environ[name].encode() in everything for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))


def test_a_workspace_that_a_node_cannot_see_is_refused(drive, nodes, with_latents):
    workspace = shutil.copytree(with_latents, nodes.private / "ws")
    assert "cannot see" in drive("generate", workspace, settings=GENERATE).output(status=1)
