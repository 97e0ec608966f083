"""A network's fast form is the same function, whatever the network is made of."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from raymorph.compute import cpu_convolution
from raymorph.compute.blocks import UpConv
from raymorph.compute.frozen import Frozen
from raymorph.generators.generator import Generator
from raymorph.recognition.examination import is_changed_by_blind_rewrite
from raymorph.recognition.system import System
from raymorph.views import MASTER
from tests import tiny


class BatchNormAct2d(nn.BatchNorm2d):
    """A BatchNorm with its activation inside, as timm has."""

    def forward(self, x):
        return super().forward(x).relu()


class StandardisedConv2d(nn.Conv2d):
    def forward(self, x):
        return F.conv2d(x, self.weight / self.weight.std((1, 2, 3), keepdim=True), self.bias)


class ShiftedUpConv(UpConv):
    def forward(self, x):
        return super().forward(x) + 1


class Tapped(nn.Module):
    """It also uses what the first layer of its Sequential gives."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(conv(), batch_norm(), nn.ReLU())

    def forward(self, x):
        return self.layers(x) + self.layers[:1](x).mean()


class Tied(nn.Module):
    """It uses its convolution's weights a second time."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(conv(), batch_norm())

    def forward(self, x):
        kernel = next(layer for layer in self.layers if hasattr(layer, "kernel_size")).weight
        return self.layers(x) + F.conv2d(x, kernel)


class Viewed(nn.Module):
    def forward(self, x):
        return x.view(len(x), -1)


def conv(kind=nn.Conv2d):
    return kind(3, 3, 3)


def batch_norm(kind=nn.BatchNorm2d):
    layer = kind(3)
    layer.running_mean.normal_(0, 0.3)
    layer.running_var.uniform_(0.1, 0.5)
    return layer


def hooked(layer, change=lambda output: output.abs()):
    layer.register_forward_hook(lambda _, __, output: change(output))
    return layer


def patched(layer):
    layer.forward = lambda x: nn.BatchNorm2d.forward(layer, x).tanh()
    return layer


def shared_convolution():
    layer = conv()
    return [layer, batch_norm(), nn.ReLU(), layer, batch_norm(), layer]


def with_backward_hook():
    layer = conv()
    layer.register_full_backward_hook(lambda _, gradients, __: (gradients[0].clamp(min=0),))
    return [layer]


CHANGED_BY_A_BLIND_REWRITE = {
    "BatchNorm subclass": lambda: [conv(), batch_norm(BatchNormAct2d)],
    "convolution subclass": lambda: [conv(StandardisedConv2d), batch_norm()],
    "UpConv subclass": lambda: [ShiftedUpConv(3, 3)],
    "hook on BatchNorm": lambda: [conv(), hooked(batch_norm())],
    "hook on convolution": lambda: [hooked(conv()), batch_norm()],
    "replaced forward": lambda: [conv(), patched(batch_norm())],
    "tapped Sequential": lambda: [Tapped()],
    "tied weights": lambda: [Tied()],
}
UNCHANGED_BY_A_BLIND_REWRITE = {
    "stock layers": lambda: [conv(), batch_norm(), nn.ReLU()],
    "shared convolution": shared_convolution,
    "hook that changes nothing": lambda: [conv(), hooked(batch_norm(), lambda output: output)],
    "backward hook": with_backward_hook,
    "view": lambda: [conv(), batch_norm(), Viewed()],
    "statistics of each batch": lambda: [conv(), nn.BatchNorm2d(3, track_running_stats=False)],
}
NETWORKS = CHANGED_BY_A_BLIND_REWRITE | UNCHANGED_BY_A_BLIND_REWRITE
NETWORKS["hook on activation"] = lambda: [conv(), hooked(nn.ReLU(), lambda output: output - 1)]


def network_of(case):
    torch.manual_seed(0)
    return nn.Sequential(*NETWORKS[case]())


def system_of(network):
    return System(nn.Sequential(network, nn.Flatten()), tiny.system().description)


def assert_same_function(fast, plain, inputs):
    results = []
    for network in (fast, plain):
        outputs = network(inputs.requires_grad_())
        mix = torch.arange(outputs.numel()).view_as(outputs).sin()
        results.append((outputs, *torch.autograd.grad(outputs, inputs, mix)))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("case", NETWORKS)
def test_a_fast_system_gives_the_plain_embeddings_and_gradients(case):
    plain = system_of(network_of(case))
    assert_same_function(plain.fast(torch.float32).network, plain.network, tiny.images(3, 16))
    images = tiny.images(3)
    for fast in (plain.fast(torch.float32, gradients=False), plain.fast(torch.bfloat16)):
        assert torch.cosine_similarity(fast(images, MASTER), plain(images, MASTER)).min() > 0.999


@pytest.mark.parametrize("case", NETWORKS)
def test_a_users_fast_decoder_gives_the_plain_images_and_gradients(case):
    generator = Generator(nn.AvgPool2d(2), network_of(case), size=32)
    assert_same_function(generator.decode.fast(torch.float32), generator.decode, tiny.images(3, 16))


@pytest.mark.parametrize("case", CHANGED_BY_A_BLIND_REWRITE | UNCHANGED_BY_A_BLIND_REWRITE)
def test_a_system_whose_stored_embeddings_may_be_wrong_is_told_from_the_others(case):
    assert is_changed_by_blind_rewrite(system_of(network_of(case))) == (case in CHANGED_BY_A_BLIND_REWRITE)


def test_a_hook_that_the_examples_do_not_trigger_is_kept_while_other_layers_are_rewritten():
    clamped = hooked(batch_norm(), lambda output: output.clamp(-100, 100))
    plain = system_of(nn.Sequential(conv(), batch_norm(), conv(), clamped))
    fast = plain.fast(torch.float32)
    assert fast.network(1e4 * tiny.images(2, 16)).abs().max() == 100
    assert sum(isinstance(layer, nn.BatchNorm2d) for layer in fast.modules()) == 1


def test_a_hook_on_the_frozen_network_is_kept():
    plain = system_of(network_of("stock layers"))
    hooked(plain.network, lambda output: -output)
    assert_same_function(plain.fast(torch.float32).network, plain.network, tiny.images(3, 16))


def test_a_network_that_cannot_be_copied_is_used_as_it_is():
    network = network_of("stock layers")
    network.scale = 2 * torch.ones(1, requires_grad=True)  # PyTorch copies no computed tensor.
    plain = system_of(network)
    assert_same_function(plain.fast(torch.float32).network, plain.network, tiny.images(3, 16))


def test_a_fault_in_the_cpu_convolutions_gradient_is_noticed(monkeypatch):
    adjoint = cpu_convolution._adjoint
    monkeypatch.setattr(cpu_convolution, "_adjoint", lambda kernel, *rest: adjoint(-kernel, *rest))
    plain = system_of(network_of("stock layers"))
    assert_same_function(plain.fast(torch.float32).network, plain.network, tiny.images(3, 16))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_sound_network_is_rewritten_in_any_gradient_mode(mode):
    plain = system_of(network_of("stock layers"))
    with mode():
        fast = plain.fast(torch.float32)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in fast.modules())


def test_a_network_with_no_examples_is_not_rewritten():
    network = network_of("stock layers")
    assert Frozen(network).fast(torch.float32).network is network
