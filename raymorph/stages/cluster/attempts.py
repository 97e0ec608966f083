"""Finishing a shard although some of its items raise, exhaust memory or kill their process.

Ray gives a dead worker's shard to a new one without limit. The ledger, which lives beside the driver, knows which
items each worker held when it died. A preempted node is blamed on them too, so it takes several deaths to condemn one.
"""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from raymorph.errors import UserError, first_line

T = TypeVar("T")

ALONE_AFTER = 2  # deaths, after which an item is worked on by itself
MOST_DEATHS = 4
NO_ITEM = -1  # what a worker holds while it loads, reads and writes


class Ledger:
    def __init__(self, held: dict[int, Sequence[int]]) -> None:
        self.held = held
        self.deaths: dict[int, Counter[int]] = defaultdict(Counter)

    def begin(self, shard: int) -> Counter[int]:
        """How often a worker has died with each of the shard's items."""
        self.deaths[shard].update(self.held.get(shard, ()))
        self.held[shard] = [NO_ITEM]
        return self.deaths[shard]

    def hold(self, shard: int, items: Sequence[int]) -> None:
        self.held[shard] = items

    def end(self, shard: int) -> None:
        self.held.pop(shard, None)
        self.deaths.pop(shard, None)


@dataclass(frozen=True)
class Attempt:
    """A worker's line to the ledger for one shard."""

    deaths: Counter[int]
    hold: Callable[[Sequence[int]], object]


@dataclass(frozen=True)
class Failed:
    reason: str


class Batcher:
    """It keeps the batch size that memory allows from shard to shard."""

    def __init__(self, size: int) -> None:
        self.size = size

    def run(self, count: int, attempt: Attempt, compute: Callable[[list[int]], Sequence[T]]) -> list[T | Failed]:
        """A result for each of range(count). Faults of storage or set-up are raised, never blamed on an item."""
        import torch  # The ledger's process has no need of it.

        results: dict[int, T | Failed] = {}
        alone, together = deque[int](), deque[int]()
        for item in sorted(range(count), key=lambda item: -attempt.deaths[item]):
            if attempt.deaths[item] >= MOST_DEATHS:
                results[item] = Failed(f"its worker died {MOST_DEATHS} times")
            else:
                (alone if attempt.deaths[item] >= ALONE_AFTER else together).append(item)
        while queue := alone or together:
            items = [queue.popleft() for _ in range(1 if queue is alone else min(self.size, len(queue)))]
            attempt.hold(items)
            try:
                results |= zip(items, compute(items), strict=True)
                continue
            except (UserError, OSError):
                raise
            except torch.AcceleratorError:
                os._exit(1)  # After a CUDA fault every later call in this process would fail as well.
            except Exception as error:
                full = isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)
                reason = f"{type(error).__name__}: {first_line(error)}"
            if full and len(items) == 1:
                raise UserError("the device's memory is too small for a batch of one; raise --gpus-per-worker")
            if full:
                self.size = len(items) // 2
                together.extendleft(reversed(items))
                torch.cuda.empty_cache()
            elif len(items) > 1:
                alone.extend(items)
            else:
                results[items[0]] = Failed(reason)
        attempt.hold([NO_ITEM])
        return [results[item] for item in range(count)]
