"""An OpenCL device, through pyopencl."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from math import prod
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from msgspec.structs import replace

from ...errors import Error
from ...ir.hardware import Hardware
from ..lowering.gpu_code import GpuCode
from .device import WITHOUT_A_DEVICE, Device, Tensor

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


class OpenCl(Device):
    def __init__(self, hardware: Hardware) -> None:
        try:
            self._queue = _queue()
        except Error as error:
            raise Error(
                f"There is no OpenCL device to run on. {error} {WITHOUT_A_DEVICE}"
            ) from error
        import pyopencl

        self._cl: Any = pyopencl
        self._context = self._queue.context
        self._programs: WeakKeyDictionary[GpuCode, Any] = WeakKeyDictionary()
        self._events: list[Any] | None = None  # of the launches that are being timed
        self._flood_bytes = min(2 * hardware.l2_bytes, 256 << 20)
        self._flood: Tensor = None

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        size = prod(shape) * np.dtype(dtype).itemsize
        return self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, size)

    def upload(self, array: np.ndarray) -> Tensor:
        tensor = self.allocate(array.shape, array.dtype.name)
        self._cl.enqueue_copy(self._queue, tensor, array)
        return tensor

    def download(self, tensor: Tensor, array: np.ndarray) -> None:
        self._cl.enqueue_copy(self._queue, array, tensor)

    def enter(self) -> None:
        """Any thread may use the queue."""

    def synchronize(self) -> None:
        self._queue.finish()

    def evict(self, tensors: Sequence[Tensor]) -> None:
        if self._flood is None:
            self._flood = self.allocate((self._flood_bytes,), "uint8")
        fill = self._cl.enqueue_fill_buffer
        fill(self._queue, self._flood, np.uint8(0), 0, self._flood_bytes).wait()

    def load(self, module: GpuCode, name: str) -> Callable[..., None]:
        if module not in self._programs:
            program = self._cl.Program(self._context, module.source)
            self._programs[module] = program.build(["-w"], cache_dir=False)
        plan, turn = module.plans[name], Lock()
        temporaries = [self.allocate((size,), "uint8") for size in plan.temporaries]
        kernels = [self._cl.Kernel(self._programs[module], each.kernel) for each in plan.launches]

        def run(*tensors: Tensor) -> None:
            buffers = [*tensors, *temporaries]
            with turn:  # a kernel's arguments and the temporaries serve one call at a time
                for kernel, (_, arguments, blocks, threads) in zip(kernels, plan.launches):
                    everyone = tuple(b * t for b, t in zip(blocks, threads))
                    event = kernel(self._queue, everyone, threads, *(buffers[n] for n in arguments))
                    if self._events is not None:
                        self._events.append(event)

        return run

    def time(self, launch: Callable[[], object], number: int) -> float:
        """By the device's own clock, unless the launch is a library's and none of our kernels."""
        events = self._events = []
        try:
            wall_s = super().time(launch, number)
        finally:
            self._events = None
        ticks = sum(event.profile.end - event.profile.start for event in events)
        return ticks / 1e9 / number if ticks else wall_s


@cache
def _queue() -> Any:
    device = find()
    import pyopencl as cl

    timed = cl.command_queue_properties.PROFILING_ENABLE
    try:
        return cl.CommandQueue(cl.Context([device]), properties=timed)
    except cl.Error as error:
        raise Error(f"{device.name.strip()} cannot be opened: {error}.") from None


def _is_gpu(device: Any) -> bool:
    import pyopencl as cl

    # A simulator claims every type at once.
    return bool(device.type & cl.device_type.GPU) and not device.type & cl.device_type.CPU
