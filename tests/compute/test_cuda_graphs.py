import pytest
import torch

from raymorph.compute.cuda_graphs import CudaGraphed


@pytest.fixture
def recordings(monkeypatch):
    """The batch size of each recording, made by a stand-in for CUDA's recorder.

    Like a real graph, a replay reads the tensors that were recorded and always writes to the same result.
    """
    sizes = []

    def record(work):
        result = work()
        sizes.append(len(result))
        return lambda: result.copy_(work())

    monkeypatch.setattr("raymorph.compute.cuda_graphs.record", record)
    return sizes


def test_short_batches_reuse_the_recording_and_results_outlive_the_next_call(recordings):
    graphed = CudaGraphed(torch.add)
    batches = [torch.arange(2.0 * count).view(2, count, 1) + count for count in (4, 4, 1, 6, 3)]
    results = [graphed(*batch) for batch in batches]
    assert [result.tolist() for result in results] == [batch.sum(0).tolist() for batch in batches]
    assert recordings == [4, 6]


def test_after_running_out_of_memory_a_smaller_batch_is_recorded(recordings):
    def doubled(rows):
        if len(rows) > 2:
            raise torch.OutOfMemoryError
        return 2 * rows

    graphed = CudaGraphed(doubled)
    with pytest.raises(torch.OutOfMemoryError):
        graphed(torch.ones(4))
    assert (graphed(torch.ones(2)).tolist(), recordings) == ([2, 2], [2])
