"""Hashes, and the names that are made from them."""

import hashlib
import json
import re

from raymorph.storage.paths import StoragePath

DIGEST_LENGTH = 20  # hex digits
MAX_SLUG_LENGTH = 60  # characters, before the hash


def digest(*parts: object) -> str:
    """A stable 80-bit name for JSON-like values."""
    text = json.dumps(parts, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]


def slug(name: str) -> str:
    """A file name for a user's name: itself if that is safe on every system, else a part of it and a hash."""
    safe = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[:MAX_SLUG_LENGTH]
    if safe == name:
        return name
    return f"{safe}-{digest(name)[:8]}".lstrip("-")


def file_sha256(path: StoragePath) -> str:
    """The SHA-256 of a file, in hex. The file is streamed, so it may be of any size."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
