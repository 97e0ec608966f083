"""Shared fixtures. Beyond pytest's plugins they import late, so the CUDA tests run where only PyTorch is installed."""

import os
import secrets
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from benchmarks.ports import free_port

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
if "PYTEST_XDIST_WORKER" in os.environ:  # Threads that wait for a busy core spin.
    os.environ["OMP_NUM_THREADS"] = "1"
os.environ.pop("RAY_ADDRESS", None)  # Tests never use the developer's own cluster.

# Nor their own S3. This is set before any Ray starts, so that every worker has it.
os.environ["AWS_ENDPOINT_URL"] = os.environ["AWS_ENDPOINT_URL_S3"] = f"http://127.0.0.1:{free_port()}"
for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"):
    os.environ.pop(name, None)
os.environ |= {"AWS_ACCESS_KEY_ID": secrets.token_hex(10), "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20)}
os.environ |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}

with suppress(ImportError):
    import hypothesis

    hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
    hypothesis.settings.load_profile("seeded")


SLOW_FIXTURES = {"ray_cluster", "s3_server", "browser", "real_weights", "frll"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def no_ray_in_the_quick_tier(request, monkeypatch):
    def refuse(*_, **__):
        pytest.fail("this test starts Ray, so mark it as slow")

    if "ray" in sys.modules and not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("ray.init", refuse)


def supplied(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"needs {what}: set {variable} to their folder")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="session", autouse=True)
def no_extra_weights(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYMORPH_WEIGHTS", str(tmp_path_factory.mktemp("no-weights")))
        yield


@pytest.fixture
def real_weights(monkeypatch):
    folder = supplied("RAYMORPH_TEST_WEIGHTS", "the MobileFaceNet, SFace, RetinaFace and ResNet-18 weights")
    monkeypatch.setenv("RAYMORPH_WEIGHTS", str(folder))
    return folder


@pytest.fixture
def own_weights(tmp_path, monkeypatch):
    """An empty weights folder."""
    folder = tmp_path / "weights"
    folder.mkdir()
    monkeypatch.setenv("RAYMORPH_WEIGHTS", str(folder))
    return folder


@pytest.fixture(scope="session")
def frll():
    return supplied("RAYMORPH_TEST_FRLL", "the FRLL photos")


@pytest.fixture(scope="session")
def orl(tmp_path_factory):
    from raymorph.faces.orl import write_orl

    folder = tmp_path_factory.mktemp("samples") / "orl"
    write_orl(folder)
    return folder


@pytest.fixture(scope="session")
def photos(orl, tmp_path_factory):
    """Twelve people with four photos each. One has markup for a name."""
    from tests.tiny import MARKUP

    folder = tmp_path_factory.mktemp("samples") / "people"
    for person in range(1, 13):
        target = folder / (MARKUP if person == 12 else f"s{person}")
        target.mkdir(parents=True)
        for shot in range(1, 5):
            shutil.copy(orl / f"s{person}/{shot}.pgm", target)
    return folder


@pytest.fixture(scope="session")
def ray_cluster():
    from raymorph.stages.cluster import shared_cluster

    with shared_cluster():
        yield


@pytest.fixture(scope="session")
def finished(photos, ray_cluster, tmp_path_factory):
    """A workspace that went through every stage. Tests only read it, so the first test process makes it for all."""
    from filelock import FileLock

    from raymorph.stages.pipeline import run
    from tests.tiny import TINY

    base = tmp_path_factory.getbasetemp()
    location = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "finished"
    with FileLock(f"{location}.lock"):
        if not (location / "report.html").exists():
            run(photos, location, TINY)
    return location


@pytest.fixture
def workspace(finished, tmp_path):
    """A copy of it to change."""
    return Path(shutil.copytree(finished, tmp_path / "ws"))


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    from benchmarks.s3_server import S3Server

    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on the PATH")
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server):
    """An empty prefix."""
    from raymorph.storage.paths import to_path

    return to_path(f"s3://{s3_server.BUCKET}/{secrets.token_hex(4)}")


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
