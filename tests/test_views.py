import numpy as np
import pytest
import torch
from PIL import Image

from raymorph.views import ARCFACE, DLIB_CHIP, MASTER, TIGHT, View, cut
from tests import tiny


@pytest.mark.parametrize("size", [20, 112])
def test_a_cut_equals_pillows_resize_of_the_same_box(size):
    image = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    left, top, width = (64 * share for share in ARCFACE)
    box = (left, top, left + width, top + width)
    expected = Image.fromarray(image[0, 1].numpy()).resize((size, size), Image.Resampling.BILINEAR, box)
    assert np.allclose(cut(image, MASTER, ARCFACE, size)[0, 1], expected, atol=1e-4)


@pytest.mark.parametrize("view", [ARCFACE, DLIB_CHIP])
def test_a_view_is_the_same_from_the_master_and_from_the_tight_crop(view):
    master = tiny.images(2, 200)
    indirect = cut(cut(master, MASTER, TIGHT, 200), TIGHT, view, 50)
    assert torch.allclose(indirect, cut(master, MASTER, view, 50), atol=0.01)


def test_beyond_the_image_its_edge_repeats():
    ramp = torch.arange(4.0).expand(1, 3, 4, 4)
    assert cut(ramp, MASTER, View(-0.5, 0, 1), 4)[0, 0, 0].tolist() == [0, 0, 0, 1]
