"""An OpenCL device, through pyopencl."""

from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...errors import Error
from ...ir.hardware import Hardware
from ..lowering.gpu_code import GpuCode
from ..targets.opencl import find
from .device import WITHOUT_A_DEVICE, Device, Tensor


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
        plan, lock = module.plans[name], Lock()
        temporaries = [self.allocate((size,), "uint8") for size in plan.temporaries]
        kernels = [self._cl.Kernel(self._programs[module], each.kernel) for each in plan.launches]

        def run(*tensors: Tensor) -> None:
            buffers = [*tensors, *temporaries]
            with lock:  # a kernel's arguments and the temporaries serve one call at a time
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
