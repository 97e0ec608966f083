"""Finding the photo that a user's table means by a name."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from raymorph.faces.names import name_key, normal_name
from raymorph.faces.photos import photo_stem


class PhotoIndex:
    """The paths of photos, to be looked up by name.

    A name may have more or fewer leading folders than a path, and may differ in Unicode form, case, slashes and suffix.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self._by_ending: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._by_whole: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, path in enumerate(paths):
            key = _key(path)
            self._by_whole[key].append(index)
            for start in range(len(key)):
                self._by_ending[key[start:]].append(index)
        self._depth = max(map(len, self._by_whole), default=0)

    def find(self, name: str) -> list[int]:
        """The indices of the paths that fit best."""
        fits = self._loose_fits(_key(name))
        # Among several, the file's suffix and case decide, and then the very spelling of it and its folders.
        fits = self._narrowed(fits, lambda path: normal_name(_parts(path)[-1]) == normal_name(_parts(name)[-1]))
        return self._narrowed(fits, lambda path: _end_alike(_parts(path), _parts(name)))

    def _loose_fits(self, key: tuple[str, ...]) -> list[int]:
        if fits := self._by_whole.get(key) or self._by_ending.get(key):
            return fits
        for length in range(min(len(key) - 1, self._depth), 0, -1):
            if fits := self._by_whole.get(key[-length:]):
                return fits
        return []

    def _narrowed(self, fits: list[int], is_closer: Callable[[str], bool]) -> list[int]:
        if len(fits) < 2:
            return fits
        return [index for index in fits if is_closer(self.paths[index])] or fits


def _parts(name: str) -> list[str]:
    *folders, file = name.replace("\\", "/").split("/")
    return [*(folder for folder in folders if folder not in ("", ".")), file]


def _key(name: str) -> tuple[str, ...]:
    *folders, file = map(name_key, _parts(name))
    return (*folders, photo_stem(file).strip())


def _end_alike(first: list[str], second: list[str]) -> bool:
    length = min(len(first), len(second))
    return first[-length:] == second[-length:]
