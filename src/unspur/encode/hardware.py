"""The one place that picks a device and a precision. Asking about the CPU imports no torch."""

import os
import platform
import shutil
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from unspur.errors import InputError
from unspur.progress import log

if TYPE_CHECKING:
    import torch

T = TypeVar("T")

_PRECISION = threading.RLock()  # torch keeps its settings for the whole process
_APPLE_GPU = threading.RLock()


@cache
def has_gpu() -> bool:
    """Whether torch can use a CUDA device. Only a machine with the driver pays for the import."""
    if shutil.which("nvidia-smi") is None:
        return False
    import torch

    return torch.cuda.is_available() and _computes_on("cuda")


@cache
def has_apple_gpu() -> bool:
    """Whether torch can use a Mac's GPU, which only the encoder's images go to.

    torch aborts there if two threads use it at once, or on the gradients of channels-last pooling.
    So training, and the user's own code, stay on the CPU.
    """
    if platform.system() != "Darwin":
        return False
    import torch

    return torch.backends.mps.is_available() and _computes_on("mps")


def _computes_on(device: str) -> bool:
    """A card that this build of torch has no kernels for is still "available"."""
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            ones = torch.ones(2, 2, device=device)
            (ones @ ones).sum().item()
    except RuntimeError as error:
        log.warning(
            "Using the CPU, as torch %s cannot compute on this GPU (%s). Free the GPU's memory, or "
            "install a build of torch that supports the card.",
            torch.__version__,
            str(error).strip().partition("\n")[0],
        )
        return False
    return True


@cache
def cpu_flags() -> frozenset[str]:
    """The x86 features that Linux lists; none elsewhere, which selects the portable paths."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    flags = next((line for line in lines if line.startswith("flags")), "")
    return frozenset(flags.split())


def is_x86() -> bool:
    """Whether this is the family of CPUs on which 8-bit products are known to pay."""
    return platform.machine().lower() in ("x86_64", "amd64")


def has_bf16() -> bool:
    """Whether the CPU multiplies bfloat16 itself. Emulated, it is far slower than float32."""
    return "avx512_bf16" in cpu_flags()


def has_vnni() -> bool:
    """Whether the CPU adds 8-bit products in 32 bits. Otherwise it adds each two in 16."""
    return bool({"avx512_vnni", "avx_vnni"} & cpu_flags())


def computes_in(half: str) -> bool:
    """Whether the encoder runs natively as ``fp16`` or ``bf16``, on a GPU or on the CPU."""
    if has_gpu():
        return True
    return has_apple_gpu() if half == "fp16" else has_bf16()


def fingerprint() -> list[str]:
    """What decides how this machine rounds: a check or a conversion holds for one such list."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "")
    cpu = [platform.machine(), *sorted(cpu_flags()), limit]
    if has_gpu():
        return [*cpu, "cuda"]
    return [*cpu, "mps"] if has_apple_gpu() else cpu


def threads() -> int:
    """How many cores to keep busy: ``OMP_NUM_THREADS``, or all that this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit() and int(asked):
        return int(asked)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def device() -> "torch.device":
    """Where torch models run."""
    import torch

    return torch.device("cuda" if has_gpu() else "cpu")


def encoder_device(numeric: str) -> "torch.device":
    """Where the encoder's image tower runs. On a Mac, full precision stays on the CPU."""
    import torch

    return torch.device("mps") if numeric == "fp16" and has_apple_gpu() else device()


def exclusive(device: "torch.device") -> AbstractContextManager[object]:
    """Keep other threads off ``device``, if it cannot be shared."""
    return _APPLE_GPU if device.type == "mps" else nullcontext()


def fast_dtype() -> "torch.dtype":
    """The fastest floating-point type on :func:`device`."""
    import torch

    if has_gpu():
        return torch.float16
    return torch.bfloat16 if has_bf16() else torch.float32


@contextmanager
def full_precision() -> Iterator[None]:
    """Inside, float32 on a GPU is not rounded to TF32, which moves outputs by about 0.001."""
    if not has_gpu():
        yield
        return
    import torch

    cudnn: Any = torch.backends.cudnn  # whose annotations leave out `conv`
    with (
        _PRECISION,
        _setting(cudnn.conv, "fp32_precision", "ieee"),
        _setting(torch.backends.cuda.matmul, "fp32_precision", "ieee"),
    ):
        yield


@contextmanager
def training(advice: str) -> Iterator[None]:
    """Inside, one seed gives one result on a GPU too. ``advice`` is for a lack of memory."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    with ExitStack() as stack:
        if has_gpu():
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            if not torch.are_deterministic_algorithms_enabled():
                torch.use_deterministic_algorithms(True, warn_only=True)
                stack.callback(torch.use_deterministic_algorithms, False)
            stack.enter_context(_setting(torch.backends.cudnn, "benchmark", False))
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))  # the fused gradients vary
        stack.enter_context(gpu_memory(advice))
        yield


@contextmanager
def gpu_memory(advice: str = "") -> Iterator[None]:
    """Turn running out of GPU memory into a message."""
    try:
        yield
    except RuntimeError as error:
        if not _is_out_of_memory(error):
            raise
        problem = f"The GPU ran out of memory. {advice}".strip()
        way_out = "start a new run with --exact" if has_apple_gpu() else "set CUDA_VISIBLE_DEVICES="
        raise InputError(
            f"{problem} Stop other programs that use it, or {way_out} to work on the CPU. "
            "Finished work is kept."
        ) from error


def within_memory(run: Callable[[Any], T], batch: Any) -> list[T]:
    """``[run(batch)]``, or ``run`` of its halves, quarters and so on, as the GPU has room."""
    with gpu_memory():
        try:
            return [run(batch)]
        except RuntimeError as error:
            if len(batch) == 1 or not _is_out_of_memory(error):
                raise
    half = len(batch) // 2
    return [*within_memory(run, batch[:half]), *within_memory(run, batch[half:])]


def _is_out_of_memory(error: RuntimeError) -> bool:
    signs = ("out of memory", "_ALLOC_FAILED")  # torch's own, and cuBLAS's or cuDNN's
    return any(sign in str(error) for sign in signs)


@contextmanager
def _setting(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
