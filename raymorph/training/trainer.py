"""What the trainers of all generators share: the optimisers, the learning rate's schedule, and the snapshot."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from raymorph.compute.hardware import resolve_precision
from raymorph.errors import UserError
from raymorph.recognition.system import System
from raymorph.storage.tensor_files import pack
from raymorph.training import muon
from raymorph.training.replicas import ALONE, Replicas
from raymorph.training.settings import TrainingSettings
from raymorph.training.stream import Stream
from raymorph.views import GENERATOR_VIEWS, View

DIVERGED_LOSS = 1e9  # Sound losses stay within a few hundred.


class Trainer(ABC):
    """The networks of one generator in training, and the step that trains them."""

    FAMILY: ClassVar[str]
    """The title of the generator's family, which its snapshots and checkpoints store."""

    def __init__(
        self,
        settings: TrainingSettings,
        systems: Sequence[tuple[System, float]],
        steps: int,
        device: torch.device,
        replicas: Replicas = ALONE,
    ) -> None:
        """`systems` are the FR systems in the losses, and `steps` is the length of the whole training."""
        self.settings = settings
        self.steps = steps
        self.device = device
        self.replicas = replicas
        self.dtype = getattr(torch, resolve_precision(settings.precision, device))
        self.view = GENERATOR_VIEWS[settings.view]
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            networks = self.new_networks()
        self.networks = networks.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.encoder = networks["encoder"]
        self.decoder = networks["decoder"]
        self.generator_parameters = [*self.encoder.parameters(), *self.decoder.parameters()]
        self.optimisers = self._new_optimisers()
        self.systems = [(system.to(device).fast(self.dtype), weight) for system, weight in systems]

    @abstractmethod
    def new_networks(self) -> nn.ModuleDict:
        """The untrained networks: an `encoder`, a `decoder`, and perhaps a `critic` and others."""

    @abstractmethod
    def architecture(self) -> dict[str, Any]:
        """What a snapshot must record, besides the tensors and the view, for the generator to be built again."""

    @abstractmethod
    def batches(self, stream: Stream) -> Any:
        """What `step` takes its batches from."""

    @abstractmethod
    def step(self, number: int, batches: Any) -> dict[str, float]:
        """Makes one step of training, and returns its losses by name."""

    @abstractmethod
    def samples(self, images: Tensor) -> Tensor:
        """Rows of pictures to show under these images, joined end to end."""

    def snapshot(self, training: dict[str, Any]) -> bytes:
        """The file of the finished generator. `training` says what it learned from."""
        networks = {name: network for name, network in self.networks.items() if name != "critic"}
        return snapshot_bytes(self.FAMILY, networks, self.architecture(), self.view, training)

    def learning_rate(self, number: int) -> float:
        """The rate at a step. It is constant, then falls in a straight line to zero over the last `decay_share`."""
        steps_left = self.steps - number
        decay_steps = self.settings.decay_share * self.steps
        return self.settings.learning_rate * (steps_left / decay_steps if steps_left < decay_steps else 1)

    def _new_optimisers(self) -> dict[str, torch.optim.Optimizer]:
        """The optimisers, by the names that a checkpoint stores them under."""
        adam = partial(torch.optim.Adam, betas=(self.settings.beta1, 0.999), fused=True)
        optimisers: dict[str, torch.optim.Optimizer] = {}
        if "critic" in self.networks:
            optimisers["critic"] = adam(self.networks["critic"].parameters())
        if self.settings.optimiser == "muon":
            matrices = [parameter for parameter in self.generator_parameters if muon.is_suitable(parameter)]
            others = [parameter for parameter in self.generator_parameters if not muon.is_suitable(parameter)]
            optimisers["generator"] = adam(others)
            optimisers["matrices"] = muon.Muon(matrices, self.dtype)
        else:
            optimisers["generator"] = adam(self.generator_parameters)
        return optimisers

    def update_generator(self, loss: Tensor, number: int) -> None:
        """Moves the encoder and the decoder down the gradient of the loss."""
        optimisers = [optimiser for name, optimiser in self.optimisers.items() if name != "critic"]
        self._update(loss, number, self.generator_parameters, optimisers)

    def update_critic(self, loss: Tensor, number: int) -> None:
        """Moves the critic down the gradient of the loss."""
        self._update(loss, number, list(self.networks["critic"].parameters()), [self.optimisers["critic"]])

    def _update(
        self, loss: Tensor, number: int, parameters: list[nn.Parameter], optimisers: Sequence[torch.optim.Optimizer]
    ) -> None:
        self.networks.zero_grad()
        loss.backward(inputs=parameters)
        self.replicas.average_gradients(parameters, self.settings.batch)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = self.learning_rate(number)
            optimiser.step()

    def report(self, losses: dict[str, Tensor], number: int) -> dict[str, float]:
        """The losses as numbers, averaged over all workers. It raises `Diverged` if one has run away."""
        means = self.replicas.mean(torch.stack(list(losses.values())), self.settings.batch)
        values = dict(zip(losses, means.tolist(), strict=True))
        for name, value in values.items():
            if not abs(value) < DIVERGED_LOSS:  # This catches NaN too.
                raise Diverged(f"the {name} loss is {value:.3g}", number + 1)
        return values


def snapshot_kind(family: str) -> str:
    """What a snapshot of the family with this title calls itself."""
    return f"{family} model"


def snapshot_bytes(
    family: str, networks: dict[str, nn.Module], architecture: dict[str, Any], view: View, training: dict[str, Any]
) -> bytes:
    """A snapshot's file, for the family with this title."""
    record = {**architecture, "view": view, "training": training}
    return pack(snapshot_kind(family), nn.ModuleDict(networks).state_dict(), record)


class Diverged(UserError):
    """The losses or the weights of a training have run away."""

    def __init__(self, symptom: str, step: int) -> None:
        super().__init__(symptom, step)

    def __str__(self) -> str:
        symptom, step = self.args
        return (
            f"training diverged at step {step} ({symptom}) and that step was not saved; "
            "train again under another --name with a lower --learning-rate"
        )
