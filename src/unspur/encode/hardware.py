"""The one place that picks a device and a precision. Asking about the CPU imports no torch."""

import os
import platform
import shutil
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


@cache
def has_gpu() -> bool:
    """Whether torch can use a CUDA device. Only a machine with the driver pays for the import."""
    if shutil.which("nvidia-smi") is None:
        return False
    import torch

    return torch.cuda.is_available()


@cache
def cpu_flags() -> frozenset[str]:
    """The x86 features that Linux lists; none elsewhere, which selects the portable paths."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return frozenset(next((line for line in lines if line.startswith("flags")), "").split())


def is_x86() -> bool:
    """Whether this is the family of CPUs on which 8-bit products are known to pay."""
    return platform.machine().lower() in ("x86_64", "amd64")


def has_bf16() -> bool:
    """Whether the CPU multiplies bfloat16 itself. Emulated, it is far slower than float32."""
    return "avx512_bf16" in cpu_flags()


def fingerprint() -> list[str]:
    """What decides how this machine rounds: a check or a conversion holds for one such list."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "")
    return [platform.machine(), *sorted(cpu_flags()), limit, *["cuda"] * has_gpu()]


def threads() -> int:
    """How many cores to keep busy: ``OMP_NUM_THREADS``, or all that this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def device() -> "torch.device":
    """Where torch models run."""
    import torch

    return torch.device("cuda" if has_gpu() else "cpu")


def fast_dtype() -> "torch.dtype":
    """The fastest floating-point type on :func:`device`."""
    import torch

    return torch.float16 if has_gpu() else torch.bfloat16 if has_bf16() else torch.float32
