"""A user's own FR system, made by `module:factory` on the driver and again on each worker."""

from functools import partial
from pathlib import Path

from raymorph.errors import UserError
from raymorph.pretrained import plugins
from raymorph.recognition.examination import check_embeddings, is_changed_by_blind_rewrite, is_differentiable
from raymorph.recognition.installed import InstalledSystem
from raymorph.recognition.system import Description, System
from raymorph.storage.contents import FileContents

NO_GRADIENT = "its embeddings have no gradient; make its network differentiable, or name another FR system"


def build(name: str) -> System:
    """Calls the factory, and returns its system on the CPU."""
    return plugins.build_plugin(name, System).cpu()


def examine(name: str, system: System) -> InstalledSystem:
    """Checks the system that the factory made on the driver, and returns what a worker needs to make it again."""
    sha256 = plugins.fingerprint(name, [system])
    check_embeddings(name, system)
    origin = plugins.source_file(name) or Path(plugins.module_name(name))
    return InstalledSystem(
        name,
        FileContents(origin, b""),
        sha256,
        system.description,
        loader=partial(_load_on_worker, name, sha256),
        variant=("plain",) if is_changed_by_blind_rewrite(system) else (),
        why_no_gradient=None if is_differentiable(system) else NO_GRADIENT,
    )


def _load_on_worker(name: str, sha256: str, _path: Path, description: Description) -> System:
    """Builds the system again, and refuses it unless it is the one that the driver examined."""
    system = build(name)
    if plugins.fingerprint(name, [system]) != sha256 or system.description != description:
        raise UserError(
            f'"{name}" is not the same on a worker as where the command was given; '
            "give every node the same module and weights, and have the factory make the same system each time"
        )
    return system
