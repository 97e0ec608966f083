from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from raymorph.errors import UserError
from raymorph.mad.framing import shared_framing
from raymorph.storage import png
from raymorph.views import MASTER, TIGHT, cut


def framing(*shown, size=None):
    return shared_framing([SimpleNamespace(view=view, size=side) for view, side in shown], 192, size, "digital", 0)


def test_the_shared_view_and_size_are_what_every_run_and_the_photos_have():
    assert (framing((MASTER, 1024)).view, framing((MASTER, 1024)).size) == (MASTER, 192)
    mixed = framing((MASTER, 128), (TIGHT, 128))
    assert (mixed.view, mixed.size) == (TIGHT, 107)
    with pytest.raises(UserError, match="more than the 64 px"):
        framing((TIGHT, 64), size=128)


@pytest.mark.parametrize(("view", "side"), [(TIGHT, 128), (TIGHT, 64), (MASTER, 128), (MASTER, 512)])
def test_a_photo_comes_out_alike_whichever_way_it_takes(orl, view, side):
    grain = np.random.default_rng(0).normal(0, 6, (192, 192, 3))
    pixels = np.asarray(Image.open(orl / "s1/1.pgm").convert("RGB").resize((192, 192))) + grain
    master, shared = png.encode(Image.fromarray(pixels.clip(0, 255).astype(np.uint8))), framing((TIGHT, 64))
    stored = png.encode_morph(cut(png.decode([master]), MASTER, view, side)[0])
    direct, detour = (np.asarray(shared.cut(*own), float) for own in ((master, MASTER), (stored, view)))
    assert np.abs(detour - direct).mean() < 0.3
    assert np.diff(detour).std() == pytest.approx(np.diff(direct).std(), rel=0.02)
    assert np.diff(detour, axis=0).std() == pytest.approx(np.diff(direct, axis=0).std(), rel=0.003)
