"""Every patch of Ray, and every use of something that Ray keeps private or does not document.

This is the file to read when Ray is upgraded. Each function says why it is needed, so that it can go when the reason
does. Ray Train is imported only where it is used, as every worker process imports this file.
"""

import atexit
import json
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants
from ray._private.node import Node

from raymorph.stages.progress import stderr_muted

# Ray keeps the first token that a process sees, so every embedded cluster of this process shares one.
_AUTH_TOKEN = secrets.token_hex(32)


@contextmanager
def _environment(**variables: str) -> Iterator[None]:
    """Sets environment variables for a block. The whole environment is restored, as Ray sets some of its own."""
    before = dict(os.environ)
    try:
        os.environ.update(variables)
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _replaced(owner: object, attribute: str, replacement: object) -> Iterator[None]:
    """Replaces an attribute for a block. It raises AttributeError if a new Ray no longer has the attribute."""
    original = getattr(owner, attribute)
    setattr(owner, attribute, replacement)
    try:
        yield
    finally:
        setattr(owner, attribute, original)


def _do_nothing(*arguments: object) -> None:
    pass


# The embedded cluster


@contextmanager
def loopback_only() -> Iterator[None]:
    """Keeps Ray and Gloo on 127.0.0.1. By default Ray looks up this machine's outward address and listens there."""
    # Despite its name, the first switch works on Linux too. Ray read it when this process imported it, so the
    # constant that it feeds is replaced as well.
    with (
        _environment(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", GLOO_SOCKET_IFNAME="lo"),
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        yield


def no_usage_reports() -> AbstractContextManager[None]:
    """Keeps Ray from calling its usage server. Opting out alone still sends one report."""
    return _environment(RAY_USAGE_STATS_ENABLED="0", RAY_USAGE_STATS_REPORT_URL="disabled")


@contextmanager
def stand_in_home() -> Iterator[str]:
    """A temporary home folder for `no_metadata_probe`, which must last as long as the cluster.

    Ray's processes keep that home, so they are told what they would have found in the real one: an authentication
    token, without which they abort, and the user's own Python packages.
    """
    with tempfile.TemporaryDirectory(prefix="raymorph-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with _environment(RAY_AUTH_TOKEN=_AUTH_TOKEN, PYTHONUSERBASE=site.getuserbase()):
            yield home


@contextmanager
def no_metadata_probe(home: str) -> Iterator[dict[str, Any]]:
    """Keeps `ray.init` from asking cloud metadata addresses where it runs, by giving it the `stand_in_home`.

    The probe has no switch, but is skipped when the home folder holds `ray_bootstrap_config.yaml`. This yields the
    runtime environment that gives the workers the real home back.
    """
    runtime_env = {"env_vars": {"HOME": str(Path.home())}}
    with _environment(HOME=home):
        yield runtime_env


@contextmanager
def no_monitor_processes() -> Iterator[None]:
    """Keeps `ray.init` from starting its log forwarder and its autoscaler, which are idle here and have no switch."""
    with _replaced(Node, "start_log_monitor", _do_nothing), _replaced(Node, "start_monitor", _do_nothing):
        yield


def no_dashboard_metrics() -> AbstractContextManager[None]:
    """Stops the metrics and task events that feed a dashboard. There is none, and they take CPU time from workers."""
    return _environment(RAY_enable_metrics_collection="0", RAY_task_events_report_interval_ms="0")


def normal_worker_priority() -> AbstractContextManager[None]:
    """Runs workers at the usual priority. Ray gives them nice 15, at which they starve on a busy machine."""
    return _environment(RAY_worker_niceness="0")


@contextmanager
def batch_scheduling() -> Iterator[None]:
    """Puts this process and those it starts in Linux's batch scheduling class, where the system allows it.

    Ray's background threads wake two thousand times a second. In that class they wait for a worker's turn to end.
    """
    with ExitStack() as stack:
        with suppress(AttributeError, OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


# Jobs


def job_has_working_dir() -> bool:
    """Whether this process is a job that was submitted with `--working-dir`.

    Before `ray.init`, only this undocumented variable tells.
    """
    job_config = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    return bool(job_config.get("runtime_env", {}).get("working_dir"))


# Workers and actors


def skip_teardown_at_exit() -> None:
    """Makes the calling worker end at once when it exits.

    Tearing down PyTorch takes seconds, and Ray's static destructors then crash or hang now and again.
    """
    atexit.register(os._exit, 0)


def start_quietly(actor_class: Any, argument: object) -> Any:
    """Starts an actor that may restart, and swallows a needless error on behalf of all later ones.

    Ray's core prints that error for a process's first actor that may restart and is given an object reference, as all
    of Ray Data's are. This actor is given one on purpose, while stderr is muted.
    """
    with stderr_muted():
        return actor_class.remote(ray.put(argument))


# Ray Data


def hide_progress(dataset: Any) -> None:
    """Turns off Ray Data's own banner and bars. They count blocks, where raymorph's bar counts faces or morphs."""
    dataset.context.enable_progress_bars = False
    dataset.context.print_on_execution_start = False


def wait_without_limit(dataset: Any) -> None:
    """Keeps Ray Data from giving up after half an hour with no progress. Spot nodes can stay away for longer."""
    dataset.context.execution_no_progress_timeout_s = -1


def grow_pool_when_busy(dataset: Any) -> None:
    """Makes Ray Data add as many actors as fit whenever most of them are busy.

    By default it adds one only when work queues at the others, which never happens when each takes a shard at a time.
    """
    autoscaling = dataset.context.autoscaling_config
    autoscaling.actor_pool_util_upscaling_threshold = 0.8
    autoscaling.actor_pool_max_upscaling_delta = None


# Ray Train


def trainer_without_process_group(*arguments: Any, **options: Any) -> Any:
    """A trainer for a single worker, with the arguments of `TorchTrainer`.

    `TorchTrainer` opens a process group even for one worker, and that listens on every network interface. Its base
    class does not, but has no public import path.
    """
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    return DataParallelTrainer(*arguments, **options)


def no_train_sigint_handler(trainer: Any) -> AbstractContextManager[None]:
    """Keeps a trainer from taking over Ctrl-C, after which it would exit with status 0."""
    return _replaced(trainer, "_register_sigint_handler", _do_nothing)


def is_start_timeout(error: BaseException) -> bool:
    """Whether a training failed because the cluster had no room for its workers in time.

    The classes of those errors are private, so they are known by their names.
    """
    from ray.train import ControllerError

    return isinstance(error, ControllerError) and "Timeout" in type(error.controller_failure).__name__


# Ray Tune


def no_tune_sigint_handler() -> AbstractContextManager[None]:
    """Keeps Ray Tune from taking over Ctrl-C, after which it would return as if the sweep had ended."""
    return _environment(TUNE_DISABLE_SIGINT_HANDLER="1")


def no_tune_output() -> AbstractContextManager[None]:
    """Stops Ray Tune's own log files, and its newer console output, which names a scratch folder even at verbose=0."""
    return _environment(TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1", RAY_AIR_NEW_OUTPUT="0")
