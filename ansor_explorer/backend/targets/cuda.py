"""Finding a CUDA device, and its limits."""

import ctypes
from contextlib import suppress
from pathlib import Path
from typing import Any

import tvm
from msgspec.structs import replace

from ...errors import Error
from ...ir.hardware import Hardware
from .cuda_driver import Gpu, first_gpu

_OTHERWISE = 'target="opencl" can use it as it is.'


def find() -> Any:
    """TVM's handle on the first visible device, or an error that names what is missing."""
    _check_age(first_gpu())
    if tvm.get_global_func("device_api.cuda", allow_missing=True) is None:
        _load_runtime()
    if not (device := tvm.cuda(0)).exist:
        raise Error("NVIDIA's driver shows no device to CUDA 13. Check nvidia-smi.")
    return device


def arch_of(device: Any) -> str:
    return f"sm_{device.compute_version.replace('.', '')}"


def runs(device: Any, arch: str) -> bool:
    """Machine code runs on its own generation, from its own minor version up."""
    own, wanted = (int(name[3:].rstrip("af")) for name in (arch_of(device), arch))
    return own // 10 == wanted // 10 and own >= wanted


def limits(device: Any, common: Hardware) -> Hardware:
    return replace(
        common,
        name=str(device.device_name),
        cores=device.multi_processor_count,
        l2_bytes=device.l2_cache_size_bytes,
        warp_size=device.warp_size,
        max_threads_per_block=device.max_threads_per_block,
        shared_bytes_per_block=device.max_shared_memory_per_block,
    )


def _check_age(gpu: Gpu) -> None:
    """TVM's runtime is built on CUDA 13. No package helps a GPU or a driver that is older."""
    if gpu.capability < (7, 5):
        raise Error(
            f"The {gpu.name} has compute capability {gpu.capability[0]}.{gpu.capability[1]}, and "
            f"CUDA 13 needs 7.5 or later (a T4 or an RTX 20, at least). {_OTHERWISE}"
        )
    if gpu.cuda_version < (13, 0):
        raise Error(
            f"The NVIDIA driver serves CUDA {gpu.cuda_version[0]}.{gpu.cuda_version[1]}, and TVM "
            f"needs CUDA 13: update the driver to 580 or later. {_OTHERWISE}"
        )


def _load_runtime() -> None:
    """TVM tries on import and says nothing if it fails. Nor does it look where pip installs."""
    with suppress(ImportError, RuntimeError):
        from cuda.pathfinder import load_nvidia_dynamic_lib

        load_nvidia_dynamic_lib("cudart")
    try:
        ctypes.CDLL(str(Path(tvm.__file__).with_name("lib") / "libtvm_runtime_cuda.so"))
    except OSError as error:
        raise Error(
            f"TVM's CUDA runtime does not load ({error}): pip install 'ansor-explorer[cuda]'."
        ) from None
