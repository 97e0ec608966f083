"""A real S3 server on loopback, for the benchmarks and the tests: SeaweedFS, at AWS_ENDPOINT_URL with the AWS keys."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import urlopen

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from benchmarks.ports import free_port

PORT_FLAGS = (
    "master.port",
    "volume.port",
    "filer.port",
    "master.port.grpc",
    "volume.port.grpc",
    "filer.port.grpc",
    "s3.port.grpc",
    "metricsPort",
)
"""Every port on which SeaweedFS listens, apart from that of S3 itself."""
FLAGS = (
    "-ip=127.0.0.1",
    "-ip.bind=127.0.0.1",
    "-master.telemetry=false",
    "-s3",
    "-s3.ip.bind=127.0.0.1",
    "-s3.port.iceberg=0",
    "-master.volumeSizeLimitMB=1024",
    "-volume.max=100",
)
START_SECONDS = 120
QUOTED_LOG_CHARACTERS = 20_000


class S3Server:
    """A SeaweedFS process that keeps its data in `folder`. It can be killed and started again on the same ports."""

    BUCKET = "raymorph"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log_file = folder / "log"
        self.ports = {flag: free_port() for flag in PORT_FLAGS}
        self.ports["s3.port"] = urlparse(os.environ["AWS_ENDPOINT_URL"]).port or 0

    def __enter__(self) -> S3Server:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        """Starts the server, and returns once it accepts a write."""
        port_flags = [f"-{flag}={port}" for flag, port in self.ports.items()]
        command = ["weed", "server", f"-dir={self.folder}", *FLAGS, *port_flags]
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder)
        if not self._wait_until_writable():
            self.kill()
            raise RuntimeError(f"SeaweedFS did not start:\n{self.log_file.read_text()[:QUOTED_LOG_CHARACTERS]}")

    def _wait_until_writable(self) -> bool:
        """Tries to write until that succeeds, the server ends or the time is up. It returns whether it succeeded."""
        client = boto3.client("s3", config=Config(retries={"total_max_attempts": 1}, read_timeout=5))
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline and self.process.poll() is None:
            with suppress(BotoCoreError, ClientError):  # After a restart, the bucket exists already.
                client.create_bucket(Bucket=self.BUCKET)
            with suppress(BotoCoreError, ClientError):
                client.put_object(Bucket=self.BUCKET, Key="ready", Body=b"ready")
                return True
            time.sleep(0.5)
        return False

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def bytes_sent(self) -> float:
        """The bytes of objects' contents that the server has sent, by its own count."""
        lines = urlopen(f"http://127.0.0.1:{self.ports['metricsPort']}/metrics").read().decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith("SeaweedFS_s3_bucket_traffic_sent"))
