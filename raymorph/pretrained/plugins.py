"""A user's own generator or FR system, named as `module:factory`."""

import hashlib
import importlib
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch import nn

from raymorph.errors import UserError, first_line

_IDENTIFIER = r"[^\W\d]\w*"
_PLUGIN_NAME = re.compile(rf"{_IDENTIFIER}(\.{_IDENTIFIER})*:{_IDENTIFIER}")


def is_plugin(name: str) -> bool:
    """Whether the name has the form `module:factory`."""
    return bool(_PLUGIN_NAME.fullmatch(name))


def module_name(name: str) -> str:
    """The `module` of `module:factory`."""
    return name.partition(":")[0]


def source_file(name: str) -> Path | None:
    """The file of a plug-in's module, if it has one. The plug-in must have been built in this process."""
    path = getattr(sys.modules[module_name(name)], "__file__", None)
    return Path(path) if path else None


def build_plugin[T](name: str, expected_type: type[T]) -> T:
    """Calls the factory and returns its result. Its module is installed, on PYTHONPATH, or in the current folder."""
    module, _, factory_name = name.partition(":")
    current_folder = str(Path.cwd())
    if current_folder not in sys.path:
        sys.path.append(current_folder)
    try:
        factory: Callable[[], object] = getattr(importlib.import_module(module), factory_name)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # Whatever the factory draws, such as fixed noise, is then alike on every worker.
            plugin = factory()
    except Exception as error:
        raise UserError(f'"{name}" cannot be loaded ({type(error).__name__}: {first_line(error)})') from None
    if not isinstance(plugin, expected_type):
        expected_name = f"{expected_type.__module__}.{expected_type.__name__}"
        raise UserError(f'"{name}" returned a {type(plugin).__name__}; it must return a {expected_name}')
    return plugin


def fingerprint(name: str, networks: Iterable[nn.Module]) -> str:
    """The SHA-256 of a plug-in's name, its module's source and its weights. It serves as a weights file's hash does."""
    sha256 = hashlib.sha256(name.encode())
    source = source_file(name)
    if source:
        sha256.update(source.read_bytes())
    for network in networks:
        for tensor in (*network.parameters(), *network.buffers()):
            values = tensor.detach().cpu().contiguous().view(-1)
            sha256.update(values.view(torch.uint8).numpy().tobytes())
    return sha256.hexdigest()
