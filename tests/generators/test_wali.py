import pytest
import torch

from raymorph.generators.wali import Critic, FlatDecoder, WaliShape
from raymorph.training.wali_settings import Train
from tests import tiny


@pytest.mark.parametrize("size", [32, 64, 128, 256, 512])
@pytest.mark.parametrize("grid", [None, 4, 16])
def test_every_size_encodes_decodes_and_is_scored(size, grid):
    shape = WaliShape(256, Train(size=size, widths=(8, 4)).widths_at_size(), grid, blocks=1)
    images = tiny.images(2, size)
    encoder, decoder = shape.build_autoencoder()
    latents = encoder(images)
    decoded = decoder(latents)
    assert (latents.shape, decoded.shape, Critic(shape)(images, latents).shape) == ((2, 256), images.shape, (2,))
    assert 0 <= decoded.min() < decoded.max() <= 1


def test_the_paper_presets_decoder_is_about_the_papers_size():
    decoder = FlatDecoder(WaliShape(512, Train().widths_at_size()))
    count = sum(parameter.numel() for parameter in decoder.parameters())
    assert count == pytest.approx(7.8e6, rel=0.05)


@torch.no_grad()
def test_a_cell_of_the_grid_draws_its_own_part_of_the_picture():
    decode = tiny.generator(shape=tiny.GRID).decode
    latents = torch.ones(2, 8, 8, 2)
    latents[1, 0, 7] = -1  # top right, at the same length
    first, second = decode(latents.flatten(1))
    changed = (first - second).abs().amax(0) > 1e-6
    assert changed[:4, -4:].all()
    assert not changed[16:].any()
    assert not changed[:, :16].any()
