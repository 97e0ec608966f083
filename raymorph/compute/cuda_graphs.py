"""Running a whole optimisation as one CUDA graph, so that the GPU never waits for Python."""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Function = Callable[..., Tensor]
"""Of tensors with a row for each sample. No row's result may depend on another."""


class CudaGraphed:
    """The function as recorded for the largest batch so far. Smaller batches are filled up with earlier rows."""

    def __init__(self, function: Function) -> None:
        self.function, self.inputs = function, list[Tensor]()

    def __call__(self, *inputs: Tensor) -> Tensor:
        count = len(inputs[0])
        if not self.inputs or count > len(self.inputs[0]) or _row_shapes(inputs) != _row_shapes(self.inputs):
            self.inputs, held = [], [own.clone() for own in inputs]
            self.replay = record(lambda: self.function(*held))
            self.inputs = held
        if self.replay is None:
            return self.function(*inputs)
        for place, own in zip(self.inputs, inputs, strict=True):
            place[:count] = own
        return self.replay()[:count].clone()


def _row_shapes(tensors: Sequence[Tensor]) -> list[torch.Size]:
    return [tensor.shape[1:] for tensor in tensors]


def record(work: Callable[[], Tensor]) -> Callable[[], Tensor] | None:
    """None if it waits for the device, as a user's own network may: no graph can hold that."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()  # This chooses kernels and fills caches, which waits for the device.
        with warnings.catch_warnings(record=True, action="always") as heard:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                work()
            finally:
                torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    if any("called a synchronizing" in str(warning.message) for warning in heard):
        return None
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        result = work()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay
