"""Names that follow from content."""

import hashlib
import json
from pathlib import Path


def digest(*parts: object) -> str:
    """A stable 80-bit name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
