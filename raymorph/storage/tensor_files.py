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


def pack(kind: str, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> bytes:
    """A safetensors file of the tensors. Its header holds the record, and says which kind of file it is."""
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    record_text = json.dumps({"kind": kind, "format": FORMAT, **record})
    header = {"raymorph": record_text, "sha256": _checksum(cpu_tensors, record_text)}
    return safetensors.torch.save(cpu_tensors, header)


def unpack(kinds: Collection[str], stored: FileContents, remedy: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the record of a file of one of these kinds. The checksum is added to the record as `sha256`.

    If the file is damaged or of another kind, the error advises the `remedy`.
    """
    path = stored.origin
    try:
        with stored.on_disk() as copy, safe_open(copy, "pt") as file:  # The header can only be read from a path.
            header = file.metadata() or {}
        tensors = safetensors.torch.load(stored.data)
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


def _checksum(tensors: Mapping[str, Tensor], record_text: str) -> str:
    sha256 = hashlib.sha256(record_text.encode())
    for name in sorted(tensors):
        sha256.update(name.encode() + tensors[name].numpy().tobytes())
    return sha256.hexdigest()
