from dataclasses import asdict

import pytest
import safetensors.torch
import torch

from raymorph.errors import UserError
from raymorph.families.snapshot import load_snapshot
from raymorph.generators.wali import Critic, FlatDecoder, WaliShape
from raymorph.storage.contents import FileContents
from raymorph.storage.tensor_files import pack
from raymorph.training.trainer import snapshot_bytes
from raymorph.training.wali_settings import Train
from raymorph.views import TIGHT
from tests import tiny


@pytest.mark.parametrize("size", [32, 64, 128, 256, 512])
@pytest.mark.parametrize("grid", [None, 4, 16])
def test_every_size_encodes_decodes_and_is_scored(size, grid):
    shape = WaliShape(256, Train(size=size, widths=(8, 4)).widths_at_size(), grid, blocks=1)
    images, (encoder, decoder) = tiny.images(2, size), shape.build_autoencoder()
    latents = encoder(images)
    decoded = decoder(latents)
    assert (latents.shape, decoded.shape, Critic(shape)(images, latents).shape) == ((2, 256), images.shape, (2,))
    assert 0 <= decoded.min() < decoded.max() <= 1


def test_the_paper_presets_decoder_is_about_the_papers_size():
    count = sum(p.numel() for p in FlatDecoder(WaliShape(512, Train().widths_at_size())).parameters())
    assert count == pytest.approx(7.8e6, rel=0.05)


@torch.no_grad()
def test_a_cell_of_the_grid_draws_its_own_part_of_the_picture():
    decode, latents = tiny.generator(shape=tiny.GRID).decode, torch.ones(2, 8, 8, 2)
    latents[1, 0, 7] = -1  # top right, at the same length
    first, second = decode(latents.flatten(1))
    changed = (first - second).abs().amax(0) > 1e-6
    assert changed[:4, -4:].all()
    assert not changed[16:].any()
    assert not changed[:, :16].any()


def store(folder, shape=tiny.FLAT):
    generator, path = tiny.generator(shape=shape), folder / "model.safetensors"
    networks = {"encoder": generator.encode.network, "decoder": generator.decode.network}
    path.write_bytes(snapshot_bytes("WALI", networks, {"shape": asdict(shape)}, TIGHT, {"subjects": ["a/1"]}))
    return path


@pytest.mark.parametrize(("shape", "latent"), [(tiny.FLAT, "flat"), (tiny.GRID, "grid")])
def test_a_snapshot_restores_the_networks_and_whom_they_saw(tmp_path, shape, latent):
    snapshot = load_snapshot(FileContents.read(store(tmp_path, shape)))
    original, images = tiny.generator(shape=shape), tiny.images(2)
    assert snapshot.layout == latent
    loaded = snapshot.generator
    assert torch.equal(loaded.decode(loaded.encode(images)), original.decode(original.encode(images)))
    assert (loaded.view, loaded.size, snapshot.training) == (TIGHT, 32, {"subjects": ["a/1"]})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "is damaged"),
        (lambda data: b"", "is damaged"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "checksum"),
        (lambda data: safetensors.torch.save({"weight": torch.zeros(1)}), "not a raymorph WALI model"),
        (lambda data: pack("WALI checkpoint", {}, {}), "not a raymorph WALI model"),
        (lambda data: pack("WALI model", {}, {"format": 99}), "newer raymorph"),
    ],
)
def test_a_bad_model_file_is_refused_by_name(tmp_path, damage, message):
    stored = store(tmp_path)
    stored.write_bytes(damage(stored.read_bytes()))
    with pytest.raises(UserError, match=rf"model\.safetensors.*{message}"):
        load_snapshot(FileContents.read(stored))
