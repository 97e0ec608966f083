import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from raymorph.compute.cpu_convolution import CpuConvolution, is_supported
from raymorph.compute.rewriting import rewrite

pytestmark = pytest.mark.skipif(not is_supported(nn.Conv2d(1, 1, 1), torch.float32), reason="needs an x86 processor")


def assert_same_pass(plain, x):
    results = []
    for network in (rewrite(plain, torch.float32), plain):
        output = network(x.requires_grad_())
        mix = torch.arange(output.numel()).view_as(output).sin()
        (gradient,) = torch.autograd.grad(output, x, mix)
        results.append((output, gradient))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@st.composite
def layers(draw):
    side = draw(st.integers(1, 7))
    kind = draw(st.sampled_from(["dense", "depthwise", "transposed"]))
    shape = {"kernel_size": side, "padding": draw(st.integers(0, side - 1)), "bias": draw(st.booleans())}
    torch.manual_seed(0)
    if kind == "transposed":
        return nn.ConvTranspose2d(4, 3, stride=2, **shape)
    stride = draw(st.integers(1, 2))
    if kind == "depthwise":
        return nn.Conv2d(4, 4, stride=stride, groups=4, **shape)
    return nn.Conv2d(4, 5, stride=stride, **shape)


@settings(max_examples=150)
@given(layers(), st.sampled_from([nn.ReLU(True), nn.ReLU6(), nn.LeakyReLU(0.2), nn.Tanh()]), st.integers(7, 10))
def test_output_and_gradient_are_pytorchs(layer, activation, height):
    plain = nn.Sequential(layer, activation)
    assert isinstance(rewrite(plain, torch.float32)[0], CpuConvolution)
    assert_same_pass(plain, 9 * torch.randn(2, 4, height, 9))


class Unusual(nn.Module):
    """It reads a layer's weights, changes an output in place, and calls its layers in an order of its own."""

    def __init__(self):
        super().__init__()
        self.up = nn.ConvTranspose2d(4, 4, 4, 2, 1)
        self.relu = nn.ReLU()
        self.hooked = nn.Conv2d(4, 4, 1)
        self.hooked.register_forward_hook(lambda _, __, output: -output)
        self.others = nn.Sequential(
            nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
            nn.Conv2d(4, 4, 3, dilation=2, padding="same"),
            nn.Conv2d(4, 8, (1, 3), groups=4),
            nn.Conv2d(8, 4, 3, 3),
        )

    def forward(self, x):
        x = self.up(self.relu(x))
        x.add_(self.up.weight.sum() / self.up.in_channels)
        return self.others(self.hooked(x))


def test_a_users_unusual_network_stays_the_same_function():
    torch.manual_seed(0)
    assert_same_pass(Unusual(), torch.randn(2, 4, 6, 6))
