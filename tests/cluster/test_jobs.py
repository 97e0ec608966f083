"""`ray job submit` against a head that cluster/local.sh started."""

import json
import shutil
import signal
import socket
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import yaml

from raymorph.presets import PRESETS
from tests.cluster.conftest import Driver
from tests.tiny import TINY, table

CHECKOUT = Path(__file__).parent.parent.parent


@pytest.fixture(scope="module")
def head(environment, tmp_path_factory):
    """Starts a Ray head, and gives the folder that it runs in."""
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", 6379)) == 0 or probe.connect_ex(("127.0.0.1", 8265)) == 0:
            pytest.skip("needs Ray's ports 6379 and 8265 to be free")
    folder = tmp_path_factory.mktemp("head")
    for name in ("jobs", "cluster"):
        shutil.copytree(CHECKOUT / name, folder / name)
    head = Driver([folder / "cluster/local.sh", "--object-store-memory=300000000"], folder / "log", env=environment)
    try:
        head.until(lambda: "Ray runtime started" in head.log.read_text())
        yield folder
    finally:
        head.send_signal(signal.SIGTERM)
        head.wait(120)


def test_with_a_working_dir_and_a_yaml_file_the_results_outlast_the_job(head, start, environment, finished, tmp_path):
    lasting = shutil.copytree(finished, Path(environment["HOME"], "raymorph-workspaces/mine"))
    client = tmp_path / "client"
    shutil.copytree(CHECKOUT / "jobs", client / "jobs")
    one_pass = replace(TINY.generate.wali, morph_passes=1)
    settings = {"workspace": "mine", "generate": asdict(replace(TINY.generate, wali=one_pass))}
    (client / "mine.yaml").write_text(yaml.safe_dump(settings))
    submit = "ray job submit --address http://127.0.0.1:8265 --working-dir . -- python jobs/generate.py"
    assert f"15 morphs in {lasting}/morphs" in start(*submit.split(), "mine.yaml", cwd=client).output()
    assert len(table(lasting, "morphs")) == 30


@pytest.mark.slow
def test_the_bare_training_job_prepares_the_sample_faces_and_trains_the_demo_preset(head, start):
    """The job is stopped once it has begun to train, as the whole training takes minutes."""
    job = start("ray", "job", "submit", "jobs/train.py", cwd=head)
    job.until(lambda: list(head.glob("demo/models/wali/tensorboard/events*")))
    record = json.loads((head / "demo/models/wali/training.json").read_text())
    assert record["settings"] == json.loads(json.dumps(PRESETS["demo"].train.recorded("checkpoint_every")))
    assert len(record["subjects"]) == 26
