import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml

LOOPBACK = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "RAY_worker_niceness": "0",
}


@pytest.fixture(scope="module")
def environment():
    """The variables of a cluster and its clients, with a home of their own. Ray's sockets need a short path."""
    with tempfile.TemporaryDirectory(prefix="rm", ignore_cleanup_errors=True) as home:
        home_and_token = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        search_path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        yield os.environ | LOOPBACK | home_and_token | {"PATH": search_path}


@pytest.fixture(scope="module")
def nodes(environment, s3_server, tmp_path_factory):
    from tests.cluster.nodes import Nodes

    # PyTorch's process groups listen on every interface there is.
    if os.geteuid() or Path("/proc/net/dev").read_text().count(":") > 1:
        pytest.skip("needs root, and a network namespace with only loopback, as .ci/run makes")
    nodes = Nodes(environment, tmp_path_factory.mktemp("private"))
    yield nodes
    nodes.close()


class Driver(subprocess.Popen):
    """A running program whose output goes to a log file."""

    def __init__(self, arguments, log, **options):
        self.log = log
        with log.open("w") as file:
            super().__init__(arguments, stdout=file, stderr=file, **options)

    def until(self, condition):
        """Waits for the condition to give a true value, and returns it. Fails if the program ends first."""
        deadline = time.monotonic() + 300
        while not (value := condition()):
            assert self.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.2)
        return value

    def output(self, status=0):
        """Waits for the program to end with this status, and returns what it printed."""
        assert self.wait(400) == status, self.log.read_text()
        return self.log.read_text()


@pytest.fixture
def start(environment, tmp_path):
    """Starts a program, and kills it if the test leaves it running."""
    started = []

    def start(*arguments, env=(), **options):
        log = tmp_path / f"log{len(started)}"
        driver = Driver(list(map(str, arguments)), log, env=environment | dict(env), **options)
        started.append(driver)
        return driver

    yield start
    for driver in started:
        driver.kill()
        driver.wait()
    shutil.rmtree(tmp_path)


@pytest.fixture
def drive(nodes, start, tmp_path):
    """Starts a raymorph command on the two nodes."""
    nodes.resize(2)

    def drive(command, *arguments, settings, env=()):
        config = tmp_path / f"{secrets.token_hex(4)}.yaml"
        sections = asdict(settings) if command == "run" else {command: asdict(settings)}
        config.write_text(yaml.safe_dump(sections))
        program = sys.executable, "-m", "raymorph", command, *arguments, "--config", config
        return start(*program, env={"RAY_ADDRESS": nodes.address, **dict(env)})

    return drive
