import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from raymorph.errors import UserError
from raymorph.faces.photos import list_folder
from raymorph.storage import files, locks
from raymorph.storage.paths import list_files, to_path
from raymorph.storage.s3 import StorageError
from raymorph.workspace.tables import PAIRS, parquet_bytes, read_range
from raymorph.workspace.workspace import Workspace


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return tmp_path if request.param == "disk" else request.getfixturevalue("s3")


@pytest.mark.slow
def test_of_many_writers_at_once_one_wins(folder):
    winners = []

    def write(data):
        if files.put_once(folder / "part", data):
            winners.append(data)

    writers = [threading.Thread(target=write, args=[b"%d" % number]) for number in range(8)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert winners == [(folder / "part").read_bytes()]


@pytest.mark.slow
def test_listing_is_the_same_on_a_disk_and_on_s3(folder):
    odd = "ä b+c%20&#.jpg"
    for name in ("ab", "a/x", "a/.hidden", ".locks/y", odd, "w/workspace.json", "w/1.png", "__MACOSX/2.jpg"):
        files.replace(folder / name, name.encode())
    assert list_files(folder) == ["ab", odd]
    assert list_files(folder, "a", deep=True) == ["a/x", "ab"]
    assert list_files(folder / "none") == []
    assert list_folder(folder).photos == [odd]
    assert (folder / odd).read_bytes() == odd.encode()
    assert (folder / "a").is_dir() is True
    assert (folder / "a").is_file() is False
    assert (folder / "ab").is_dir() is False
    with pytest.raises(FileNotFoundError):
        (folder / "none").read_bytes()


def test_a_listing_goes_past_its_first_page(s3):
    for number in range(1005):
        files.replace(s3 / f"{number:04d}", b"")
    assert list_files(s3) == [f"{number:04d}" for number in range(1005)]


def test_a_range_of_rows_costs_a_fraction_of_the_file(s3, s3_server):
    rows = [{"face_a": os.urandom(10).hex()} for _ in range(60_000)]
    data = parquet_bytes(PAIRS, rows)
    files.replace(s3 / "pairs", data)
    before = s3_server.bytes_sent()
    assert read_range(s3 / "pairs", ["face_a"], 8000, 8400).to_pylist() == rows[8000:8400]
    assert 0 < s3_server.bytes_sent() - before < len(data) / 4


def test_a_url_survives_pathlib_and_stray_slashes(s3):
    assert to_path(Path(str(s3))) == to_path(f"S3://{s3.bucket}//{s3.key}/") == s3


@pytest.mark.parametrize("url", ["s3://KEY:hunter2@bucket/ws", "s3://bucket/ws?secret_key=hunter2", "gs://u:hunter2@b"])
def test_a_secret_in_a_url_is_refused_and_not_repeated(url):
    with pytest.raises(UserError) as refused:
        to_path(url)
    assert "hunter2" not in str(refused.value)


def test_a_missing_bucket_is_named(s3):
    with pytest.raises(StorageError, match="s3://nowhere/ws: S3 answered NoSuchBucket"):
        to_path("s3://nowhere/ws")


def test_wrong_credentials_give_one_line_that_does_not_hold_them(s3):
    environment = os.environ | {"AWS_SECRET_ACCESS_KEY": "hunter2"}
    process = subprocess.run(
        [sys.executable, "-m", "raymorph", "verify", str(s3)], env=environment, capture_output=True, text=True
    )
    expected = f"raymorph: {s3}: S3 answered SignatureDoesNotMatch; check the bucket and your AWS credentials\n"
    assert (process.returncode, process.stderr) == (1, expected)


@pytest.fixture
def quick_leases(monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(locks, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(locks, "SILENT_POLLS", 40)


def test_the_same_work_does_not_run_twice_at_once(folder, quick_leases):
    workspace = Workspace.create(folder / "ws", "demo")
    with workspace.exclusive("training"), pytest.raises(UserError, match="already"), workspace.exclusive("training"):
        pass
    with workspace.exclusive("training") as check:
        check()


def test_a_silent_holder_loses_its_lease_and_cannot_release_the_next(s3, quick_leases):
    first = locks.lock_at(s3 / "lock")
    second = locks.lock_at(s3 / "lock")
    first.acquire(pytest.fail)
    first.is_released.set()
    first.renewal_thread.join()
    second.acquire(pytest.fail)
    first.release()
    assert (first.is_held(), second.is_held()) == (False, True)
    second.release()
