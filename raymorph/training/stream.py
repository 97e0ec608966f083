"""One worker's share of the training faces, epoch after epoch, with only a window of them in memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

import numpy as np

BLOCK = 64  # neighbours in storage, which share a window so that they are read together


def epoch_members(collections: Sequence[str], balance: bool) -> np.ndarray:
    """The indices of one epoch. With `balance`, a collection k times smaller than the largest appears √k times."""
    sizes = Counter(collections)
    largest = max(sizes.values())
    repeats = [round((largest / sizes[name]) ** 0.5) if balance else 1 for name in collections]
    return np.repeat(np.arange(len(collections)), repeats)


def owners(collections: Sequence[str], parts: Sequence[str], workers: int) -> np.ndarray:
    """The worker of each face. Each gets an equal run of every collection, in the order of storage."""
    runs, found, dealt = defaultdict(list), np.empty(len(parts), int), 0
    for face in np.argsort(parts, kind="stable"):
        runs[collections[face]].append(face)
    for faces in runs.values():
        found[faces] = np.sort((dealt + np.arange(len(faces))) % workers)
        dealt += len(faces)
    return found


class Stream:
    """The order follows from the seed alone, so any stretch of it can be taken up without the rest."""

    def __init__(
        self,
        load: Callable[[np.ndarray], np.ndarray],
        members: np.ndarray,
        parts: Sequence[str],
        window: int,
        seed: int,
    ) -> None:
        """`load` gives the images of some faces. About `window` of them are held, and as many are read ahead."""
        self.load, self.members, self.seed = load, members, seed
        own = np.unique(members)
        self.blocks = np.zeros(len(parts), int)
        self.blocks[own[np.argsort(np.asarray(parts)[own], kind="stable")]] = np.arange(len(own)) // BLOCK
        self.windows = min(math.ceil(len(own) / window), self.blocks.max() + 1)
        self.held = dict[int, Future[tuple[np.ndarray, np.ndarray]]]()
        self._epoch = lru_cache(maxsize=2)(self._shuffle)

    def _shuffle(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """The epoch's faces, and the window of each."""
        order = np.random.default_rng([self.seed, 0, epoch]).permutation(self.members)
        dealt = np.random.default_rng([self.seed, 2, epoch]).permutation(self.blocks.max() + 1) % self.windows
        order = order[dealt[self.blocks[order]].argsort(kind="stable")]
        return order, dealt[self.blocks[order]]

    def _read(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        order, windows = self._epoch(number // self.windows)
        faces = np.unique(order[windows == number % self.windows])
        return faces, self.load(faces)

    def _begin_reading(self, number: int) -> Future[tuple[np.ndarray, np.ndarray]]:
        """The thread must end with its work: while it holds OpenMP threads, training's own sleep between operations."""
        reader = ThreadPoolExecutor(1)
        read = reader.submit(self._read, number)
        reader.shutdown(wait=False)
        return read

    def _image(self, place: int) -> np.ndarray:
        epoch, place = divmod(place, len(self.members))
        order, windows = self._epoch(epoch)
        now = epoch * self.windows + windows[place]
        wanted = (now, now + 1) if self.windows > 1 else (0,)
        self.held = {number: self.held.get(number) or self._begin_reading(number) for number in wanted}
        faces, images = self.held[wanted[0]].result()
        return images[np.searchsorted(faces, order[place])]

    def take(self, start: int, count: int) -> np.ndarray:
        return np.stack([self._image(place) for place in range(start, start + count)])
