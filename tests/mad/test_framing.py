from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from raymorph.errors import UserError
from raymorph.mad.framing import shared_framing
from raymorph.storage import png
from raymorph.views import MASTER, TIGHT, cut


def framing(*views_and_sizes, size=None):
    """The framing that runs of these views and sizes share with photos of 192 px."""
    runs = [SimpleNamespace(view=view, size=side) for view, side in views_and_sizes]
    return shared_framing(runs, 192, size, "digital", 0)


def test_the_shared_view_and_size_are_what_every_run_and_the_photos_have():
    finer_than_photos = framing((MASTER, 1024))
    assert (finer_than_photos.view, finer_than_photos.size) == (MASTER, 192)
    mixed = framing((MASTER, 128), (TIGHT, 128))
    assert (mixed.view, mixed.size) == (TIGHT, 107)
    with pytest.raises(UserError, match="more than the 64 px"):
        framing((TIGHT, 64), size=128)


@pytest.mark.parametrize(("view", "side"), [(TIGHT, 128), (TIGHT, 64), (MASTER, 128), (MASTER, 512)])
def test_a_photo_comes_out_alike_whichever_way_it_takes(orl, view, side):
    grain = np.random.default_rng(0).normal(0, 6, (192, 192, 3))
    pixels = np.asarray(Image.open(orl / "s1/1.pgm").convert("RGB").resize((192, 192))) + grain
    master = png.encode(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))
    stored = png.encode_morph(cut(png.decode([master]), MASTER, view, side)[0])
    shared = framing((TIGHT, 64))
    direct = np.asarray(shared.cut(master, MASTER), float)
    detour = np.asarray(shared.cut(stored, view), float)
    assert np.abs(detour - direct).mean() < 0.3
    assert np.diff(detour).std() == pytest.approx(np.diff(direct).std(), rel=0.02)
    assert np.diff(detour, axis=0).std() == pytest.approx(np.diff(direct, axis=0).std(), rel=0.003)
