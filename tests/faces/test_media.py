import numpy as np
import pytest
from PIL import Image

from raymorph.faces import media
from raymorph.views import MASTER, TIGHT


@pytest.fixture
def photo(orl):
    return Image.open(orl / "s1/1.pgm").convert("RGB").resize((192, 192))


@pytest.mark.parametrize("medium", media.SIMULATIONS)
def test_a_medium_changes_an_image_a_little_and_gives_any_size_one_scale(photo, medium):
    simulated = media.apply_medium(medium, photo, MASTER, 0, "one")
    error = np.asarray(simulated, float) - np.asarray(media.at_passport_size(photo, MASTER))
    assert 0.3 < error.std() < 15
    assert simulated.tobytes() == media.apply_medium(medium, photo, MASTER, 0, "one").tobytes()
    for side in (64, 512):
        assert media.apply_medium(medium, photo.resize((side, side)), TIGHT, 0, "x").size == (350, 350)


def test_each_image_and_seed_gets_its_own_print(photo):
    prints = {media.apply_medium("print-scan", photo, MASTER, seed, name).tobytes() for seed in (0, 1) for name in "ab"}
    assert len(prints) == 4


@pytest.mark.parametrize("medium", ["jpeg", "jpeg2000"])
def test_compression_fills_a_passports_share_of_bytes(photo, medium):
    grain = np.random.default_rng(0).integers(-12, 12, (416, 416, 3))
    image = Image.fromarray((np.asarray(media.at_passport_size(photo, MASTER)) + grain).clip(0, 255).astype(np.uint8))
    size = len(media.SIMULATIONS[medium](image, None).fp.getvalue())
    assert size == pytest.approx(15_000 * 416**2 / (413 * 531), rel=0.06)
