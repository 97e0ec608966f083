"""Finding the photo that a user's table means by a name."""

from collections import defaultdict
from collections.abc import Sequence

from raymorph.faces.names import name_key, normal_name
from raymorph.faces.photos import photo_stem

_PathKey = tuple[str, ...]


class PhotoIndex:
    """The paths of photos, to be looked up by name.

    A name may have more or fewer leading folders than a path, and may differ in Unicode form, case, slashes and suffix.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self._by_whole_path: dict[_PathKey, list[int]] = defaultdict(list)
        self._by_ending: dict[_PathKey, list[int]] = defaultdict(list)
        for index, path in enumerate(paths):
            key = _path_key(path)
            self._by_whole_path[key].append(index)
            for start in range(len(key)):
                self._by_ending[key[start:]].append(index)
        self._max_depth = max(map(len, self._by_whole_path), default=0)

    def find(self, name: str) -> list[int]:
        """The indices of the paths that fit a name best.

        Among several, the file's suffix and case decide, and then the exact spelling of the file and its folders.
        """
        matches = self._loose_matches(_path_key(name))
        for is_closer in (_has_same_file_name, _has_same_ending):
            if len(matches) > 1:
                closer_matches = [index for index in matches if is_closer(self.paths[index], name)]
                matches = closer_matches or matches
        return matches

    def find_paths(self, name: str) -> list[str]:
        """The paths that fit a name best."""
        return [self.paths[index] for index in self.find(name)]

    def _loose_matches(self, key: _PathKey) -> list[int]:
        """The paths that have this key, or else end with it, or else are the longest ending of it."""
        if key in self._by_whole_path:
            return self._by_whole_path[key]
        if key in self._by_ending:
            return self._by_ending[key]
        longest_ending = min(len(key) - 1, self._max_depth)
        for length in range(longest_ending, 0, -1):
            ending = key[-length:]
            if ending in self._by_whole_path:
                return self._by_whole_path[ending]
        return []


def _split_path(path: str) -> list[str]:
    """The folders and then the file of a path, whichever way its slashes lean."""
    *folders, file_name = path.replace("\\", "/").split("/")
    real_folders = [folder for folder in folders if folder not in ("", ".")]
    return [*real_folders, file_name]


def _path_key(path: str) -> _PathKey:
    """What a path is looked up by: its parts without their case, their Unicode form and the image suffix."""
    *folders, file_name = map(name_key, _split_path(path))
    return (*folders, photo_stem(file_name).strip())


def _has_same_file_name(path: str, name: str) -> bool:
    return normal_name(_split_path(path)[-1]) == normal_name(_split_path(name)[-1])


def _has_same_ending(path: str, name: str) -> bool:
    """Whether the shorter of the two is, letter for letter, the end of the longer."""
    path_parts = _split_path(path)
    name_parts = _split_path(name)
    length = min(len(path_parts), len(name_parts))
    return path_parts[-length:] == name_parts[-length:]
