"""A Ray cluster of one-CPU nodes in a process of its own, which adds and kills nodes as its input tells it."""

import ctypes
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

CLONE_NEWNS = 0x20000


class Nodes:
    """A handle on the cluster's process. `private` is a folder that only the head and the drivers can see."""

    def __init__(self, environment, private):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([sys.executable, "-P", __file__, private], env=environment, **pipes)
        self.address = self._answer()
        self.private = private
        self.count = 1

    def _answer(self):
        return next(line.split()[1] for line in self.process.stdout if line.startswith("answer "))

    def resize(self, count):
        """Adds or removes nodes until there are `count`. Nodes leave by kill -9."""
        while self.count != count:
            step = 1 if count > self.count else -1
            print(step, file=self.process.stdin, flush=True)
            self._answer()
            self.count += step

    def workers(self, kind):
        """The cluster's processes whose title starts with `ray::` and this kind of actor."""
        processes = []
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if " ".join(child.cmdline()).startswith(f"ray::{kind}"):
                    processes.append(child)
        return processes

    def close(self):
        self.process.communicate(timeout=120)


def serve(private):
    """Runs the cluster. A line of input of 1 adds a node, and one of -1 kills the newest."""
    from ray.cluster_utils import Cluster

    node_resources = {"num_cpus": 1, "object_store_memory": 1 << 28}
    quick_health_checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
    cluster = Cluster(
        True, head_node_args=node_resources | {"include_dashboard": False, "_system_config": quick_health_checks}
    )
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "hidden", private], check=True)
    print("answer", cluster.address, flush=True)
    nodes = []
    for line in sys.stdin:
        if int(line) > 0:
            nodes.append(cluster.add_node(**node_resources))
        else:
            raylet = psutil.Process(nodes[-1].all_processes["raylet"][0].process.pid)
            for process in [raylet, *raylet.children(recursive=True)]:
                with suppress(psutil.Error):
                    process.kill()
            cluster.remove_node(nodes.pop(), allow_graceful=False)
        print("answer done", flush=True)
    cluster.shutdown()


if __name__ == "__main__":
    Path(os.environ["HOME"], "ray_bootstrap_config.yaml").write_text("{}")  # no cloud metadata probe
    serve(sys.argv[1])
