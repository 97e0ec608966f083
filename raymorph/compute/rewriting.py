"""Rewriting a network that no longer learns, so that it computes the same function faster."""

import copy
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from raymorph.compute.blocks import UpConv
from raymorph.compute.cpu_convolution import NO_ACTIVATION, CpuConvolution, as_fused, is_supported

REWRITTEN_LAYERS = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)

LayerTest = Callable[[nn.Module], bool]


def rewrite(network: nn.Module, dtype: torch.dtype, *, spare_customised: bool = True) -> nn.Module:
    """A copy with BatchNorm folded away, upsampling and activations fused, and weights held in `dtype`.

    It assumes that a Sequential is only ever run from end to end, so the result must be checked before it is used.
    """

    def is_replaceable(layer: nn.Module) -> bool:
        return not (spare_customised and _is_customised(layer))

    network = copy.deepcopy(network)
    for parent in list(network.modules()):
        if type(parent) is nn.Sequential:
            _fold_batch_norms(parent, is_replaceable)
        _rewrite_children(parent, dtype, is_replaceable)
    return network


def _fold_batch_norms(chain: nn.Sequential, is_replaceable: LayerTest) -> None:
    """Folds each BatchNorm into the convolution before it.

    The result takes the BatchNorm's position, so that it lies next to the activation and can be fused with it.
    """
    for index, (layer, following) in enumerate(pairwise(list(chain))):
        if not (isinstance(layer, nn.Conv2d) and isinstance(following, nn.BatchNorm2d)):
            continue
        if is_replaceable(layer) and is_replaceable(following):
            chain[index] = nn.Identity()
            chain[index + 1] = fuse_conv_bn_eval(layer, following)


def _rewrite_children(parent: nn.Module, dtype: torch.dtype, is_replaceable: LayerTest) -> None:
    """Replaces each convolution and linear layer directly under `parent` by its fastest form."""
    children = list(parent._modules.items())  # `named_children` would skip a layer that is used twice.
    for (name, layer), (following_name, following) in pairwise([*children, ("", None)]):
        if not isinstance(layer, REWRITTEN_LAYERS):
            continue
        if isinstance(layer, UpConv) and is_replaceable(layer):
            layer = layer.as_transposed()
            setattr(parent, name, layer)
        if not (is_replaceable(layer) and is_supported(layer, dtype)):
            layer.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
            continue

        # Only in a Sequential is the next child known to be the next to run.
        may_fuse = type(parent) is nn.Sequential and following is not None and is_replaceable(following)
        activation = as_fused(following) if may_fuse else None
        setattr(parent, name, CpuConvolution(layer, activation or NO_ACTIVATION, dtype))
        if activation:
            setattr(parent, following_name, nn.Identity())


def _is_customised(layer: nn.Module) -> bool:
    """Whether a subclass or a hook may add to what the layer does, perhaps only on inputs unlike the examples."""
    is_stock = type(layer) is UpConv or type(layer).__module__.startswith("torch.nn.modules.")
    hooks = (layer._forward_pre_hooks, layer._forward_hooks, layer._backward_pre_hooks, layer._backward_hooks)
    return not is_stock or any(hooks) or "forward" in vars(layer)
