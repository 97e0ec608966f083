"""The expected numbers are those of omertov/encoder4editing, given the same seeded checkpoint and pictures."""

import hashlib
import math
import zlib
from functools import cache

import numpy as np
import pytest
import torch

from raymorph.families.stylegan2 import load_stylegan2
from raymorph.generators.e4e import E4eEncoder
from raymorph.generators.stylegan2 import Synthesis
from raymorph.views import MASTER

OFFICIAL_WIDTHS = (512, 512, 512, 512, 512, 256, 128, 64, 32)
SHIFTS = 1009


def shapes(network, prefix=""):
    return {prefix + key: tuple(tensor.shape) for key, tensor in network.state_dict().items()}


def digest(layout):
    return hashlib.sha256(repr(sorted(layout.items())).encode()).hexdigest()[:16]


def seeded(layout, spread_and_mean):
    """Tensors of one size and kind are shifted views of one storage, so a full-size file is small."""

    @cache
    def storage(count, spread, mean):
        values = np.random.RandomState(count).uniform(-1, 1, count + SHIFTS) * 3**0.5
        return torch.from_numpy(mean + spread * values).float()

    def tensor(key, shape):
        count = math.prod(shape)
        shift = zlib.crc32(key.encode()) % SHIFTS
        return storage(count, *spread_and_mean(key, shape))[shift : shift + count].view(shape)

    return {key: tensor(key, shape) if shape else torch.tensor(0) for key, shape in layout.items()}


def usual_spread_and_mean(key, shape):
    """Keeps a signal's size through convolutions and normalisations."""
    if len(shape) > 1:
        return math.prod(shape[1:]) ** -0.5, 0
    return 0.1, 1 if key.endswith(("weight", "running_var")) else 0


def e4e_spread_and_mean(key, shape):
    special = {
        ("kernel",): (0.05, 0.25),
        ("modulation.bias",): (0.1, 1),
        ("noise.weight",): (0.1, 0),
        ("res_layer.2.weight", "res_layer.4.weight", "input_layer.2.weight"): (0.05, 0.3),
    }
    for endings, spread_and_mean in special.items():
        if key.endswith(endings):
            return spread_and_mean
    if "to_rgb" in key and "modulation" not in key:
        return 0.1, 0
    return (
        (1, 0)
        if len(shape) > 1 and (key.startswith("decoder") or "linear" in key)
        else usual_spread_and_mean(key, shape)
    )


def e4e_layout(latent, widths):
    with torch.device("meta"):
        layout = shapes(E4eEncoder(latent, 2 * len(widths)), "encoder.") | shapes(Synthesis(latent, widths), "decoder.")
    del layout["encoder.latent_avg"]
    for layer in range(1, 9):
        layout |= {f"decoder.style.{layer}.weight": (latent, latent), f"decoder.style.{layer}.bias": (latent,)}
    return layout


def write_e4e(path, size=32, latent=16, widths=None):
    """A seeded checkpoint in the official layout, narrow by default. In a weights folder, name it e4e_own.pt."""
    levels = size.bit_length() - 2
    checkpoint = {
        "state_dict": seeded(e4e_layout(latent, (widths or (8,) * levels)[:levels]), e4e_spread_and_mean),
        "latent_avg": seeded({"latent_avg": (2 * levels, latent)}, lambda *_: (0.2, 0))["latent_avg"],
        "opts": {"encoder_type": "Encoder4Editing", "stylegan_size": size, "start_from_latent_avg": True},
    }
    torch.save(checkpoint, path)
    return path


def pictures(count, side, seed=0):
    """In whole grey levels, with both broad shapes and grain."""
    random = np.random.RandomState(seed)
    broad = np.kron(random.randint(192, size=(count, 3, 4, 4)), np.ones((side // 4, side // 4), int))
    return torch.from_numpy(broad + random.randint(64, size=broad.shape)).float() / 255


def sample_values(tensor):
    """Eight values from all over it, the first and the last among them."""
    return tensor.flatten()[np.linspace(0, tensor.numel() - 1, 8).astype(int)].tolist()


@pytest.fixture(scope="module")
def narrow_file(tmp_path_factory):
    return write_e4e(tmp_path_factory.mktemp("e4e") / "e4e_own.pt")


@pytest.fixture
def narrow(narrow_file):
    return load_stylegan2(narrow_file)


def latents(count):
    return 0.5 * torch.randn(count, 8, 16, generator=torch.Generator().manual_seed(0))


def test_the_keys_and_shapes_are_the_official_checkpoints():
    assert digest(e4e_layout(512, OFFICIAL_WIDTHS)) == "943b4e641cf47764"


@pytest.mark.slow
def test_latents_and_images_equal_the_authors(tmp_path):
    generator = load_stylegan2(write_e4e(tmp_path / "e4e.pt", 64, 512, OFFICIAL_WIDTHS))
    encoded = generator.encode(pictures(1, 512))
    assert (generator.view, generator.size, encoded.shape) == (MASTER, 64, (1, 10, 512))
    assert sample_values(encoded) == pytest.approx(
        [-0.06309, 0.33948, -0.29368, -0.49357, -0.4367, 0.15601, -0.1403, 0.5208], abs=1e-4
    )
    assert sample_values(generator.decode(encoded)) == pytest.approx(
        [0.45298, 0.3448, 0.43155, 0.35927, 0.28877, 0.44301, 0.46075, 0.45449], abs=1e-4
    )


@pytest.mark.parametrize("side", [32, 300])
def test_no_result_depends_on_the_rest_of_the_batch(narrow, side):
    images = pictures(2, side)
    together = narrow.decode(narrow.encode(images))
    assert together.shape == (2, 3, 32, 32)
    assert (together[0] - together[1]).abs().max() > 1e-3
    torch.testing.assert_close(narrow.decode(narrow.encode(images[1:])), together[1:])


def test_the_gradient_is_right_in_float64(narrow):
    narrow.to(torch.float64)
    assert narrow.encode(pictures(1, 32).double()).dtype == torch.float64
    assert torch.autograd.gradcheck(narrow.decode, latents(2).double().requires_grad_(), fast_mode=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.1)])
def test_the_fast_copies_compute_the_same(narrow, dtype, tolerance):
    def results(encode, decode):
        start = latents(2).requires_grad_()
        images = decode(start)
        return encode(pictures(1, 32)), images, *torch.autograd.grad(images.square().sum(), start)

    fast = results(narrow.encode.fast(dtype), narrow.decode.fast(dtype))
    for result, plain in zip(fast, results(narrow.encode, narrow.decode), strict=True):
        assert result.dtype == torch.float32
        assert (result - plain).norm() < tolerance * plain.norm()
