"""A generator that raymorph trained, as one file: its networks, and what they learned from."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from torch import nn

from raymorph.generators import vqgan
from raymorph.generators.generator import Generator
from raymorph.generators.wali import Shape
from raymorph.storage.contents import FileContents
from raymorph.storage.tensor_files import pack, unpack
from raymorph.views import View

KINDS = {"WALI model": "WALI", "VQGAN model": "VQGAN"}

Latent = Literal["flat", "grid", "other"]
"""The first two are those of a WALI that raymorph trained. They take different searches."""


@dataclass(frozen=True)
class Snapshot:
    family: str
    generator: Generator
    sha256: str
    training: dict[str, Any]
    """The settings, FR `systems`, `subjects` and `faces` of its training."""
    latent: Latent


def snapshot_bytes(encoder: nn.Module, decoder: nn.Module, shape: Shape, view: View, training: dict[str, Any]) -> bytes:
    tensors = nn.ModuleDict({"encoder": encoder, "decoder": decoder}).state_dict()
    return pack("WALI model", tensors, {"shape": asdict(shape), "view": view, "training": training})


def vqgan_bytes(networks: nn.ModuleDict, shape: vqgan.Shape, size: int, view: View, training: dict[str, Any]) -> bytes:
    record = {"shape": asdict(shape), "size": size, "view": view, "training": training}
    return pack("VQGAN model", networks.state_dict(), record)


def load_snapshot(file: FileContents) -> Snapshot:
    tensors, record = unpack(KINDS, file, "use a sound model.safetensors, or delete this one and run raymorph train")
    family, own = KINDS[record["kind"]], dict[str, Any]()
    latent: Latent = "other"
    if family == "WALI":
        shape = Shape(**record["shape"] | {"widths": tuple(record["shape"]["widths"])})
        (encoder, decoder), latent = shape.autoencoder(), "grid" if shape.grid else "flat"
        networks, size = nn.ModuleDict({"encoder": encoder, "decoder": decoder}), shape.size
    else:
        networks, size = vqgan.networks(vqgan.Shape(**record["shape"])), record["size"]
        own = {"quantise": networks["codebook"], "stride": tensors["codebook.codes"].std(0).mean().item()}
    networks.load_state_dict(tensors)
    view, colours = View(*record["view"]), record["training"].get("colours")
    generator = Generator(networks["encoder"], networks["decoder"], view, size, colours=colours, **own)
    return Snapshot(family, generator, record["sha256"], record["training"], latent)
