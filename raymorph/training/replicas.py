"""Several workers training as one. Gradients are averaged by hand: with a penalty, DDP can diverge silently."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from raymorph.training.losses import GROUP_SIZE


class LossRows(NamedTuple):
    """One worker's part in a loss that is taken on only the first rows of a batch."""

    row_count: int
    """How many of those rows the worker has."""
    weight: float
    """The factor for its mean over them, which makes `Replicas.mean` give the mean over all of them."""


@dataclass(frozen=True)
class Replicas:
    """One worker's view of the `count` workers that train together. A batch's groups are dealt to them in turn."""

    rank: int = 0
    count: int = 1

    def rows(self, batch: int) -> np.ndarray:
        """The indices of this worker's rows in a batch of that size."""
        groups = np.arange(batch).reshape(-1, GROUP_SIZE)
        return groups[self.rank :: self.count].ravel()

    def loss_rows(self, loss_batch: int | None, batch: int) -> LossRows:
        """This worker's part in a loss on the first `loss_batch` rows of a batch, or on all of them if that is None.

        The rows are increased until every worker has a group, or some faces would never meet that loss.
        """
        loss_batch = max(loss_batch or batch, GROUP_SIZE * self.count)
        return LossRows(len(self.rows(loss_batch)), self._share(loss_batch) / self._share(batch))

    def _share(self, batch: int) -> float:
        """The share of a batch's rows that this worker has."""
        return len(self.rows(batch)) / batch

    def mean(self, values: Tensor, batch: int) -> Tensor:
        """The mean over the whole batch, from each worker's mean over its rows."""
        if self.count == 1:
            return values.detach()
        total = values.detach() * self._share(batch)
        dist.all_reduce(total)
        return total

    def average_gradients(self, parameters: Sequence[nn.Parameter], batch: int) -> None:
        """Replaces each parameter's gradient by its mean over the whole batch, in one exchange."""
        if self.count == 1:
            return
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        lengths = [gradient.numel() for gradient in gradients]
        joined = torch.cat([gradient.flatten() for gradient in gradients])
        means = self.mean(joined, batch).split(lengths)
        for gradient, mean in zip(gradients, means, strict=True):
            gradient.copy_(mean.view(gradient.shape))

    def broadcast[T](self, value: T) -> T:
        """The value that the first worker passed, on every worker."""
        values = [value]
        if self.count > 1:
            dist.broadcast_object_list(values)
        return values[0]

    def broadcast_tensor(self, tensor: Tensor) -> Tensor:
        """The tensor that the first worker passed, on every worker."""
        shared = tensor.contiguous()
        if self.count > 1:
            dist.broadcast(shared, src=0)
        return shared

    def broadcast_weights(self, networks: nn.Module) -> None:
        """Gives every worker the first one's weights.

        Different processors round differently, so replicas on them would otherwise drift apart.
        """
        if self.count == 1:
            return
        for tensor in networks.state_dict().values():
            tensor.copy_(self.broadcast_tensor(tensor))


ALONE = Replicas()
"""A single worker, which has every row."""
