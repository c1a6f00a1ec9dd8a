"""A GPU target's limits: those of its device or, where there is none, common ones."""

import re
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ...errors import Error
from ...ir.hardware import Hardware
from . import cuda, opencl

DEFAULT_ARCH = "sm_90"
"""What CUDA code is written for when there is no device to ask."""

_ARCHITECTURES = 75, 80, 86, 89, 90, 100, 120
_TVM_FALLBACK_ARCH = "sm_50"  # TVM fills this in when it finds no device; CUDA 13 rejects it

_COMMON = Hardware(
    "gpu", cores=80, vector_bytes=16, warp_size=32, max_threads_per_block=1024, max_vthreads=8,
    shared_bytes_per_block=48 << 10, local_bytes_per_block=1 << 20,
)  # fmt: skip
"""Every CUDA device meets these. A block with more local memory would spill nearly all of it."""

_STATED = {
    "max_num_threads": "max_threads_per_block",
    "max_threads_per_block": "max_threads_per_block",
    "max_shared_memory_per_block": "shared_bytes_per_block",
}
"""A target's keys that can lower a limit."""


def describe(config: dict[str, Any]) -> tuple[dict[str, Any], Hardware]:
    """The completed target, and what the search should know of its device."""
    if config["kind"] == "cuda":
        config, hardware = _cuda(config)
        own = int(config["arch"][3:].rstrip("af"))
        included = tuple(f"sm_{number}" for number in _ARCHITECTURES if number <= own)
        hardware = replace(hardware, features=included)
    else:
        hardware = _opencl()
    for key, field in _STATED.items():
        if key in config:
            if config[key] < 1:
                raise Error(f"The target's {key} must be 1 or more, not {config[key]}.")
            hardware = replace(hardware, **{field: min(config[key], getattr(hardware, field))})
    hardware = replace(hardware, warp_size=min(hardware.warp_size, hardware.max_threads_per_block))
    return config | written_for(config["kind"], hardware), hardware


def written_for(kind: str, hardware: Hardware) -> dict[str, Any]:
    """What TVM must be told to generate code of this kind for the hardware.

    On OpenCL its warp size stays 1, whatever the search's is: with more, TVM leaves barriers where
    only some threads reach them.
    """
    return {
        "kind": kind,
        "max_num_threads": hardware.max_threads_per_block,
        "max_shared_memory_per_block": hardware.shared_bytes_per_block,
        "thread_warp_size": 32 if kind == "cuda" else 1,
    }


def arch_for(config: dict[str, Any]) -> str:
    """The CUDA architecture to show a program for. The target may be a run file's word."""
    arch = config.get("arch", DEFAULT_ARCH)
    if not (isinstance(arch, str) and re.fullmatch(r"sm_\d{2,3}[af]?", arch)):
        raise Error(f'A CUDA arch is written like "{DEFAULT_ARCH}", not {arch!r}.')
    return arch


def _cuda(config: dict[str, Any]) -> tuple[dict[str, Any], Hardware]:
    stated = config.get("arch", _TVM_FALLBACK_ARCH)
    arch = None if stated == _TVM_FALLBACK_ARCH else arch_for(config)
    with suppress(Error):
        device = cuda.find()
        if arch is None or cuda.runs(device, arch):
            return config | {"arch": arch or cuda.arch_of(device)}, cuda.limits(device, _COMMON)
    arch = arch or DEFAULT_ARCH
    return config | {"arch": arch}, replace(_COMMON, name=f"a CUDA {arch} GPU")


def _opencl() -> Hardware:
    with suppress(Error):
        return opencl.limits(opencl.find(), _COMMON)
    return replace(_COMMON, name="an OpenCL GPU")
