import pytest
import torch

from raymorph.errors import UserError
from raymorph.families.stylegan2 import load_stylegan2
from raymorph.morphing.methods import published_networks
from tests.generators.test_published import vgg_state, write_vgg16, write_vq
from tests.generators.test_stylegan2 import (
    pictures,
    write_e4e,
)

PUBLISHED = published_networks()


@pytest.fixture(scope="module")
def weight_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    writers = {"stylegan2": write_e4e, "vq-f4": write_vq, "vgg16": write_vgg16}
    return {name: write(folder / f"{index}.pt") for index, (name, write) in enumerate(writers.items())}


def assert_refused(name, path):
    with pytest.raises(UserError) as caught:
        PUBLISHED[name].load(path)
    assert str(caught.value).startswith((f"{path} is not {name}:", f"{path} cannot be read as {name}:"))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", PUBLISHED)
def test_another_model_or_a_broken_file_is_refused_by_name(weight_files, tmp_path, name):
    for other_name in weight_files.keys() - {name}:
        assert_refused(name, weight_files[other_name])
    for data in b"", b"<html>Quota exceeded</html>", weight_files[name].read_bytes()[:5000]:
        (tmp_path / "broken.pt").write_bytes(data)
        assert_refused(name, tmp_path / "broken.pt")


@pytest.mark.parametrize(
    "change",
    [
        lambda checkpoint: checkpoint["opts"].update(encoder_type="GradualStyleEncoder"),
        lambda checkpoint: checkpoint["state_dict"].pop("decoder.noises.noise_3"),
        lambda checkpoint: checkpoint["state_dict"].update({"encoder.more": torch.zeros(1)}),
        lambda checkpoint: checkpoint["state_dict"].update({"encoder.latlayer1.bias": torch.zeros(1)}),
    ],
    ids=["psp", "missing", "extra", "misshapen"],
)
def test_a_checkpoint_that_is_nearly_e4e_is_refused(weight_files, tmp_path, change):
    checkpoint = torch.load(weight_files["stylegan2"], weights_only=True)
    change(checkpoint)
    torch.save(checkpoint, tmp_path / "near.pt")
    assert_refused("stylegan2", tmp_path / "near.pt")


def test_vgg19_is_not_taken_for_vgg16(tmp_path):
    torch.save(vgg_state((2, 2, 4, 4, 4)), tmp_path / "vgg19.pth")
    assert_refused("vgg16", tmp_path / "vgg19.pth")


def test_an_e4e_of_ones_own_is_found_in_the_weights_folder(own_weights):
    write_e4e(own_weights / "e4e_own.pt", size=16)
    with PUBLISHED["stylegan2"].weights.read_verified().on_disk() as path:
        generator = load_stylegan2(path)
    assert generator.decode(generator.encode(pictures(1, 16))).shape == (1, 3, 16, 16)
