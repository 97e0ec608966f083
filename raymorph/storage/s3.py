"""S3 objects behind the part of `pathlib.Path` that raymorph uses. Credentials come from the usual AWS chain."""

import errno
import io
import os
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from raymorph.errors import UserError

LONG_TIMEOUT = 600.0  # seconds of outage that a request waits through
SHORT_TIMEOUT = 10.0  # for an address that the user has just named, which may simply be wrong, and for cleaning up
FIRST_PAUSE = 0.1  # seconds before a request is tried again. The pause doubles each time.
LONGEST_PAUSE = 4.0
PIECE = 1 << 26  # bytes in each piece of a large upload
READ_BUFFER_BYTES = 1 << 23

_TRANSIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)


class StorageError(UserError):
    """S3 refused or did not answer. It says nothing about the file, so it is never recorded against one."""


class _ConditionFailed(StorageError):
    """A request's `IfMatch` or `IfNoneMatch` did not hold."""


class _TransientError(Exception):
    """A request failed in a way that may pass. The message is the error's code."""


@cache
def _client() -> Any:
    import boto3
    from botocore.config import Config

    # botocore retries by count and not while a body is being read, so `_request` does all the retrying.
    config = Config(retries={"total_max_attempts": 1}, connect_timeout=5, read_timeout=30, max_pool_connections=32)
    return boto3.Session().client("s3", config=config)


os.register_at_fork(after_in_child=_client.cache_clear)  # A DataLoader's workers must not share its connections.


def _request(path: "S3Path", operation: str, timeout: float = LONG_TIMEOUT, **arguments: Any) -> dict[str, Any]:
    """Calls an operation of boto3's on the path's bucket, and tries again through an outage of up to `timeout`."""
    deadline = time.monotonic() + timeout
    pause = FIRST_PAUSE
    while True:
        try:
            return _request_once(path, operation, arguments)
        except _TransientError as error:
            cause = str(error)
        if time.monotonic() > deadline:
            raise StorageError(
                f"{path}: S3 gave no answer for {timeout:.0f} s ({cause}); check the network and AWS_ENDPOINT_URL"
            )
        time.sleep(pause * random.uniform(0.5, 1))
        pause = min(2 * pause, LONGEST_PAUSE)


