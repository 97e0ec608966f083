"""Reading a file that `torch.save` wrote, without running anything that it holds.

PyTorch does that only for its zip format. Most published face models are older, and are a plain series of pickles
followed by the tensors' bytes. For those, PyTorch offers only a loader that runs any code in the file.
"""

import pickle
import warnings
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch
from torch import Tensor

_ZIP_MAGIC = b"PK\x03\x04"
_OLD_FORMAT_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPE_OF_STORAGE = {
    "torch.DoubleStorage": torch.float64,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}


class _Ignored:
    """An empty object that is unpickled instead of a trainer's bookkeeping, so that none of that code is run."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


_STAND_INS: dict[str, type] = {
    "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint": _Ignored,
    "pytorch_lightning.utilities.parsing.AttributeDict": OrderedDict,
    "argparse.Namespace": _Ignored,
    "numpy.core.multiarray.scalar": _Ignored,
    "numpy._core.multiarray.scalar": _Ignored,
    "numpy.dtype": _Ignored,
}
"""The class to unpickle instead of each of these, which published checkpoints hold beside their tensors."""
_OLD_FORMAT_STAND_INS = _STAND_INS | {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": _Ignored,
    "__builtin__.set": _Ignored,
    "_codecs.encode": _Ignored,
    "torch.Size": _Ignored,
    "torch.device": _Ignored,
}
"""The same for the old format, with the harmless classes that PyTorch's reader of the zip format allows itself."""


def read_torch_file(path: Path) -> Any:
    """What the file holds, with its tensors on the CPU. A damaged or unsafe file can raise any exception."""
    with path.open("rb") as file:
        is_zip = file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
        file.seek(0)
        if not is_zip:
            return _read_old_format(file)
        stand_ins: list[Any] = [(stand_in, name) for name, stand_in in _STAND_INS.items()]
        with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            return torch.load(file, map_location="cpu", weights_only=True)


class _TensorRecord(NamedTuple):
    """Where a tensor's numbers lie. The pickle gets this instead of a tensor, so that it cannot act on one."""

    storage_key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _OldFormatUnpickler(pickle.Unpickler):
    """Reads one pickle. It imports nothing, and builds only plain values, dicts and `_TensorRecord`s."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="utf-8")
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}"
        # A pickle can set attributes on what it is given, so it gets functions that nothing else uses.
        if full_name in ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"):
            return lambda key, offset, shape, strides, *_: _TensorRecord(key, offset, shape, strides)
        if full_name == "torch._utils._rebuild_parameter":
            return lambda tensor_record, *_: tensor_record
        if full_name in _DTYPE_OF_STORAGE:
            return _DTYPE_OF_STORAGE[full_name]
        if full_name in _OLD_FORMAT_STAND_INS:
            return _OLD_FORMAT_STAND_INS[full_name]
        raise pickle.UnpicklingError(f"{full_name} is not safe to load")

    def persistent_load(self, reference: Any) -> str:
        """Notes the type of a storage whose bytes follow the pickles, and returns its key."""
        kind, dtype, key, _device, _length, view = reference
        if kind != "storage" or view is not None or not isinstance(dtype, torch.dtype):
            raise pickle.UnpicklingError("the file refers to something other than a whole storage")
        self.dtypes[key] = dtype
        return key


def _read_old_format(file: BinaryIO) -> Any:
    if _OldFormatUnpickler(file).load() != _OLD_FORMAT_MAGIC:
        raise pickle.UnpicklingError("the file was not written by torch.save")
    _OldFormatUnpickler(file).load()  # The format has only one version.
    _OldFormatUnpickler(file).load()  # Storages are little-endian, whatever this says of the writer's machine.
    unpickler = _OldFormatUnpickler(file)
    content = unpickler.load()
    keys_in_file_order = _OldFormatUnpickler(file).load()
    storages = {key: _read_storage(file, unpickler.dtypes[key]) for key in keys_in_file_order}
    return _with_tensors(content, storages)


def _read_storage(file: BinaryIO, dtype: torch.dtype) -> Tensor:
    """The next storage, which is its number of elements in eight bytes and then the elements."""
    byte_count = int.from_bytes(file.read(8), "little") * dtype.itemsize
    data = bytearray(file.read(byte_count))
    if len(data) != byte_count:
        raise EOFError("the file ends inside a tensor")
    return torch.frombuffer(data, dtype=dtype).clone() if data else torch.empty(0, dtype=dtype)


def _with_tensors(content: Any, storages: dict[str, Tensor]) -> Any:
    """The content with a tensor for each record, in dicts at any depth. `as_strided` checks the bounds."""
    if isinstance(content, _TensorRecord):
        return storages[content.storage_key].as_strided(content.shape, content.strides, content.offset)
    if isinstance(content, dict):
        return {name: _with_tensors(value, storages) for name, value in dict(content).items()}
    return content
