"""Disks that refuse a write. The system calls are made to fail as such disks make them."""

import errno
import os
import re
from pathlib import Path

import pytest

from raymorph.cli import one_line_errors
from raymorph.errors import DiskError, UserError, explain
from raymorph.settings import Resources
from raymorph.stages.cluster.shards import run_shards
from raymorph.storage import files
from raymorph.storage.locks import lock_at
from raymorph.workspace.workspace import Workspace
from tests.tiny import ONE

FULL = "the disk is full; free some space, then run the same command again"


def failing(code):
    """A stand-in for a system call, which fails with this errno."""

    def call(*_, **__):
        raise OSError(code, os.strerror(code))

    return call


def write_text(path, data):
    with files.writing(path) as file:
        file.write(data.decode())


@pytest.mark.parametrize("write", [files.put_once, files.replace, write_text])
@pytest.mark.parametrize(
    ("call", "code", "message"),
    [
        ("fsync", errno.ENOSPC, FULL),
        ("fsync", errno.EDQUOT, "your disk quota is used up; free some space"),
        ("mkdir", errno.EROFS, "the disk is read-only; mount it for writing"),
        ("mkdir", errno.EACCES, "permission is denied; change its permissions"),
        ("fsync", errno.EIO, "input/output error; check the path and its disk"),
    ],
)
def test_a_refused_write_names_the_path_the_cause_and_the_next_step(tmp_path, monkeypatch, write, call, code, message):
    path = tmp_path / "table/part"
    monkeypatch.setattr(os, call, failing(code))
    with pytest.raises(DiskError, match="^" + re.escape(f"{path} cannot be written: {message}")):
        write(path, b"rows")
    assert not list(tmp_path.glob("*/*"))


@pytest.mark.parametrize(
    ("code", "message"),
    [(errno.EPERM, "its disk has no hard links; use a folder"), (errno.ENOTSUP, "no hard links"), (errno.ENOSPC, FULL)],
)
def test_a_disk_without_hard_links_is_told_from_a_full_one(tmp_path, monkeypatch, code, message):
    monkeypatch.setattr(Path, "hardlink_to", failing(code))
    with pytest.raises(DiskError, match=f"part cannot be written: .*{message}"):
        files.put_once(tmp_path / "part", b"rows")


def test_a_lock_in_a_read_only_folder_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "mkdir", failing(errno.EROFS))
    with pytest.raises(DiskError, match=r"\.locks cannot be written: the disk is read-only"):
        lock_at(tmp_path / ".locks/work").acquire(busy=lambda: None)


def test_a_library_that_fills_the_disk_is_explained(tmp_path):
    with pytest.raises(DiskError, match=f"curves cannot be written: {FULL}"), files.local_folder(tmp_path / "curves"):
        failing(errno.ENOSPC)()


def test_any_other_error_of_a_disk_loses_its_errno():
    with pytest.raises(SystemExit, match=f"^raymorph: /data/out: {FULL}$"), one_line_errors():
        raise OSError(errno.ENOSPC, "No space left on device", "/data/out")
    assert explain(OSError(errno.ENOSPC, "No space left on device"), "/data/ws") == f"/data/ws: {FULL}"


def test_a_workers_full_disk_reaches_the_caller_as_one_line(tmp_path, ray_cluster):
    workspace = Workspace.create(tmp_path, "demo")
    part = workspace.part("faces", "first")
    no_space = failing(errno.ENOSPC)

    def fill_disk(shard, attempt):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "fsync", no_space)
            files.put_once(part, b"rows")

    with pytest.raises(UserError) as error:
        run_shards(workspace, lambda: fill_disk, [[0]], Resources(**ONE), "Writing", "face")
    assert str(error.value) == f"{part} cannot be written: {FULL}"
