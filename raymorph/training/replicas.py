"""Several workers training as one. Gradients are averaged by hand: with a penalty, DDP can diverge silently."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from raymorph.training.losses import GROUP

T = TypeVar("T")


@dataclass(frozen=True)
class Replicas:
    """This worker's place among them. The groups of a batch are dealt out in turn."""

    rank: int = 0
    count: int = 1

    def rows(self, batch: int) -> np.ndarray:
        return np.arange(batch).reshape(-1, GROUP)[self.rank :: self.count].ravel()

    def part(self, wanted: int | None, batch: int) -> tuple[int, float]:
        """For a loss on a batch's first `wanted` rows: how many this worker has, and the factor for its mean over them.

        Every worker has a group, or some faces would never meet that loss.
        """
        wanted = max(wanted or batch, GROUP * self.count)
        own = len(self.rows(wanted))
        return own, (own / wanted) / (len(self.rows(batch)) / batch)

    def mean(self, values: Tensor, batch: int) -> Tensor:
        """The mean over the whole batch, from each worker's mean over its own rows."""
        if self.count == 1:
            return values.detach()
        total = values.detach() * (len(self.rows(batch)) / batch)
        dist.all_reduce(total)
        return total

    def average_gradients(self, parameters: Sequence[nn.Parameter], batch: int) -> None:
        if self.count > 1:
            gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
            means = self.mean(torch.cat([gradient.flatten() for gradient in gradients]), batch)
            for gradient, mean in zip(gradients, means.split([one.numel() for one in gradients]), strict=True):
                gradient.copy_(mean.view(gradient.shape))

    def firsts(self, value: T) -> T:
        """The first worker's value, on all of them."""
        box = [value]
        if self.count > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def first_tensor(self, tensor: Tensor) -> Tensor:
        shared = tensor.contiguous()
        if self.count > 1:
            dist.broadcast(shared, 0)
        return shared

    def agree(self, networks: nn.Module) -> None:
        """Unlike processors round differently, so replicas on them would drift apart without this."""
        for tensor in networks.state_dict().values() if self.count > 1 else ():
            tensor.copy_(self.first_tensor(tensor))


ALONE = Replicas()
