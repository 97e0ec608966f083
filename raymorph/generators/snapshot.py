from typing import Any


def load_snapshot(file: Any) -> Any:
    from raymorph.families import snapshot

    return snapshot.load_snapshot(file)
