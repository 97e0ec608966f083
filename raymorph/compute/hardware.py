"""Choosing the device and the precision."""

import ctypes
import platform
import time
from contextlib import AbstractContextManager

import torch


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name() if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"


def now(device: torch.device) -> float:
    """Seconds on a clock, once the device has done what it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def resolve_precision(precision: str, device: torch.device) -> str:
    """`auto` is bfloat16 where the hardware computes it natively: emulated, it is slower than float32."""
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
    """Process-wide set-up for raymorph's own compute processes."""
    # TensorFloat-32 would make a GPU's float32 scores differ from a CPU's in the third digit.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True  # Few shapes occur, so timing the kernels for each pays.
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands each large activation back to the kernel, and faults it in again on the next pass.
        m_trim_threshold, m_mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(m_trim_threshold, 1 << 30)
        libc.mallopt(m_mmap_max, 0)
