"""Names that follow from content."""

import hashlib
import json
import re

from raymorph.storage.paths import StoragePath


def digest(*parts: object) -> str:
    """A stable 80-bit name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def slug(name: str) -> str:
    """A file name for a user's name: itself if that is safe on every system, else a part of it and a hash."""
    safe = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[:60]
    return name if name == safe else f"{safe}-{digest(name)[:8]}".lstrip("-")


def file_sha256(path: StoragePath) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
