"""The expected numbers are those of CompVis/latent-diffusion and torchvision, given the same seeded weights."""

import pytest
import torch
from safetensors.torch import save_file

from raymorph.errors import UserError
from raymorph.families.stylegan2 import load_stylegan2
from raymorph.generators.vq_f4 import VQ_CONFIG, load_vq_f4
from raymorph.morphing.methods import published_networks
from raymorph.morphing.mipgan_losses import perceptual
from raymorph.pretrained.vgg16 import VGGFeatures, load_vgg16
from tests.generators.test_stylegan2 import (
    digest,
    pictures,
    sample_values,
    seeded,
    shapes,
    usual_spread_and_mean,
    write_e4e,
)

PUBLISHED = published_networks()


def vq_layout():
    """With the names that attention's layers had when the file was published."""
    from diffusers import VQModel

    with torch.device("meta"):
        layout = shapes(VQModel(**VQ_CONFIG))
    for new, old in ("to_q", "query"), ("to_k", "key"), ("to_v", "value"), ("to_out.0", "proj_attn"):
        layout = {key.replace(new, old): shape for key, shape in layout.items()}
    return layout


def write_vq(path):
    torch.save(seeded(vq_layout(), usual_spread_and_mean), path)
    return path


def vgg_state(depths=(2, 2, 3, 3, 3)):
    """Under torchvision's keys. The layers after conv3_3 are stubs."""
    layout, index, channels = {}, 0, 3
    for width, depth in zip((64, 128, 256, 1, 1), depths, strict=True):
        for _ in range(depth):
            layout |= {f"features.{index}.weight": (width, channels, 3, 3), f"features.{index}.bias": (width,)}
            index, channels = index + 2, width
        index += 1
    return seeded(layout, usual_spread_and_mean)


def write_vgg16(path):
    if path.suffix == ".safetensors":
        save_file({key: tensor.clone() for key, tensor in vgg_state().items()}, path)
    else:
        torch.save(vgg_state(), path)
    return path


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, writers = (
        tmp_path_factory.mktemp("published"),
        {"stylegan2": write_e4e, "vq-f4": write_vq, "vgg16": write_vgg16},
    )
    return {name: write(folder / f"{index}.pt") for index, (name, write) in enumerate(writers.items())}


@pytest.fixture(scope="module")
def vq(files):
    return load_vq_f4(files["vq-f4"])


def test_the_vqgan_has_the_keys_and_shapes_of_the_diffusers_release_that_wrote_its_file():
    assert digest(vq_layout()) == "67e4be18fb447ce6"


def test_the_vqgan_equals_its_authors(vq):
    latents = vq.encode(pictures(2, 32))
    codes = vq.quantise(latents)
    assert (vq.size, latents.shape) == (256, (2, 3, 8, 8))
    assert sample_values(latents) == pytest.approx(
        [0.01448, -0.23533, -0.07094, -1.0028, -0.16948, 0.12788, -0.26054, -0.37487], abs=1e-4
    )
    assert sample_values(codes) == pytest.approx(
        [0.04842, -0.24465, -0.0692, -0.99444, -0.15802, 0.12583, -0.22566, -0.33112], abs=1e-4
    )
    assert sample_values(vq.decode(codes)) == pytest.approx(
        [0.48865, 0.90312, 0.25156, 0.05305, 1.24238, 0.31342, 0.6213, 0.53606], abs=1e-4
    )


def test_quantising_passes_the_gradient_straight_through(vq):
    latents, slope = vq.encode(pictures(2, 16)).requires_grad_(), pictures(2, 4)
    assert torch.equal(torch.autograd.grad(vq.quantise(latents), latents, slope)[0], slope)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
def test_the_fast_vqgan_decoder_computes_the_same(vq, dtype, tolerance):
    latents = (pictures(1, 4)[..., :2, :2] - 0.5).requires_grad_()
    plain, fast = vq.decode(latents), vq.decode.fast(dtype)(latents)
    slopes = [torch.autograd.grad(images.square().sum(), latents)[0] for images in (plain, fast)]
    assert (fast - plain).norm() < tolerance * plain.norm()
    assert (slopes[1] - slopes[0]).norm() < tolerance * slopes[0].norm()


@pytest.mark.parametrize("name", PUBLISHED["vgg16"].weights.sha256)
def test_the_perceptual_term_sums_the_mean_squared_errors_of_torchvisions_layers(tmp_path, name):
    features = load_vgg16(write_vgg16(tmp_path / name))
    found = perceptual(*(features(pictures(2, 32, seed)) for seed in range(3)))
    assert (found / VGGFeatures.GREY_LEVELS**2).tolist() == pytest.approx([0.86095, 0.77747], abs=1e-4)


def refusal(name, path):
    with pytest.raises(UserError) as caught:
        PUBLISHED[name].load(path)
    assert str(caught.value).startswith((f"{path} is not {name}:", f"{path} cannot be read as {name}:"))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", PUBLISHED)
def test_another_model_or_a_broken_file_is_refused_by_name(files, tmp_path, name):
    for other in files.keys() - {name}:
        refusal(name, files[other])
    for data in b"", b"<html>Quota exceeded</html>", files[name].read_bytes()[:5000]:
        (tmp_path / "broken.pt").write_bytes(data)
        refusal(name, tmp_path / "broken.pt")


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
def test_a_checkpoint_that_is_nearly_e4e_is_refused(files, tmp_path, change):
    checkpoint = torch.load(files["stylegan2"], weights_only=True)
    change(checkpoint)
    torch.save(checkpoint, tmp_path / "near.pt")
    refusal("stylegan2", tmp_path / "near.pt")


def test_vgg19_is_not_taken_for_vgg16(tmp_path):
    torch.save(vgg_state((2, 2, 4, 4, 4)), tmp_path / "vgg19.pth")
    refusal("vgg16", tmp_path / "vgg19.pth")


def test_an_e4e_of_ones_own_is_found_in_the_weights_folder(own_weights):
    write_e4e(own_weights / "e4e_own.pt", size=16)
    with PUBLISHED["stylegan2"].weights.read_verified().on_disk() as path:
        generator = load_stylegan2(path)
    assert generator.decode(generator.encode(pictures(1, 16))).shape == (1, 3, 16, 16)
