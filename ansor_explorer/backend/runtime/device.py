"""Where kernels run. All that differs between a CPU and an accelerator is behind `Device`."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from ...errors import Error
from ..targets.processor import allowed_cpus
from ..targets.target import Machine, foreign_parts
from .arrays import placed

Tensor = Any  # memory on the device, which a loaded function takes

WITHOUT_A_DEVICE = (
    "Without one, ax.sketches(workload, target=...) still gives sketches, sampled programs and "
    'their CUDA and OpenCL source, and target="cpu" searches. `ansor-explorer doctor` lists what '
    "works here."
)


class Device(ABC):
    @abstractmethod
    def allocate(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        """Memory for a tensor that stays on the device."""

    @abstractmethod
    def upload(self, array: np.ndarray) -> Tensor:
        """A contiguous array on the device. The two may or may not share their memory."""

    @abstractmethod
    def download(self, tensor: Tensor, array: np.ndarray) -> None:
        """Bring the array up to date with the tensor that `upload` made of it."""

    @abstractmethod
    def enter(self) -> None:
        """Get ready to launch kernels from the calling thread."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for every kernel launched so far."""

    @abstractmethod
    def evict(self, tensors: Sequence[Tensor]) -> None:
        """Push the tensors out of the caches."""

    def load(self, module: Any, name: str) -> Callable[..., None]:
        """The function of a built module that launches a kernel on this device's tensors."""
        return module[name]

    def call(
        self, function: Callable[..., None], arrays: Sequence[Any], written: Sequence[int]
    ) -> None:
        """Run a function on NumPy arrays and tensors, and update the arrays that it writes."""
        tensors = [self.upload(a) if isinstance(a, np.ndarray) else a for a in arrays]
        self.enter()
        function(*tensors)
        self.synchronize()
        for position in written:
            self.download(tensors[position], arrays[position])

    @contextmanager
    def steadied(self) -> Iterator[None]:
        """While launches are timed: do what makes their timings repeatable."""
        yield

    def time(self, launch: Callable[[], object], number: int) -> float:
        """The mean seconds of `number` launches, one after another."""
        start = perf_counter()
        for _ in range(number):
            launch()
        self.synchronize()
        return (perf_counter() - start) / number


class _Pool(threading.local):
    """TVM keeps a thread pool for each calling thread."""

    threads = 0
    inherited = False  # from before a fork, so its threads do not exist here


_pool = _Pool()
os.register_at_fork(after_in_child=lambda: setattr(_pool, "inherited", _pool.threads > 0))
_ONE_CORE_EACH, _ANY_CORE = -2, -3  # TVM's affinity modes


class Cpu(Device):
    """This machine's processor, which works on NumPy's own memory."""

    def __init__(self, threads: int) -> None:
        self._threads = threads

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        return self.upload(placed(shape, dtype))

    def upload(self, array: np.ndarray) -> Tensor:
        return tvm_ffi.from_dlpack(array)

    def download(self, tensor: Tensor, array: np.ndarray) -> None:
        """They are the same memory."""

    def synchronize(self) -> None:
        """A kernel returns when it is done."""

    def evict(self, tensors: Sequence[Tensor]) -> None:
        tvm.get_global_func("cache_flush_cpu_non_first_arg")(tensors[0], *tensors)

    def call(
        self, function: Callable[..., None], arrays: Sequence[Any], written: Sequence[int]
    ) -> None:
        if _pool.threads != self._threads or _pool.inherited:
            self.enter()
        function(*arrays)

    @contextmanager
    def steadied(self) -> Iterator[None]:
        """Keep the caller on the one core that has no thread of the pool.

        The system takes milliseconds to part two threads that meet: as long as a whole timing.
        """
        self.enter()
        allowed = allowed_cpus()
        _confine(allowed[:1] if 1 < self._threads == len(allowed) else allowed)
        try:
            yield
        finally:
            _confine(allowed)

    def enter(self) -> None:
        """Size TVM's pool, which would take half of the cores and confine the caller to them."""
        threads = 1 if _pool.inherited else self._threads
        if _pool.threads == threads:
            return
        allowed = allowed_cpus()
        cpus = allowed[:1] if _pool.inherited else allowed * -(-threads // len(allowed))
        mode = _ONE_CORE_EACH if threads == len(allowed) else _ANY_CORE
        tvm.get_global_func("runtime.config_threadpool")(mode, threads, list(map(str, cpus)))
        _confine(allowed)
        _pool.threads = threads


def _confine(cpus: list[int]) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cpus)


def open_device(machine: Machine) -> Device:
    """The device that runs this machine's code here, or an error that says why there is none."""
    kind = machine.config["kind"]
    if kind == "cuda":
        from .cuda import Cuda

        return Cuda(machine.hardware, machine.config["arch"])
    if kind == "opencl":
        from .opencl import OpenCl

        return OpenCl(machine.hardware)
    if missing := foreign_parts(machine.config):
        raise Error(
            f"Code for {machine.hardware.name or machine.label} cannot run on this machine, which "
            f'lacks {", ".join(missing[:6])}. Use target="cpu" to tune for this one.'
        )
    return Cpu(machine.hardware.cores)
