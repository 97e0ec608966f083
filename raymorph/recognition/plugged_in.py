"""A user's own FR system, made by `module:factory` on the driver and again on each worker."""

import sys
from pathlib import Path

from raymorph.errors import UserError
from raymorph.pretrained import plugins
from raymorph.recognition.system import Description, System


def build(name: str) -> System:
    """What the factory returns, on the CPU."""
    return plugins.build_plugin(name, System).cpu()


def source_file(name: str) -> Path:
    """The file of the factory's module, once that is imported."""
    module = name.partition(":")[0]
    return Path(getattr(sys.modules[module], "__file__", None) or module)


def load(name: str, sha256: str, _: Path, description: Description) -> System:
    """The system on a worker, which must be the one that the driver examined."""
    system = build(name)
    if (plugins.fingerprint(name, [system]), system.description) != (sha256, description):
        raise UserError(
            f'"{name}" is not the same on a worker as where the command was given; '
            "give every node the same module and weights, and have the factory make the same system each time"
        )
    return system
