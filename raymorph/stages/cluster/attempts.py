"""Finishing a shard although some of its items raise, exhaust memory or kill their process.

Ray gives a dead worker's shard to a new one without limit. The ledger, which lives beside the driver, knows which
items each worker held when it died. A preempted node is blamed on them too, so it takes several deaths to condemn one.
"""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from raymorph.errors import UserError, first_line

DEATHS_BEFORE_ISOLATION = 2
"""After so many workers have died with an item, it is worked on by itself."""
MAX_DEATHS = 4
"""After so many, the item has failed."""
NO_ITEM = -1
"""What a worker holds while it loads, reads and writes."""


class Ledger:
    """Which items of each shard its worker holds now, and how many workers have died with each."""

    def __init__(self, held: dict[int, Sequence[int]]) -> None:
        self.held = held
        self.deaths: dict[int, Counter[int]] = defaultdict(Counter)

    def begin(self, shard: int) -> Counter[int]:
        """Notes that a worker starts on the shard. Returns how often a worker has died with each of its items."""
        self.deaths[shard].update(self.held.get(shard, ()))  # Only a worker that died leaves items held.
        self.held[shard] = [NO_ITEM]
        return self.deaths[shard]

    def hold(self, shard: int, items: Sequence[int]) -> None:
        self.held[shard] = items

    def end(self, shard: int) -> None:
        self.held.pop(shard, None)
        self.deaths.pop(shard, None)


@dataclass(frozen=True)
class Attempt:
    """One worker's attempt at one shard."""

    deaths: Counter[int]
    """How many earlier workers have died with each item."""
    hold: Callable[[Sequence[int]], object]
    """Tells the ledger which items the worker is about to compute."""


@dataclass(frozen=True)
class Failed:
    """What an item has in place of a result."""

    reason: str


class Batcher:
    """Computes a shard's items in batches. It keeps the batch size that memory allows from shard to shard."""

    def __init__(self, size: int) -> None:
        self.size = size

    def run[T](self, count: int, attempt: Attempt, compute: Callable[[list[int]], Sequence[T]]) -> list[T | Failed]:
        """A result for each of range(count). Faults of storage or set-up are raised, and never blamed on an item."""
        results: dict[int, T | Failed] = {}
        suspects: deque[int] = deque()  # These are computed one at a time.
        others: deque[int] = deque()
        for item in sorted(range(count), key=lambda item: -attempt.deaths[item]):
            if attempt.deaths[item] >= MAX_DEATHS:
                results[item] = Failed(f"its worker died {MAX_DEATHS} times")
            elif attempt.deaths[item] >= DEATHS_BEFORE_ISOLATION:
                suspects.append(item)
            else:
                others.append(item)

        while suspects or others:
            batch = [suspects.popleft()] if suspects else [others.popleft() for _ in range(min(self.size, len(others)))]
            attempt.hold(batch)
            outcome = _try_batch(compute, batch)
            if isinstance(outcome, dict):
                results |= outcome
            elif isinstance(outcome, _OutOfMemory):
                self._halve(len(batch))
                others.extendleft(reversed(batch))
            elif len(batch) > 1:
                suspects.extend(batch)
            else:
                results[batch[0]] = outcome
        attempt.hold([NO_ITEM])
        return [results[item] for item in range(count)]

    def _halve(self, too_many: int) -> None:
        import torch

        if too_many == 1:
            raise UserError("the device's memory is too small for a batch of one; raise --gpus-per-worker")
        self.size = too_many // 2
        torch.cuda.empty_cache()


class _OutOfMemory:
    """The outcome of a batch that did not fit. It is not the error itself, which would keep the batch's tensors."""


def _try_batch[T](
    compute: Callable[[list[int]], Sequence[T]], batch: list[int]
) -> dict[int, T] | Failed | _OutOfMemory:
    import torch  # The ledger's process imports this file, and has no need of torch.

    try:
        return dict(zip(batch, compute(batch), strict=True))
    except UserError, OSError:
        raise
    except torch.AcceleratorError:
        os._exit(1)  # After a CUDA fault, every later call in this process would fail as well.
    except Exception as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            return _OutOfMemory()
        return Failed(f"{type(error).__name__}: {first_line(error)}")
