"""The patches without a cluster. tests/test_installed.py traces a real one's connections."""

import os
from pathlib import Path

import pytest
from ray._private import ray_constants
from ray._private.node import Node

from raymorph.stages.cluster import ray_patches


def patched_state():
    return dict(os.environ), ray_constants.ENABLE_RAY_CLUSTER, Node.start_monitor, Node.start_log_monitor


@pytest.mark.parametrize(
    "patch", [ray_patches.loopback_only, ray_patches.stand_in_home, ray_patches.no_monitor_processes]
)
def test_a_patch_is_undone_even_after_an_error(monkeypatch, patch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "eth0")
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)  # The cluster of earlier tests may still be running.
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    before = patched_state()
    with pytest.raises(RuntimeError), patch():
        assert patched_state() != before
        raise RuntimeError
    assert patched_state() == before


def test_ray_starts_in_a_stand_in_home_and_its_workers_get_the_real_one():
    real_home = Path.home()
    with ray_patches.stand_in_home() as home:
        with ray_patches.no_metadata_probe(home) as runtime_env:
            assert (Path.home() / "ray_bootstrap_config.yaml").read_text() == "{}"
            os.environ["SET_BY_RAY_INIT"] = "1"
        assert Path.home() == real_home
        assert "SET_BY_RAY_INIT" not in os.environ
    assert runtime_env == {"env_vars": {"HOME": str(real_home)}}
    assert not Path(home).exists()
