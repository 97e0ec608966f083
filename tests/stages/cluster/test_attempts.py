import os
from collections import Counter

import pytest
import ray.data
import torch

from raymorph.errors import UserError
from raymorph.settings import Resources
from raymorph.stages.cluster.attempts import Attempt, Batcher, Failed, Ledger
from raymorph.stages.cluster.shards import run_shards
from raymorph.workspace.workspace import Workspace

FIRST_ATTEMPT = Attempt(Counter(), lambda items: None)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")]
)
def test_running_out_of_memory_halves_the_batch_for_good(error):
    sizes = []
    batcher = Batcher(16)

    def compute(items):
        sizes.append(len(items))
        if len(items) > 5:
            raise error
        return items

    assert batcher.run(18, FIRST_ATTEMPT, compute) == list(range(18))
    assert (sizes, batcher.size) == ([16, 8, 4, 4, 4, 4, 2], 4)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), UserError("S3 is down")])
def test_what_is_not_an_items_fault_is_never_its_failure(error):
    def compute(items):
        raise error

    with pytest.raises(UserError):
        Batcher(4).run(4, FIRST_ATTEMPT, compute)


def test_an_item_that_raises_fails_alone():
    results = Batcher(4).run(6, FIRST_ATTEMPT, lambda items: [6 // (item - 2) for item in items])
    assert results == [-3, -6, Failed("ZeroDivisionError: division by zero"), 6, 3, 2]


@pytest.mark.parametrize(("deadly", "preemptions"), [({5}, 0), ({0, 1, 6}, 0), (set(), 3)])
def test_only_items_that_kill_again_and_again_are_condemned(deadly, preemptions):
    ledger = Ledger({})
    results = None
    deaths = 0

    def compute(items):
        if deadly & set(items) or deaths < preemptions:
            raise SystemExit
        return items

    while results is None:
        try:
            attempt = Attempt(ledger.begin(0), lambda items: ledger.hold(0, items))
            results = Batcher(4).run(8, attempt, compute)
        except SystemExit:
            deaths += 1
    assert results == [Failed("its worker died 4 times") if item in deadly else item for item in range(8)]


def test_a_stage_outwaits_rays_limit_on_time_without_progress(ray_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(ray.data.DataContext.get_current(), "execution_no_progress_timeout_s", 0.1)
    workspace = Workspace.create(tmp_path, "demo")

    def return_shard(shard, _attempt):
        return shard

    assert run_shards(workspace, lambda: return_shard, [[7]], Resources(), "", "") == [[7]]


def test_on_ray_a_deadly_item_becomes_a_failure_and_a_deadly_worker_ends_the_stage(ray_cluster, tmp_path):
    workspace = Workspace.create(tmp_path, "demo")

    def work(shard, attempt):
        def die_on_zero(items):
            return [shard[item] or os._exit(1) for item in items]

        return Batcher(2).run(len(shard), attempt, die_on_zero)

    results = run_shards(workspace, lambda: work, [[7, 0, 9]], Resources(), "", "")
    assert results == [[7, Failed("its worker died 4 times"), 9]]
    with pytest.raises(UserError, match="a worker died 4 times"):
        run_shards(workspace, lambda: os._exit(1), [[1]], Resources(), "", "")
