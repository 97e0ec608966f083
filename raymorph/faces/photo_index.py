"""Finding the photo that a user's table means by a name."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from raymorph.faces.photos import photo_stem


def _parts(name: str) -> tuple[str, ...]:
    *folders, file = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    return (*(folder for folder in folders if folder not in ("", ".")), photo_stem(file))


class PhotoIndex:
    """A name may have more or fewer leading folders than a path, and may differ in case, slashes and suffix."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self.ending: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self.whole: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, path in enumerate(paths):
            parts = _parts(path)
            self.whole[parts].append(index)
            for start in range(len(parts)):
                self.ending[parts[start:]].append(index)

    def find(self, name: str) -> list[int]:
        """The indices of the paths that fit best."""
        parts = _parts(name)
        found = self.whole.get(parts) or self.ending.get(parts)
        for start in range(1, len(parts)):
            found = found or self.whole.get(parts[start:])
        exact = [index for index in found or [] if name.endswith(self.paths[index].rpartition("/")[2])]
        return exact or found or []
