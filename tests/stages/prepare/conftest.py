import shutil

import pytest


@pytest.fixture
def photos_copy(photos, tmp_path):
    """A copy of the test photos that a test may change. It has their folder's name, and so their collection's."""
    return shutil.copytree(photos, tmp_path / photos.name)
