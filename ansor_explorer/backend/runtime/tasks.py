"""The programs of several tasks, loaded on this machine's processor."""

import sys
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from tvm_ffi.libinfo import load_lib_ctypes

from ...ir.graph import Graph
from ...ir.steps import Steps
from ...progress import counting
from ..targets.processor import usable_cores
from ..targets.target import Machine
from .device import Device, Tensor


class Loaded(NamedTuple):
    """A module of `Lowered` functions. They trust the shapes and dtypes of their tensors."""

    module: Any
    packed: Sequence[tuple[Sequence[int], str]]

    @property
    def main(self) -> Callable[..., None]:
        return self.module["main"]

    def pack(self, device: Device, constants: Sequence[Tensor]) -> list[Tensor]:
        buffers = [device.allocate(tuple(shape), dtype) for shape, dtype in self.packed]
        if buffers:
            device.call(self.module["prepare"], [*constants, *buffers], ())
        return buffers


@cache
def load_runtime() -> Any:
    """TVM's threads and allocator, which are all that a kernel needs. The rest takes a second."""
    if "tvm" in sys.modules or not ((spec := find_spec("tvm")) and spec.origin):
        return None
    folder = Path(spec.origin).with_name("lib")
    return load_lib_ctypes("tvm", "tvm_runtime", "RTLD_GLOBAL", extra_lib_paths=[folder])


def compiled_task(graph: Graph, steps: Steps, machine: Machine) -> Loaded:
    from ..lowering.build import build
    from ..lowering.lower import lower

    built = build(graph, lower(graph, steps, machine.hardware), machine)
    return Loaded(built.module, built.packed)


def side_by_side(
    make: Callable[[str], Loaded], tasks: Collection[str], progress: bool = True
) -> dict[str, Loaded]:
    """LLVM takes most of the time, and holds no lock of Python's."""
    made = {}

    def ready(task: str) -> Loaded:
        _ = (loaded := make(task)).main  # machine code is made on first use
        return loaded

    with (
        ThreadPoolExecutor(usable_cores()) as pool,
        counting("Compiling", "tasks", len(tasks), progress) as bar,
    ):
        for task, loaded in zip(tasks, pool.map(ready, tasks)):
            made[task] = loaded
            bar.update()
    return made
