"""Finding an OpenCL device, and its limits."""

import os
from contextlib import suppress
from functools import cache
from typing import Any

from msgspec.structs import replace

from ...errors import Error
from ...ir.hardware import Hardware

_CHOICE = "PYOPENCL_CTX"


@cache
def find() -> Any:
    """The device that PYOPENCL_CTX names, or else the largest GPU, or else any."""
    try:
        import pyopencl as cl
    except ImportError:
        raise Error("pyopencl is not installed: pip install 'ansor-explorer[opencl]'.") from None
    if _CHOICE in os.environ:
        try:
            return cl.choose_devices(interactive=False)[0]
        except (cl.Error, RuntimeError) as error:
            raise Error(f"{_CHOICE} names no OpenCL device: {error}.") from None
    devices = []
    with suppress(cl.Error):  # as when no driver is installed
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                devices += platform.get_devices()
    if not devices:
        raise Error(
            "No OpenCL driver lists a device. Install your GPU's driver or, to try it out on the "
            "CPU, PoCL (on Debian, pocl-opencl-icd)."
        )
    return max(devices, key=lambda d: (_is_gpu(d), not d.host_unified_memory, d.max_compute_units))


def limits(device: Any, common: Hardware) -> Hardware:
    warp = common.warp_size
    if "cl_amd_device_attribute_query" in device.extensions and _is_gpu(device):
        warp = device.wavefront_width_amd
    name = device.name.strip()
    return replace(
        common,
        name=name if _is_gpu(device) else f"not a GPU: {name}",
        cores=device.max_compute_units,
        l2_bytes=device.global_mem_cache_size or common.l2_bytes,
        warp_size=warp,
        max_threads_per_block=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        shared_bytes_per_block=device.local_mem_size,
    )


def identity(device: Any) -> str:
    """What tells this device from the machine's others; nothing if it is the processor."""
    platform = device.platform
    return f"{platform.name} {platform.get_devices().index(device)}" if _is_gpu(device) else ""


def _is_gpu(device: Any) -> bool:
    import pyopencl as cl

    # A simulator claims every type at once.
    return bool(device.type & cl.device_type.GPU) and not device.type & cl.device_type.CPU
