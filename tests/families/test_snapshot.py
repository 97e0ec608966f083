from dataclasses import asdict

import pytest
import safetensors.torch
import torch

from raymorph.errors import UserError
from raymorph.families.snapshot import load_snapshot
from raymorph.storage.contents import FileContents
from raymorph.storage.tensor_files import pack
from raymorph.training.trainer import snapshot_bytes
from raymorph.views import TIGHT
from tests import tiny


def write_snapshot(folder, shape=tiny.FLAT):
    generator = tiny.generator(shape=shape)
    path = folder / "model.safetensors"
    networks = {"encoder": generator.encode.network, "decoder": generator.decode.network}
    path.write_bytes(snapshot_bytes("WALI", networks, {"shape": asdict(shape)}, TIGHT, {"subjects": ["a/1"]}))
    return path


@pytest.mark.parametrize(("shape", "layout"), [(tiny.FLAT, "flat"), (tiny.GRID, "grid")])
def test_a_snapshot_restores_the_networks_and_whom_they_saw(tmp_path, shape, layout):
    snapshot = load_snapshot(FileContents.read(write_snapshot(tmp_path, shape)))
    original = tiny.generator(shape=shape)
    images = tiny.images(2)
    assert snapshot.layout == layout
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
    path = write_snapshot(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=rf"model\.safetensors.*{message}"):
        load_snapshot(FileContents.read(path))
