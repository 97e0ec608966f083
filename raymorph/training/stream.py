"""One worker's share of the training faces, epoch after epoch, with only a window of them in memory.

A face is its index in the training set. `collections` and `parts` give each face's collection and the stored file
that holds it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import numpy as np

BLOCK_SIZE = 64
"""This many neighbours in storage always share a window, so that they are read together."""

# These follow the seed in a random generator's key. The batches use 1, and the VQGAN's codebook 3.
_FACE_ORDER_KEY = 0
_BLOCK_ORDER_KEY = 2


def epoch_members(collections: Sequence[str], balance: bool) -> np.ndarray:
    """The faces of one epoch. With `balance`, a collection k times smaller than the largest appears √k times."""
    faces = np.arange(len(collections))
    if not balance:
        return faces
    sizes = Counter(collections)
    largest = max(sizes.values())
    repeats = [round((largest / sizes[collection]) ** 0.5) for collection in collections]
    return np.repeat(faces, repeats)


def assign_to_workers(collections: Sequence[str], parts: Sequence[str], workers: int) -> np.ndarray:
    """The rank of the worker that reads each face. Each gets an equal stretch of every collection, as it is stored."""
    faces_by_collection = defaultdict(list)
    for face in np.argsort(parts, kind="stable"):
        faces_by_collection[collections[face]].append(face)

    ranks = np.empty(len(parts), int)
    dealt_count = 0
    for faces in faces_by_collection.values():
        # Dealing in turn evens out the workers' counts. Sorting then gives each of them neighbouring faces.
        ranks_in_turn = (dealt_count + np.arange(len(faces))) % workers
        ranks[faces] = np.sort(ranks_in_turn)
        dealt_count += len(faces)
    return ranks


class _EpochOrder(NamedTuple):
    faces: np.ndarray
    """The epoch's faces in the order in which they are shown: all of one window, then all of the next."""
    windows: np.ndarray
    """The window of each of them, counted within the epoch."""


class _LoadedWindow(NamedTuple):
    faces: np.ndarray
    """The window's faces, sorted."""
    images: np.ndarray


class Stream:
    """An endless, shuffled sequence of training images.

    The order follows from the seed alone, so any stretch of it can be taken without those before it.
    """

    def __init__(
        self,
        load: Callable[[np.ndarray], np.ndarray],
        members: np.ndarray,
        parts: Sequence[str],
        window: int,
        seed: int,
    ) -> None:
        """`members` are the faces of one epoch, and `load` returns the images of any of them.

        About `window` images are held, and as many are read ahead.
        """
        self.load = load
        self.members = members
        self.seed = seed

        faces = np.unique(members)
        faces_as_stored = faces[np.argsort(np.asarray(parts)[faces], kind="stable")]
        self.block_of_face = np.zeros(len(parts), int)
        self.block_of_face[faces_as_stored] = np.arange(len(faces)) // BLOCK_SIZE
        self.block_count = self.block_of_face.max() + 1
        self.windows_per_epoch = min(math.ceil(len(faces) / window), self.block_count)

        self.held_windows: dict[int, Future[_LoadedWindow]] = {}
        self._epoch_order = lru_cache(maxsize=2)(self._shuffle)

    def take(self, start: int, count: int) -> np.ndarray:
        """The `count` images from the position `start` on."""
        return np.stack([self._image_at(position) for position in range(start, start + count)])

    def _image_at(self, position: int) -> np.ndarray:
        epoch, index = divmod(position, len(self.members))
        order = self._epoch_order(epoch)
        window = self._hold(epoch * self.windows_per_epoch + order.windows[index])
        return window.images[np.searchsorted(window.faces, order.faces[index])]

    def _shuffle(self, epoch: int) -> _EpochOrder:
        """Deals the blocks to the epoch's windows at random, and shuffles the faces within each window."""
        faces = np.random.default_rng([self.seed, _FACE_ORDER_KEY, epoch]).permutation(self.members)
        blocks = np.random.default_rng([self.seed, _BLOCK_ORDER_KEY, epoch]).permutation(self.block_count)
        window_of_block = blocks % self.windows_per_epoch
        windows = window_of_block[self.block_of_face[faces]]
        by_window = windows.argsort(kind="stable")
        return _EpochOrder(faces[by_window], windows[by_window])

    def _hold(self, number: int) -> _LoadedWindow:
        """Returns a window, counted from the first epoch on. It reads the next one ahead and lets the others go."""
        # If one window holds every face, the first epoch's serves for ever.
        numbers = [0] if self.windows_per_epoch == 1 else [number, number + 1]
        self.held_windows = {kept: self.held_windows.get(kept) or self._begin_reading(kept) for kept in numbers}
        return self.held_windows[numbers[0]].result()

    def _begin_reading(self, number: int) -> Future[_LoadedWindow]:
        """Reads a window in a thread that ends with its work.

        A thread that stayed would keep its OpenMP threads, and the training's would then sleep between operations.
        """
        reader = ThreadPoolExecutor(1)
        future = reader.submit(self._read, number)
        reader.shutdown(wait=False)
        return future

    def _read(self, number: int) -> _LoadedWindow:
        epoch, window = divmod(number, self.windows_per_epoch)
        order = self._epoch_order(epoch)
        faces = np.unique(order.faces[order.windows == window])
        return _LoadedWindow(faces, self.load(faces))
