"""Selection of the device and the precision, and measurement of free memory."""

import logging
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from vs_svsr.cuda_graphs import CAPTURE_LOCK
from vs_svsr.errors import SvsrError
from vs_svsr.networks.layers import has_bfloat16

PRECISIONS = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
UNUSABLE_GPU_MESSAGE = (
    "This machine has an NVIDIA driver, but torch cannot use its GPU; update the driver to 580 or later, "
    "or install a CUDA build of torch from https://pytorch.org/get-started/locally/."
)
# Turing cards without tensor cores, on which fp16 convolutions are reported to return NaN.
UNRELIABLE_FP16 = re.compile(r"GTX 16|MX[45]50|\bT(400|500|550|600|1000|1200|2000)\b")
# MPS, the CPU allocator, cuDNN, cuBLAS, CuPy and oneDNN raise a plain RuntimeError. oneDNN fails to create a primitive
# when it cannot allocate, and fails to create a primitive descriptor when it does not support the operation.
OUT_OF_MEMORY = re.compile(
    r"out.of.memory|alloc(ation)?_failed|can't allocate memory|not enough memory"
    r"|could not create a primitive(?! descriptor)",
    re.IGNORECASE,
)
PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")

log = logging.getLogger("vs_svsr")


def list_gpus() -> list[str]:
    """Return the names of the GPUs that torch can use, in order of preference."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    return [*gpus, "mps"] if torch.backends.mps.is_available() else gpus


def describe_gpu(name: str) -> str:
    """Describe the hardware and libraries behind the device `name`, for a bug report."""
    if name == "mps":
        return torch.backends.mps.get_name()
    properties = torch.cuda.get_device_properties(name)
    return (
        f"{properties.name}, {properties.total_memory / 1e9:.1f} GB, "
        f"compute capability {properties.major}.{properties.minor}, "
        f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
    )


def is_gpu_unusable() -> bool:
    """Return whether an NVIDIA driver is installed, but torch cannot use CUDA."""
    return shutil.which("nvidia-smi") is not None and not torch.cuda.is_available()


def choose_device(name: str | None) -> torch.device:
    """Return the device called `name`, or the preferred one for None. Raise `SvsrError` if it is unavailable."""
    devices = [*list_gpus(), "cpu"]
    if name is None:
        if is_gpu_unusable():
            log.warning(UNUSABLE_GPU_MESSAGE)
        return torch.device(devices[0])
    requested = re.sub("^cuda$", "cuda:0", name.lower())
    if requested not in devices:
        raise SvsrError(f"device={name!r} is not a device that torch can use here; choose from {', '.join(devices)}.")
    return torch.device(requested)


def choose_precision(name: str | None, device: torch.device) -> str:
    """Return `name` as a key of PRECISIONS, or the default for `device` for None. Raise `SvsrError` if unknown."""
    if name is None:
        return _get_default_precision(device)
    if name.lower() not in PRECISIONS:
        raise SvsrError(f"precision={name!r} is unknown; choose from {', '.join(PRECISIONS)}.")
    return name.lower()


def _get_default_precision(device: torch.device) -> str:
    if device.type == "cpu":
        return "bf16" if has_bfloat16(device) else "fp32"
    if device.type == "cuda" and UNRELIABLE_FP16.search(torch.cuda.get_device_name(device)):
        return "fp32"
    return "fp16"


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` reports a failed allocation, on any device."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(OUT_OF_MEMORY.search(str(error)))


def release_cached_memory(device: torch.device) -> None:
    """Return the unused blocks of torch's caching allocator to the driver."""
    if device.type == "cuda":
        with CAPTURE_LOCK:
            torch.cuda.empty_cache()
    elif device.type == "mps":
        torch.mps.empty_cache()


def get_free_memory(device: torch.device) -> int:
    """Return the bytes that this process can still allocate on `device`, within any limit that is set on it."""
    release_cached_memory(device)  # what stays reserved is in use, by tensors or by other clips' CUDA graphs
    if device.type == "cuda":
        free_bytes, total_bytes = torch.cuda.mem_get_info(device)
        allowed_bytes = torch.cuda.get_per_process_memory_fraction(device) * total_bytes
        return int(min(free_bytes, allowed_bytes - torch.cuda.memory_reserved(device)))
    bounds = [psutil.virtual_memory().available]
    if device.type == "mps":
        bounds.append(torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory())
    if sys.platform == "linux":
        process = psutil.Process()
        usage = process.memory_info()
        for resource, used_bytes in (psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data):
            soft_limit, _ = process.rlimit(resource)
            if soft_limit != psutil.RLIM_INFINITY:
                bounds.append(soft_limit - used_bytes)
        bounds += [limit - usage.rss for limit in _read_cgroup_limits()]
    return int(min(bounds))


def _read_cgroup_limits() -> list[int]:
    """Return the memory limits in bytes of this process's cgroup and its ancestors (v2), or of its container (v1)."""
    cgroup = Path(PROCESS_CGROUP_FILE.read_text().rpartition("::/")[2].strip())
    limit_files = [CGROUP_ROOT / directory / "memory.max" for directory in (cgroup, *cgroup.parents)]
    limit_files.append(CGROUP_ROOT / "memory/memory.limit_in_bytes")
    limits = []
    for limit_file in limit_files:
        with suppress(OSError, ValueError):  # the file is missing, or contains "max"
            limits.append(int(limit_file.read_text()))
    return limits
