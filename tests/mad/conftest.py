import pytest


@pytest.fixture
def without_ray(monkeypatch):
    """Makes export and detect run their workers in the test's own process."""
    from tests.mad.drawn import in_this_process

    for module in ("export", "detect.reference"):
        monkeypatch.setattr(f"raymorph.stages.{module}.run_shards", in_this_process)


@pytest.fixture
def drawn(tmp_path, without_ray):
    """An empty workspace for drawn pictures."""
    from tests.mad.drawn import new_workspace

    return new_workspace(tmp_path / "ws")
