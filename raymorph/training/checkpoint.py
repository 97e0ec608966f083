"""The whole state of training in one file: the networks, their optimisers and the step."""

import torch

from raymorph.storage.contents import FileContents
from raymorph.storage.tensor_files import pack, unpack
from raymorph.training.trainer import Diverged, Trainer

KINDS = ("WALI checkpoint", "VQGAN checkpoint")


def checkpoint_bytes(trainer: Trainer, steps_done: int) -> bytes:
    tensors = {f"networks/{name}": tensor for name, tensor in trainer.networks.state_dict().items()}
    for owner, optimiser in trainer.optimisers.items():
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{owner}/{index}/{name}": tensor for name, tensor in state.items()}
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise Diverged("its weights are no longer finite", steps_done)
    return pack(f"{trainer.FAMILY} checkpoint", tensors, {"steps_done": steps_done})


def restore(trainer: Trainer, file: FileContents) -> int:
    """Puts the trainer in the stored state, and returns the number of steps done."""
    tensors, record = unpack([f"{trainer.FAMILY} checkpoint"], file, "restore it, or delete it to train from the start")

    def under(owner: str) -> dict:
        return {key.partition("/")[2]: tensor for key, tensor in tensors.items() if key.startswith(f"{owner}/")}

    trainer.networks.load_state_dict(under("networks"))
    for owner, optimiser in trainer.optimisers.items():
        state = optimiser.state_dict()
        for key, tensor in under(owner).items():
            index, name = key.split("/")
            parameter = optimiser.param_groups[0]["params"][int(index)]
            if tensor.dim():  # Fused Adam reads its state in the parameter's memory order, and does not check.
                tensor = torch.empty_like(parameter).copy_(tensor)
            state["state"].setdefault(int(index), {})[name] = tensor
        optimiser.load_state_dict(state)
    return record["steps_done"]
