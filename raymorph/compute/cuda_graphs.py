"""Running a whole optimisation as one CUDA graph, so that the GPU never waits for Python."""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

BatchFunction = Callable[..., Tensor]
"""A function of tensors that have a row for each sample. No row's result may depend on another row."""


class CudaGraphed:
    """A function that runs as a graph, recorded for the largest batch so far.

    A smaller batch takes the first rows, and the rest keep the values of earlier batches.
    """

    def __init__(self, function: BatchFunction) -> None:
        self.function = function
        self.recorded_inputs: list[Tensor] = []
        self.replay: Callable[[], Tensor] | None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        if not self._fits_recording(inputs):
            self._record(inputs)
        if self.replay is None:
            return self.function(*inputs)
        count = len(inputs[0])
        for recorded, new in zip(self.recorded_inputs, inputs, strict=True):
            recorded[:count] = new
        return self.replay()[:count].clone()

    def _fits_recording(self, inputs: Sequence[Tensor]) -> bool:
        same_row_shapes = _row_shapes(inputs) == _row_shapes(self.recorded_inputs)
        return same_row_shapes and len(inputs[0]) <= len(self.recorded_inputs[0])

    def _record(self, inputs: Sequence[Tensor]) -> None:
        # The old graph's memory is freed first. If recording runs out of memory, the next call records again.
        self.recorded_inputs = []
        self.replay = None
        copies = [tensor.clone() for tensor in inputs]
        self.replay = record(lambda: self.function(*copies))
        self.recorded_inputs = copies


def _row_shapes(tensors: Sequence[Tensor]) -> list[torch.Size]:
    return [tensor.shape[1:] for tensor in tensors]


def record(work: Callable[[], Tensor]) -> Callable[[], Tensor] | None:
    """Records the work as a graph, and returns the function that replays it.

    It returns None if the work waits for the device, as a user's own network may. No graph can hold such a wait.
    """
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()  # This chooses kernels and fills caches, which waits for the device.
        with warnings.catch_warnings(record=True, action="always") as caught_warnings:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                work()
            finally:
                torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    if any("called a synchronizing" in str(warning.message) for warning in caught_warnings):
        return None
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        result = work()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay
