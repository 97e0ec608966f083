"""The files of a folder that a user would count as its contents."""

import os
from collections.abc import Iterator
from pathlib import Path

from raymorph.storage.paths import StoragePath, list_files

# The names, in lower case, of thumbnail caches, recycle bins, snapshots and the like.
LITTER = frozenset(
    {"@eadir", "@tmp", "@sharebin", "#recycle", "#snapshot"}  # Synology
    | {"@__thumb", "@recycle", "@recently-snapshot", "@transcode"}  # QNAP
    | {"~snapshot", "~snapsht"}  # NetApp
    | {"__macosx", "network trash folder", "temporary items", "icon\r"}  # macOS
    | {"$recycle.bin", "recycler", "system volume information", "thumbs.db", "ehthumbs.db", "desktop.ini"}  # Windows
    | {"lost+found"}  # Linux
)


def visible_files(folder: StoragePath) -> list[str]:
    """The sorted relative paths of the files in and below a folder, without hidden files, litter and workspaces."""
    paths = sorted(_walk(folder)) if isinstance(folder, Path) else list_files(folder, deep=True)
    workspaces = tuple(path.removesuffix("workspace.json") for path in paths if path.endswith("/workspace.json"))
    return [path for path in paths if not _is_litter(path) and not path.startswith(workspaces)]


def _is_litter(path: str) -> bool:
    """Whether a relative path is, or lies in, something hidden or left behind by a NAS, a desktop or an archiver."""
    return any(part.startswith(".") or part.lower() in LITTER for part in path.split("/"))


def _walk(root: Path) -> Iterator[str]:
    """The files below a local folder, through links too. Litter is not entered, as it is often unreadable."""

    def raise_error(error: OSError) -> None:
        raise error

    for folder_name, subfolders, file_names in os.walk(root, onerror=raise_error, followlinks=True):
        folder = Path(folder_name)
        ancestors = {ancestor.resolve() for ancestor in (folder, *folder.parents)}  # Links may lead in a circle.
        subfolders[:] = [
            name for name in subfolders if not _is_litter(name) and (folder / name).resolve() not in ancestors
        ]
        for name in file_names:
            yield (folder / name).relative_to(root).as_posix()
