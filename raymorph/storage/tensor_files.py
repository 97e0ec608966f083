"""Safetensors files that carry a JSON record and a checksum."""

import hashlib
import json
from collections.abc import Collection, Mapping
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from raymorph.errors import Damaged, UserError
from raymorph.storage.contents import FileContents

FORMAT = 2  # A WALI of format 1 has no `grid` or `blocks` in its shape.


def _checksum(tensors: Mapping[str, Tensor], record: str) -> str:
    total = hashlib.sha256(record.encode())
    for name in sorted(tensors):
        total.update(name.encode() + tensors[name].numpy().tobytes())
    return total.hexdigest()


def pack(kind: str, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> bytes:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps({"kind": kind, "format": FORMAT, **record})
    return safetensors.torch.save(plain, {"raymorph": text, "sha256": _checksum(plain, text)})


def unpack(kinds: Collection[str], stored: FileContents, remedy: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the record, to which the checksum is added as `sha256`."""
    path = stored.origin
    try:
        with stored.on_disk() as copy, safe_open(copy, "pt") as file:
            header, tensors = file.metadata() or {}, safetensors.torch.load(stored.data)
    except SafetensorError:
        raise Damaged(f"{path} is damaged or is no safetensors file; {remedy}") from None
    if "raymorph" in header and header.get("sha256") != _checksum(tensors, header["raymorph"]):
        raise Damaged(f"{path} is damaged (its checksum differs); {remedy}")
    record = json.loads(header.get("raymorph", "{}"))
    if record.get("kind") not in kinds:
        raise Damaged(f"{path} is not a raymorph {' or '.join(kinds)}; {remedy}")
    if record["format"] > FORMAT:
        raise UserError(f"{path} was written by a newer raymorph; upgrade to open it")
    return tensors, record | {"sha256": header["sha256"]}
