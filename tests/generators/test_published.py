"""The expected numbers are those of CompVis/latent-diffusion and torchvision, given the same seeded weights."""

import pytest
import torch
from safetensors.torch import save_file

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
)

PUBLISHED = published_networks()


def vq_layout():
    """The VQGAN's tensor shapes, under the names that its attention layers had when the file was published."""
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
    """Seeded VGG weights under torchvision's keys. The layers after conv3_3 are stubs."""
    layout = {}
    index = 0
    channels = 3
    for width, depth in zip((64, 128, 256, 1, 1), depths, strict=True):
        for _ in range(depth):
            layout |= {f"features.{index}.weight": (width, channels, 3, 3), f"features.{index}.bias": (width,)}
            index += 2  # A ReLU follows each convolution.
            channels = width
        index += 1  # A pooling layer ends each block.
    return seeded(layout, usual_spread_and_mean)


def write_vgg16(path):
    if path.suffix == ".safetensors":
        save_file({key: tensor.clone() for key, tensor in vgg_state().items()}, path)
    else:
        torch.save(vgg_state(), path)
    return path


@pytest.fixture(scope="module")
def vq(tmp_path_factory):
    return load_vq_f4(write_vq(tmp_path_factory.mktemp("vq") / "vq.pt"))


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
    latents = vq.encode(pictures(2, 16)).requires_grad_()
    gradient = pictures(2, 4)
    assert torch.equal(torch.autograd.grad(vq.quantise(latents), latents, gradient)[0], gradient)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
@pytest.mark.slow
def test_the_fast_vqgan_decoder_computes_the_same(vq, dtype, tolerance):
    latents = (pictures(1, 4)[..., :2, :2] - 0.5).requires_grad_()
    plain = vq.decode(latents)
    fast = vq.decode.fast(dtype)(latents)
    (plain_gradient,) = torch.autograd.grad(plain.square().sum(), latents)
    (fast_gradient,) = torch.autograd.grad(fast.square().sum(), latents)
    assert (fast - plain).norm() < tolerance * plain.norm()
    assert (fast_gradient - plain_gradient).norm() < tolerance * plain_gradient.norm()


@pytest.mark.parametrize("name", PUBLISHED["vgg16"].weights.sha256)
def test_the_perceptual_term_sums_the_mean_squared_errors_of_torchvisions_layers(tmp_path, name):
    features = load_vgg16(write_vgg16(tmp_path / name))
    losses = perceptual(*(features(pictures(2, 32, seed)) for seed in range(3)))
    assert (losses / VGGFeatures.GREY_LEVELS**2).tolist() == pytest.approx([0.86095, 0.77747], abs=1e-4)
