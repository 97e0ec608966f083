import pytest

from raymorph.settings import Resources
from raymorph.stages.cluster import pool
from raymorph.stages.cluster.pool import NodeSize, Pool


@pytest.mark.parametrize(
    ("nodes", "resources", "actors", "trainers"),
    [
        ([(8, 1), (8, 4), (4, 0)], Resources(), Pool(5, 1, 1), Pool(5, 2, 1)),
        ([(8, 1), (8, 1)], Resources(gpus_per_worker=0.3), Pool(6, 1, 0.3), Pool(6, 2, 0.3)),
        ([(8, 1), (8, 1)], Resources(gpus_per_worker=0), Pool(16, 1, 0), Pool(2, 8, 0)),
        ([(64, 0)], Resources(), Pool(16, 4, 0), Pool(1, 16, 0)),
        ([(8, 0)], Resources(workers=2), Pool(2, 4, 0), Pool(2, 4, 0)),
        ([], Resources(gpus_per_worker=1), Pool(1, 1, 1), Pool(1, 1, 1)),
    ],
)
def test_the_pool_fills_the_cluster_within_the_users_limits(monkeypatch, nodes, resources, actors, trainers):
    monkeypatch.setattr(pool, "_nodes", lambda: [NodeSize(cpus, gpus) for cpus, gpus in nodes])
    monkeypatch.setattr(pool, "is_embedded", lambda: False)
    assert pool.actor_pool(resources, shards=1000) == actors
    assert pool.training_pool(resources, max_workers=8) == trainers


@pytest.mark.parametrize(
    ("resources", "size", "share"),
    [
        (Resources(), 256, 0.5),
        (Resources(), 512, 1),
        (Resources(workers=1), 128, 1),
        (Resources(gpus_per_worker=1), 128, 1),
    ],
)
def test_two_actors_share_a_gpu_unless_the_morphs_are_large_or_the_user_chose(monkeypatch, resources, size, share):
    monkeypatch.setattr(pool, "_nodes", lambda: [NodeSize(cpus=8, gpus=1)])
    assert pool.gpu_share(resources, size) == share
