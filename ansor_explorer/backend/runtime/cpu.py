"""This machine's processor as a device, and TVM's pool of threads on it."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from time import monotonic
from typing import Any

import numpy as np
import tvm_ffi

from ..targets.processor import allowed_cpus
from .arrays import placed
from .device import Device, Tensor
from .dlpack import to_tensor


class _Pool(threading.local):
    """TVM keeps a thread pool for each calling thread."""

    threads = 0
    inherited = False  # from before a fork, so its threads do not exist here

    def __init__(self) -> None:
        self.first_call = monotonic()


def _new_deputies() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(len(allowed_cpus()), "ansor-kernel")


def _after_fork() -> None:
    global _deputies
    _pool.inherited, _deputies = _pool.threads > 0, _new_deputies()


_pool, _deputies = _Pool(), _new_deputies()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
_ONE_CORE_EACH, _ANY_CORE = -2, -3  # TVM's affinity modes
_YOUNG_S = 1.0

FLOOD_BYTES = 64 << 20
"""Copying so much pushes all else out of the caches, where lines cannot be flushed."""


class Cpu(Device):
    """This machine's processor, which works on NumPy's own memory."""

    def __init__(self, threads: int, flushes: bool = True) -> None:
        self._threads, self._flushes = threads, flushes
        self._flood: np.ndarray | None = None

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        return self.upload(placed(shape, dtype))

    def upload(self, array: np.ndarray) -> Tensor:
        return to_tensor(array)

    def download(self, tensor: Tensor, array: np.ndarray) -> None:
        """They are the same memory."""

    def synchronize(self) -> None:
        """A kernel returns when it is done."""

    def evict(self, tensors: Sequence[Tensor]) -> None:
        if self._flushes:
            tvm_ffi.get_global_func("cache_flush_cpu_non_first_arg")(tensors[0], *tensors)
            return
        if self._flood is None:
            self._flood = np.ones((2, FLOOD_BYTES), np.uint8)
        np.invert(self._flood[0], out=self._flood[1])  # a plain copy may go past the caches

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A thread gets a pool of its own once it has been calling for a while. Until then a
        lasting thread calls for it, because a pool spins on, and holds up its thread's end.
        """
        young = not _pool.threads and monotonic() - _pool.first_call < _YOUNG_S
        if young and threading.current_thread() is not threading.main_thread():
            try:
                call = _deputies.submit(super().run, function, *arguments)
            except RuntimeError:  # Python is shutting down
                return super().run(function, *arguments)
            return call.result()
        return super().run(function, *arguments)

    def call(
        self, function: Callable[..., None], arrays: Sequence[Any], written: Sequence[int]
    ) -> None:
        if _pool.threads != self._threads or _pool.inherited:
            self.run(function, *arrays)
        else:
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
        tvm_ffi.get_global_func("runtime.config_threadpool")(mode, threads, list(map(str, cpus)))
        _confine(allowed)
        _pool.threads = threads


def _confine(cpus: list[int]) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cpus)
