"""The whole state of a training in one file: the networks, their optimisers and the step."""

import torch
from torch import Tensor

from raymorph.storage.contents import FileContents
from raymorph.storage.tensor_files import pack, unpack
from raymorph.training.trainer import Diverged, Trainer


def checkpoint_kind(family: str) -> str:
    """What a checkpoint of the family with this title calls itself."""
    return f"{family} checkpoint"


def checkpoint_bytes(trainer: Trainer, steps_done: int) -> bytes:
    """The checkpoint's file. A state that is not finite is refused, so that the last sound one is kept."""
    tensors = {f"networks/{name}": tensor for name, tensor in trainer.networks.state_dict().items()}
    for optimiser_name, optimiser in trainer.optimisers.items():
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{optimiser_name}/{index}/{name}": tensor for name, tensor in state.items()}
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise Diverged("its weights are no longer finite", steps_done)
    return pack(checkpoint_kind(trainer.FAMILY), tensors, {"steps_done": steps_done})


def restore(trainer: Trainer, file: FileContents) -> int:
    """Puts the trainer in the stored state, and returns the number of steps done."""
    remedy = "restore it, or delete it to train from the start"
    tensors, record = unpack([checkpoint_kind(trainer.FAMILY)], file, remedy)
    trainer.networks.load_state_dict(_tensors_under("networks/", tensors))
    for name, optimiser in trainer.optimisers.items():
        _restore_optimiser(optimiser, _tensors_under(f"{name}/", tensors))
    return record["steps_done"]


def _tensors_under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def _restore_optimiser(optimiser: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    state = optimiser.state_dict()
    for key, tensor in tensors.items():
        index, name = key.split("/")
        parameter = optimiser.param_groups[0]["params"][int(index)]
        if tensor.dim():  # Fused Adam reads its state in the parameter's memory order, and does not check.
            tensor = torch.empty_like(parameter).copy_(tensor)
        state["state"].setdefault(int(index), {})[name] = tensor
    optimiser.load_state_dict(state)
