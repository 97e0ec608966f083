"""What the trainers of all generators share: the optimisers, the schedule, and the step's report."""

from abc import ABC, abstractmethod
from functools import partial
from itertools import filterfalse
from typing import Any

import torch
from torch import Tensor, nn

from raymorph.compute.hardware import resolve_precision
from raymorph.errors import UserError
from raymorph.training import muon
from raymorph.training.replicas import Replicas
from raymorph.training.stream import Stream
from raymorph.training.vqgan_settings import Vqgan
from raymorph.training.wali_settings import Train
from raymorph.views import GENERATOR_VIEWS

DIVERGED = 1e9  # Sound losses stay within a few hundred.


class Trainer(ABC):
    FAMILY: str

    def __init__(
        self, settings: Train | Vqgan, networks: nn.ModuleDict, steps: int, device: torch.device, replicas: Replicas
    ) -> None:
        """`networks` has an encoder, a decoder and a critic."""
        self.settings, self.steps, self.device, self.replicas = settings, steps, device, replicas
        self.dtype = getattr(torch, resolve_precision(settings.precision, device))
        self.view = GENERATOR_VIEWS[settings.view]
        self.networks = networks.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.generator_parameters = [*networks["encoder"].parameters(), *networks["decoder"].parameters()]
        adam = partial(torch.optim.Adam, betas=(settings.beta1, 0.999), fused=True)
        self.optimisers: dict[str, torch.optim.Optimizer] = {"critic": adam(networks["critic"].parameters())}
        if settings.optimiser == "muon":
            self.optimisers["generator"] = adam(filterfalse(muon.suits, self.generator_parameters))
            self.optimisers["matrices"] = muon.Muon(filter(muon.suits, self.generator_parameters), self.dtype)
        else:
            self.optimisers["generator"] = adam(self.generator_parameters)

    @abstractmethod
    def batches(self, stream: Stream) -> Any:
        """What `step` takes its batches from."""

    @abstractmethod
    def step(self, number: int, batches: Any) -> dict[str, float]: ...

    @abstractmethod
    def samples(self, images: Tensor) -> Tensor:
        """Rows of pictures to watch under the images, end to end."""

    @abstractmethod
    def snapshot(self, record: dict[str, Any]) -> bytes: ...

    def _update(self, loss: Tensor, number: int, critic: bool) -> None:
        self.networks.zero_grad()
        parameters = list(self.networks["critic"].parameters()) if critic else self.generator_parameters
        loss.backward(inputs=parameters)
        self.replicas.average_gradients(parameters, self.settings.batch)
        for name, optimiser in self.optimisers.items():
            if (name == "critic") == critic:
                optimiser.param_groups[0]["lr"] = self.learning_rate(number)
                optimiser.step()

    def _reported(self, losses: dict[str, Tensor], number: int) -> dict[str, float]:
        means = self.replicas.mean(torch.stack(list(losses.values())), self.settings.batch)
        values = dict(zip(losses, means.tolist(), strict=True))
        for name, value in values.items():
            if not abs(value) < DIVERGED:
                raise Diverged(f"the {name} loss is {value:.3g}", number + 1)
        return values

    def learning_rate(self, number: int) -> float:
        """Constant, then falling in a straight line to zero over the last `decay_share` of the steps."""
        left, decay = self.steps - number, self.settings.decay_share * self.steps
        return self.settings.learning_rate * (left / decay if left < decay else 1)


class Diverged(UserError):
    def __init__(self, symptom: str, step: int) -> None:
        super().__init__(symptom, step)

    def __str__(self) -> str:
        return (
            f"training diverged at step {self.args[1]} ({self.args[0]}) and that step was not saved; "
            "train again under another --name with a lower --learning-rate"
        )
