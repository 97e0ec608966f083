"""Getting a Ray cluster: the caller's, the one that RAY_ADDRESS names, or an embedded one on loopback."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raymorph.stages.cluster import ray_patches

EMBEDDED_OBJECT_STORE_BYTES = 1 << 29
_QUIET = {"log_to_driver": False, "logging_level": logging.ERROR}

_open_blocks: list[ExitStack] = []
"""The `shared_cluster` blocks that this process is inside, outermost first."""
_has_embedded_cluster = False


@contextmanager
def shared_cluster() -> Iterator[None]:
    """Makes the stages called inside share one cluster.

    The cluster starts when the first stage needs it, and ends with the outermost block.
    """
    with ExitStack() as block:
        _open_blocks.append(block)
        block.callback(_open_blocks.pop)
        yield


@contextmanager
def cluster() -> Iterator[None]:
    """Makes sure that Ray is running for a block. A connection that the caller made is used, and left open."""
    with shared_cluster():
        if not ray.is_initialized():
            connection = _embedded_cluster() if is_embedded() else _existing_cluster()
            with warnings.catch_warnings(action="ignore"):
                _open_blocks[0].enter_context(connection)
        yield


@contextmanager
def _existing_cluster() -> Iterator[None]:
    """Connects to the cluster that RAY_ADDRESS names, which is left as its owner set it up."""
    try:
        ray.init(**_QUIET)
        yield
    finally:
        ray.shutdown()


@contextmanager
def _embedded_cluster() -> Iterator[None]:
    """Runs a cluster that talks to nothing outside this machine. The environment is restored when it ends."""
    global _has_embedded_cluster
    with (
        ray_patches.stand_in_home() as home,
        ray_patches.loopback_only(),
        ray_patches.no_usage_reports(),
        ray_patches.no_dashboard_metrics(),
        ray_patches.normal_worker_priority(),
        ray_patches.batch_scheduling(),
    ):
        try:
            _has_embedded_cluster = True
            with ray_patches.no_metadata_probe(home) as runtime_env, ray_patches.no_monitor_processes():
                ray.init(
                    "local",
                    include_dashboard=False,
                    object_store_memory=EMBEDDED_OBJECT_STORE_BYTES,
                    runtime_env=runtime_env,
                    **_QUIET,
                )
            yield
        finally:
            _has_embedded_cluster = False
            ray.shutdown()


def is_embedded() -> bool:
    """Whether the cluster is, or would be, one that raymorph starts."""
    if ray.is_initialized():
        return _has_embedded_cluster
    return os.environ.get("RAY_ADDRESS", "local") == "local"


def this_node() -> str:
    """The id of the node that this process runs on."""
    return ray.get_runtime_context().get_node_id()


def on_node(node: str) -> NodeAffinitySchedulingStrategy:
    """The scheduling strategy that runs a task or an actor on this node and no other."""
    return NodeAffinitySchedulingStrategy(node, soft=False)
