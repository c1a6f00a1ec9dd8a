"""This machine's processor as a device, and TVM's pool of threads on it."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from ..targets.processor import allowed_cpus
from .arrays import placed
from .device import Device, Tensor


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