def _request_once(path: "S3Path", operation: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """The reply to one request, with its body read.

    Our errors hold only the code of botocore's, whose text can quote an endpoint's password, a key or a signature.
    """
    from botocore import exceptions

    try:
        reply = getattr(_client(), operation)(Bucket=path.bucket, **arguments)
        if "Body" in reply:
            reply["Body"] = reply["Body"].read()
        return reply
    except exceptions.ClientError as error:
        raise _error_for(path, error.response) from None
    except (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
        exceptions.FlexibleChecksumError,
    ) as error:
        raise _TransientError(type(error).__name__) from None
    except (exceptions.BotoCoreError, ValueError) as error:
        raise StorageError(
            f"{path}: {type(error).__name__}; check the address, and this machine's AWS credentials and settings"
        ) from None


def _error_for(path: "S3Path", response: dict[str, Any]) -> Exception:
    """The error to raise for a response in which S3 refused a request."""
    code = response["Error"].get("Code", "an error")
    status = response["ResponseMetadata"]["HTTPStatusCode"]
    if code in ("NoSuchKey", "404"):
        return FileNotFoundError(errno.ENOENT, "No such object", str(path))
    if status == HTTPStatus.PRECONDITION_FAILED:
        return _ConditionFailed(f"{path} changed while it was being read; run the command again")
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _TRANSIENT_STATUSES or code == "RequestTimeout":
        return _TransientError(code)
    return StorageError(f"{path}: S3 answered {code}; check the bucket and your AWS credentials")


@dataclass(frozen=True, order=True)
class S3Path:
    """A file or folder on S3. A method that `pathlib.Path` also has does what it does there."""

    bucket: str
    key: str

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(self.bucket, self._folder_prefix + name)

    @property
    def _folder_prefix(self) -> str:
        """How the keys of the files in this folder begin."""
        return f"{self.key}/" if self.key else ""

    @property
    def parent(self) -> "S3Path":
        return S3Path(self.bucket, self.key.rpartition("/")[0])

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2] or self.bucket

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def check_access(self) -> None:
        """Fails soon, and with the cause, if the bucket cannot be used."""
        _request(self, "list_objects_v2", SHORT_TIMEOUT, Prefix=self._folder_prefix, MaxKeys=1)

    def is_file(self) -> bool:
        if not self.key:
            return False
        try:
            _request(self, "head_object", Key=self.key)
        except FileNotFoundError:
            return False
        return True

    def is_dir(self) -> bool:
        return "Contents" in _request(self, "list_objects_v2", Prefix=self._folder_prefix, MaxKeys=1)

    def file_names(self, prefix: str, deep: bool) -> Iterator[str]:
        """The paths, within this folder, of the files that begin with `prefix`. `deep` includes its subfolders."""
        query: dict[str, Any] = {"Prefix": self._folder_prefix + prefix}
        if not deep:
            query["Delimiter"] = "/"
        while True:
            page = _request(self, "list_objects_v2", **query)
            for entry in page.get("Contents", ()):
                if not entry["Key"].endswith("/"):  # Some tools mark a folder with such an object.
                    yield entry["Key"].removeprefix(self._folder_prefix)
            if not page["IsTruncated"]:
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def read_bytes(self) -> bytes:
        content, _ = self.read_version()
        return content

    def read_version(self, timeout: float = LONG_TIMEOUT) -> tuple[bytes, str]:
        """The file's content, and the ETag that names this version of it."""
        reply = _request(self, "get_object", timeout, Key=self.key)
        return reply["Body"], reply["ETag"]

    def open(self, mode: str = "rb", buffering: int = READ_BUFFER_BYTES) -> BinaryIO:
        """Opens the file for reading bytes, which is the only mode. Only the ranges that are read are fetched."""
        return io.BufferedReader(_RangeReader(self), buffering)

    def put(self, data: bytes, **condition: str) -> bool:
        """Writes the file, and returns whether the condition held: `IfNoneMatch` or `IfMatch`, if one is given.

        A put that succeeded but whose reply was lost is tried again, and can then return False.
        """
        try:
            _request(self, "put_object", LONG_TIMEOUT, Key=self.key, Body=data, **condition)
        except (_ConditionFailed, FileNotFoundError):
            if not condition:
                raise
            return False
        return True

    def upload(self, source: Path) -> None:
        """Copies a local file of any size here. A large one goes in pieces."""
        if source.stat().st_size <= PIECE:
            self.put(source.read_bytes())
            return
        upload_id = _request(self, "create_multipart_upload", Key=self.key)["UploadId"]
        parts: list[dict[str, Any]] = []
        with source.open("rb") as file:
            while piece := file.read(PIECE):
                number = len(parts) + 1
                reply = _request(self, "upload_part", Key=self.key, UploadId=upload_id, PartNumber=number, Body=piece)
                parts.append({"PartNumber": number, "ETag": reply["ETag"]})
        _request(self, "complete_multipart_upload", Key=self.key, UploadId=upload_id, MultipartUpload={"Parts": parts})

    def unlink(self, missing_ok: bool = True, timeout: float = LONG_TIMEOUT) -> None:
        """Deletes the file. S3 does not say whether there was one, so a missing file is never an error."""
        _request(self, "delete_object", timeout, Key=self.key)


class _RangeReader(io.RawIOBase):
    """One version of an object, fetched in the ranges that are asked for."""

    def __init__(self, path: S3Path) -> None:
        head = _request(path, "head_object", Key=path.key)
        self.path = path
        self.size = head["ContentLength"]
        self.etag = head["ETag"]
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self.position, io.SEEK_END: self.size}
        self.position = origins[whence] + offset
        return self.position

    def readall(self) -> bytes:
        return self._fetch(self.size)

    def readinto(self, buffer: Any) -> int:
        data = self._fetch(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _fetch(self, count: int) -> bytes:
        start = self.position
        stop = min(start + count, self.size)
        if stop <= start:
            return b""
        self.position = stop
        byte_range = f"bytes={start}-{stop - 1}"
        return _request(self.path, "get_object", Key=self.path.key, Range=byte_range, IfMatch=self.etag)["Body"]
