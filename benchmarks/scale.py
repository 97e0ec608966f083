"""A million pairs through pairs, generate, evaluate and verify on S3, against a tenth: python -m benchmarks.scale"""

import json
import os
import tempfile
from dataclasses import asdict
from pathlib import Path

import tyro

from benchmarks.s3_server import S3Server
from benchmarks.toy_workspace import SYSTEM, write_system, write_workspace
from benchmarks.watch import CommandUsage, temporary_s3, watch

JobUsage = dict[str, CommandUsage]
"""What each command of a job took, by the command's name."""


def run_job(server: S3Server, workspace: str, pairs: int, detect_every: int) -> JobUsage:
    """Runs the four commands on a workspace that holds faces."""
    flags_by_command = {
        "pairs": f"--count {pairs} --per-subject-pair 7 --system {SYSTEM}",
        "generate": f"--face-passes 1 --morph-passes 1 --batch 256 --precision float32 --systems {SYSTEM}",
        "evaluate": f"--detect-every {detect_every} --media digital --systems {SYSTEM}",
        "verify": "",
    }
    return {command: watch(server, command, workspace, *flags.split()) for command, flags in flags_by_command.items()}


def print_job(name: str, job: JobUsage) -> None:
    """Prints a line of JSON for each command."""
    for command, usage in job.items():
        figures = {figure: round(value, 1) for figure, value in asdict(usage).items()}
        print(json.dumps({"job": name, "command": command} | figures), flush=True)


def print_ratios(whole: JobUsage, tenth: JobUsage, pairs: int) -> None:
    """Prints how time and memory grew from the small job to the large one, and what that one read for each morph."""
    ratios = {
        "time": _total_seconds(whole) / _total_seconds(tenth),
        "driver_memory": _peak_driver_mb(whole) / _peak_driver_mb(tenth),
    }
    bytes_per_morph = {command: round(1e6 * usage.read_mb / pairs) for command, usage in whole.items()}
    print(json.dumps({"ratios": ratios, "bytes_read_per_morph": bytes_per_morph}), flush=True)


def _total_seconds(job: JobUsage) -> float:
    return sum(usage.seconds for usage in job.values())


def _peak_driver_mb(job: JobUsage) -> float:
    return max(usage.driver_mb for usage in job.values())


def main(pairs: int = 1_000_000, faces: int = 100_000, detect_every: int = 100, subjects: int = 100_000) -> None:
    """Prints a line of JSON for each command, and then the ratios.

    Args:
        pairs: The number of pairs in the larger job.
        faces: The number of faces in the larger job, four for each subject.
        detect_every: As for evaluate. The face detector is no tiny network: on every morph it takes most of the time.
        subjects: The number of subjects for a last, separate choice of similar pairs. Each has one photo, with a
            512-dimensional embedding.
    """
    with temporary_s3() as server, tempfile.TemporaryDirectory(prefix="raymorph-") as weights:
        os.environ["RAYMORPH_WEIGHTS"] = weights
        bucket = f"s3://{server.BUCKET}"
        write_system(Path(weights), dimensions=32)
        jobs = {}
        for name, divisor in (("tenth", 10), ("whole", 1)):
            write_workspace(f"{bucket}/{name}", faces // divisor, photos_each=4)
            jobs[name] = run_job(server, f"{bucket}/{name}", pairs // divisor, detect_every)
            print_job(name, jobs[name])
        print_job("rerun", run_job(server, f"{bucket}/whole", pairs, detect_every))
        print_ratios(jobs["whole"], jobs["tenth"], pairs)

        if subjects:
            write_system(Path(weights), dimensions=512)
            write_workspace(f"{bucket}/subjects", subjects, photos_each=1)
            usage = watch(server, "pairs", f"{bucket}/subjects", "--count", str(pairs), "--system", SYSTEM)
            print_job("subjects", {"pairs": usage})


if __name__ == "__main__":
    tyro.cli(main)
