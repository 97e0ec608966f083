"""Running one raymorph command as a user would, and measuring it from outside."""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.ports import free_port
from benchmarks.s3_server import S3Server

POLL_SECONDS = 0.25


@contextmanager
def temporary_s3() -> Iterator[S3Server]:
    """Runs a fresh S3 server, and points this process and its children at it through the environment."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ |= {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
        "AWS_ACCESS_KEY_ID": secrets.token_hex(10),
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "RAY_ADDRESS": "local",
    }
    with tempfile.TemporaryDirectory(prefix="raymorph-") as folder, S3Server(Path(folder)) as server:
        yield server


@dataclass(frozen=True)
class CommandUsage:
    """What one command took in time, memory and traffic."""

    seconds: float
    driver_mb: float
    """The driver's peak resident memory, as the kernel keeps it."""
    actor_mb: float
    """The largest actor's peak resident memory."""
    read_mb: float
    """What the driver and the actors together read from S3."""


def watch(server: S3Server, *arguments: str) -> CommandUsage:
    """Runs `raymorph ARGUMENTS` to its end, and measures it."""
    start = time.perf_counter()
    bytes_sent_before = server.bytes_sent()
    driver_mb = 0.0
    actor_mb = 0.0
    with psutil.Popen([sys.executable, "-m", "raymorph", *arguments], stdout=sys.stderr) as driver:
        while driver.poll() is None:
            with suppress(psutil.Error, OSError, StopIteration):  # A process can end while it is being read.
                driver_mb = max(driver_mb, _peak_mb(driver))
                for child in driver.children(recursive=True):
                    if child.name().startswith("ray::MapWorker"):
                        actor_mb = max(actor_mb, _peak_mb(child))
            time.sleep(POLL_SECONDS)
    if driver.returncode:
        raise subprocess.CalledProcessError(driver.returncode, arguments)
    seconds = time.perf_counter() - start
    read_mb = (server.bytes_sent() - bytes_sent_before) / 1e6
    return CommandUsage(seconds, driver_mb, actor_mb, read_mb)


def _peak_mb(process: psutil.Process) -> float:
    """The most memory that the process has had resident so far."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    kibibytes = next(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))
    return kibibytes * 1024 / 1e6
