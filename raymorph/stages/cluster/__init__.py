"""Getting a Ray cluster: the caller's, the one that RAY_ADDRESS names, or an embedded one on loopback."""

import logging
import os
import secrets
import site
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import DEFAULT, patch

import ray
from ray._private import ray_constants
from ray._private.node import Node
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

# Ray keeps the first token that a process sees, so every embedded cluster of this process shares one.
_TOKEN = secrets.token_hex(32)

_EMBEDDED = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # Opting out still sends one report.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: the node's address is 127.0.0.1
    "GLOO_SOCKET_IFNAME": "lo",
    "RAY_worker_niceness": "0",
    # These feed a dashboard, which there is none of, and take processor time from the workers.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
}

_open: list[ExitStack] = []
_embedded: list[bool] = []


@contextmanager
def shared_cluster() -> Iterator[None]:
    """Stages called inside share one cluster. It starts when the first needs it and ends with the outermost block."""
    with ExitStack() as stack:
        _open.append(stack)
        stack.callback(_open.pop)
        yield


@contextmanager
def cluster() -> Iterator[None]:
    with shared_cluster():
        if not ray.is_initialized():
            _open[0].enter_context(_connected())
        yield


@contextmanager
def _connected() -> Iterator[None]:
    quiet = {"log_to_driver": False, "logging_level": logging.ERROR}
    with ExitStack() as stack:
        with warnings.catch_warnings(action="ignore"):
            if not is_embedded():
                stack.callback(ray.shutdown)
                ray.init(**quiet)
            else:
                # Ray asks cloud metadata addresses where it runs unless it finds this file in the home folder.
                home = stack.enter_context(tempfile.TemporaryDirectory(prefix="raymorph-"))
                Path(home, "ray_bootstrap_config.yaml").write_text("{}")
                own = {"RAY_AUTH_TOKEN": _TOKEN, "PYTHONUSERBASE": site.getuserbase()}
                stack.enter_context(patch.dict(os.environ, _EMBEDDED | own))
                stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))  # read at import
                stack.callback(ray.shutdown)
                _embedded.append(True)
                stack.callback(_embedded.clear)
                _schedule_as_batch(stack)
                workers = {"env_vars": {"HOME": str(Path.home())}}
                # No log is forwarded and no node is added, but ray.init has no switch for these two processes.
                unneeded = patch.multiple(Node, start_log_monitor=DEFAULT, start_monitor=DEFAULT)
                with patch.dict(os.environ, HOME=home), unneeded:
                    ray.init(
                        "local", include_dashboard=False, object_store_memory=1 << 29, runtime_env=workers, **quiet
                    )
        yield


def _schedule_as_batch(stack: ExitStack) -> None:
    """Ray's helpers wake two thousand times a second. In Linux's batch class they wait for a worker's turn to end."""
    with suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))


def is_embedded() -> bool:
    """Whether the cluster is, or would be, one that raymorph starts."""
    return bool(_embedded) if ray.is_initialized() else os.environ.get("RAY_ADDRESS", "local") == "local"


def this_node() -> str:
    return ray.get_runtime_context().get_node_id()


def on_node(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)
