import pytest
import torch
import torch.nn.functional as F
from torch import nn

from raymorph.compute.blocks import UpConv
from raymorph.views import TIGHT
from tests import tiny


@pytest.mark.parametrize("training", [True, False])
def test_upconv_is_doubling_then_a_convolution_with_the_same_gradients(training):
    torch.manual_seed(0)
    layer = UpConv(3, 5).double().train(training)
    x = torch.randn(2, 3, 5, 5).double().requires_grad_()
    expected = F.conv2d(x.repeat_interleave(2, 2).repeat_interleave(2, 3), layer.weight, layer.bias, padding=1)
    torch.testing.assert_close(layer(x), expected)
    torch.testing.assert_close(layer.as_transposed()(x), expected)
    wrt = (x, layer.weight)
    torch.testing.assert_close(
        torch.autograd.grad(layer(x).square().sum(), wrt), torch.autograd.grad(expected.square().sum(), wrt)
    )


@pytest.mark.parametrize("shape", [tiny.FLAT, tiny.GRID])
def test_the_fast_decoder_is_the_same_function(shape):
    plain = tiny.generator(shape=shape).decode.double()
    fast = plain.fast(torch.float64)
    latents = torch.randn(3, shape.latent).double()
    assert not any(isinstance(layer, UpConv) for layer in fast.modules())
    torch.testing.assert_close(fast(latents), plain(latents))
    assert torch.allclose(plain.float().fast(torch.bfloat16)(latents.float()), plain(latents.float()), atol=0.02)


def test_folding_batch_norm_changes_neither_the_function_nor_the_original():
    plain = tiny.system().double()
    images = tiny.images(2).double()
    fast = plain.fast(torch.float64)
    assert any(isinstance(layer, nn.BatchNorm2d) for layer in plain.modules())
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in fast.modules())
    torch.testing.assert_close(fast(images, TIGHT), plain(images, TIGHT))
