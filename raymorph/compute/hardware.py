"""Choosing the device and the precision."""

import ctypes
import platform
import time
from contextlib import AbstractContextManager

import torch

# The options of glibc's mallopt, from malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name() if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"


def now(device: torch.device) -> float:
    """The time in seconds, read once the device has finished its work."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def resolve_precision(precision: str, device: torch.device) -> str:
    """The precision that `auto` stands for: bfloat16 if the hardware has it, as emulating it is slower than float32."""
    if precision != "auto":
        return precision
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def computing_in(dtype: torch.dtype, device: torch.device) -> AbstractContextManager[object]:
    """Runs convolutions and matrix products in bfloat16 if that is `dtype`; otherwise changes nothing."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


def tune_process() -> None:
    """Sets up PyTorch and the memory allocator for a process that only raymorph computes in."""
    # TensorFloat-32 would make a GPU's float32 scores differ from a CPU's in the third digit.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True  # Few shapes occur, so timing the kernels for each pays.
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands each large activation back to the kernel, and faults it in again on the next pass.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(M_MMAP_MAX, 0)
