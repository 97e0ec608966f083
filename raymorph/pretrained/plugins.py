"""A user's own generator or FR system, named as `module:factory`."""

import hashlib
import importlib
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import torch
from torch import nn

from raymorph.errors import UserError, first_line

T = TypeVar("T")

PLUGIN = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*")


def is_plugin(name: str) -> bool:
    return bool(PLUGIN.fullmatch(name))


def build_plugin(name: str, kind: type[T]) -> T:
    """What the factory returns. Its module is installed, on PYTHONPATH, or in the current folder."""
    module, _, factory = name.partition(":")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        make: Callable[[], object] = getattr(importlib.import_module(module), factory)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # Whatever the factory draws, such as fixed noise, is then alike on every worker.
            made = make()
    except Exception as error:
        raise UserError(f'"{name}" cannot be loaded ({type(error).__name__}: {first_line(error)})') from None
    if not isinstance(made, kind):
        raise UserError(
            f'"{name}" returned a {type(made).__name__}; it must return a {kind.__module__}.{kind.__name__}'
        )
    return made


def fingerprint(name: str, networks: Iterable[nn.Module]) -> str:
    """Stands in for a file's SHA-256. It changes with the factory's name, its module's source and the weights."""
    source = getattr(sys.modules[name.partition(":")[0]], "__file__", None)
    total = hashlib.sha256(name.encode() + (Path(source).read_bytes() if source else b""))
    for network in networks:
        for tensor in (*network.parameters(), *network.buffers()):
            total.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes())
    return total.hexdigest()
