"""The package as users get it: built, installed elsewhere, and run from another folder."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml

from tests.tiny import TINY, table

CHECKOUT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check"]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
LOOPBACK_ONLY = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
STRACE = ["strace", "-f", "-qq", "--seccomp-bpf", "-e", "trace=connect,bind,sendto,sendmmsg", "-o", "trace"]


def call(*arguments, **options):
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=900, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    """The folders into which a wheel and a git URL of this source were installed."""
    folder = tmp_path_factory.mktemp("installs")
    source = folder / "source"
    shutil.copytree(CHECKOUT / "raymorph", source / "raymorph")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, source)
    for step in ("init", "add .", "-c user.name=test -c user.email= -c commit.gpgsign=false commit -m source"):
        call("git", *step.split(), cwd=source)
    call(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, source)
    (wheel,) = folder.glob("*.whl")
    call(*PIP, "install", *OFFLINE, "--target", folder / "wheel", wheel)
    call(*PIP, "install", *OFFLINE, "--target", folder / "git", f"git+{source.as_uri()}")
    return folder


@pytest.fixture(scope="module")
def installed_run(installs, photos):
    """Every stage from the wheel, under strace where a network namespace can be had."""
    has_tools = all(map(shutil.which, ("strace", "unshare", "ip")))
    can_trace = has_tools and subprocess.run([*LOOPBACK_ONLY, "true"]).returncode == 0
    tracer = [*LOOPBACK_ONLY, *STRACE] if can_trace else []
    (installs / "tiny.yaml").write_text(yaml.safe_dump(asdict(TINY)))
    options = {"cwd": installs, "env": os.environ | {"PYTHONPATH": str(installs / "wheel")}}
    assert str(installs) in call(sys.executable, "-c", "import raymorph; print(raymorph)", **options).stdout
    command = [installs / "wheel/bin/raymorph", "run", photos, "ws", "--config", "tiny.yaml"]
    return call(*tracer, *command, **options)


@pytest.mark.slow
def test_the_wheel_and_the_git_url_both_install_the_whole_package(installs):
    def files(root):
        paths = (path for path in (root / "raymorph").rglob("*.*") if "__pycache__" not in path.parts)
        return {path.relative_to(root): path.read_bytes() for path in paths}

    assert files(installs / "wheel") == files(installs / "git") == files(CHECKOUT)


@pytest.mark.slow
def test_it_runs_every_stage_outside_the_checkout_without_noise(installs, installed_run):
    assert installed_run.stdout.endswith("Next: open ws/report.html\n")
    assert len([line for line in installed_run.stderr.splitlines() if line.strip() and "%|" not in line]) == 5
    assert len(table(installs / "ws", "morphs")) == 15


@pytest.mark.slow
def test_the_embedded_cluster_talks_and_listens_on_loopback_only(installs, installed_run):
    if not (installs / "trace").exists():
        pytest.skip("needs strace and the right to make a network namespace")
    calls = [line for line in (installs / "trace").read_text().splitlines() if "sa_family=AF_INET" in line]
    assert len(calls) > 20
    assert [line for line in calls if not re.search(r'"(127\.0\.0\.1|::1|::ffff:127\.0\.0\.1)"', line)] == []
