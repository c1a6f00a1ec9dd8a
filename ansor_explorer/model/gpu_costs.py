"""Where a statement's time goes on a GPU: its work and traffic, and how full the device is."""

import numpy as np

from ..ir.hardware import Hardware
from ..ir.nest import BLOCKS, THREADS
from .statements import OPERATIONS
from .table import SCOPES, Table, at

_HERTZ = 1.5e9
_LANES = 64  # of one multiprocessor
_SHARED_LOADS, _GLOBAL_BYTES = 32, 16  # in a cycle, for each multiprocessor
_SECTOR = 32  # bytes: the least that is fetched
_BUSY_THREADS = 256  # enough on one multiprocessor to hide its latencies
_REGISTERS = 128  # accumulators that a thread can hold
_LAUNCH = 4e-6  # seconds


def gpu_seconds(table: Table, hardware: Hardware) -> dict[str, np.ndarray]:
    """The seconds that each cause adds to each row."""
    in_block, in_grid = table.marked(*THREADS), table.marked(*BLOCKS)
    threads, blocks = table.product(in_block), table.product(in_grid)
    size, shared = table.element_bytes, table.scope == SCOPES.index("shared")
    in_memory = (table.scope == SCOPES.index("global")) & (size > 0)

    # A thread keeps an element in a register across the short loops that do not index it.
    private = ~in_block & ~in_grid & table.own
    near = (table.through <= 4 * _REGISTERS) | table.marked("vthread")
    reuse = table.product((table.stride == 0) & near & (private | table.marked("vthread")))
    reuse[0] = np.maximum(reuse[0], table.product(table.reduces & private))
    accesses = table.iterations / reuse * np.maximum(table.reads, 1)
    stride = at(table.stride, in_block.argmax(axis=0))  # between neighbours in a warp
    fetched = np.clip(stride * size, size / 4, _SECTOR)
    accumulators = np.where(table.scope[0] == SCOPES.index("local"), table.allocated, 1)
    accumulators = accumulators * table.product(table.marked("vthread"))

    arithmetic = table.count(*(name for name in OPERATIONS if "float" in name))
    cycles = {
        "arithmetic": table.iterations * np.maximum(arithmetic / 2, 0.5) / _LANES,
        "shared memory": (accesses * shared).sum(axis=0) / _SHARED_LOADS,
        "global memory": (accesses * fetched * in_memory).sum(axis=0) / _GLOBAL_BYTES,
        "register spills": table.iterations * (accumulators > _REGISTERS) / _GLOBAL_BYTES,
    }
    busy = sum(cycles.values())
    warp = max(hardware.warp_size, 1)
    lanes_used = threads / (np.ceil(threads / warp) * warp)
    each = np.ceil(blocks / hardware.cores)  # blocks for the busiest multiprocessor
    filled = blocks / (each * hardware.cores) * np.minimum(1, each * threads / _BUSY_THREADS)
    cycles["partly empty warps"] = busy * (1 / lanes_used - 1)
    cycles["low occupancy"] = busy / lanes_used * (1 / filled - 1)
    seconds = {name: value / hardware.cores / _HERTZ for name, value in cycles.items()}
    return seconds | {"kernel launches": _LAUNCH * (table.allocations == 1)}
