"""Where a statement's time goes on a CPU.

The *body* is the straight code that is left of the inner loops once they are vectorised and
unrolled. Its instructions, the chains between them and the traffic of each cache set the time.
"""

from __future__ import annotations

import numpy as np

from ..ir.hardware import Hardware
from .table import Table, at

_HERTZ = 3e9
_PORTS = 2  # multiply-adds in a cycle, and loads
_ISSUE = 4  # instructions of any kind in a cycle
_LATENCY = 4  # cycles before an accumulator can be used again
_WINDOW = 24  # arithmetic instructions that a core looks ahead over
_SMALL_LOOP = 16  # statements up to which the compiler unrolls unasked
_LONG_BODY = 2000  # instructions that the core keeps decoded
_FILLS = {"L1 misses": (32, 1), "L2 misses": (16, 6), "main memory": (6, 20)}
"""The bytes in a cycle that each cache is filled with, and the cycles that a jump costs."""
_PAGE = 4096  # addresses this far apart compete for one set of the L1 cache
_LAUNCH, _ALLOCATE, _CALL = 4000, 60, 100  # cycles


def cpu_seconds(table: Table, hardware: Hardware) -> dict[str, np.ndarray]:
    """The seconds that each cause adds to each row."""
    cycles = _instructions(table, hardware)
    busy = sum(cycles.values())
    for name, waiting in _traffic(table, hardware).items():
        cycles[name] = np.hypot(busy, waiting) - busy  # fetching overlaps with the work, in part
        busy = busy + cycles[name]
    parallel = table.marked("parallel")
    tasks = table.product(parallel)
    cycles["idle threads"] = busy * (np.ceil(tasks / hardware.cores) * hardware.cores / tasks - 1)
    cycles = {name: each / hardware.cores for name, each in cycles.items()}

    launches = table.iterations / at(table.through, parallel.argmax(axis=0)) // tasks
    starts_threads = (parallel & table.own).any(axis=0)
    overhead = starts_threads * np.maximum(launches, 1) * _LAUNCH + table.allocations * _ALLOCATE
    cycles["launches and allocations"] = overhead / np.minimum(tasks, hardware.cores) + _CALL
    return {name: each / _HERTZ for name, each in cycles.items()}


def _instructions(table: Table, hardware: Hardware) -> dict[str, np.ndarray]:
    """Cycles on one core if all data were in the L1 cache. Each is what a further limit adds."""
    size, levels = table.element_bytes, np.arange(len(table.extent))[:, None]
    full = np.maximum(1, hardware.vector_bytes // size.max(axis=0))
    marked = table.marked("vectorize")
    plain = (table.stride[:, 0] <= 1).all(axis=0) & ~table.reduces[0] & (table.extent[0] >= 4)
    vector = marked | ((levels == 0) & plain & table.own[0])  # the compiler does easy ones unasked
    vector &= ~(vector & table.guarded).any(axis=0)
    width = table.product(vector)
    vectors = width // full + np.bitwise_count((width % full).astype(np.int32))
    lanes = width / vectors

    limit = np.maximum(table.unroll_limit, _SMALL_LOOP)
    small = table.through / np.where(marked.any(axis=0), width, 1) <= limit
    flat = (table.marked("vectorize", "unroll") | small) & table.live & ~table.marked("parallel")
    depth = (flat & table.own).argmin(axis=0)  # the first loop that stays a loop
    elements = np.where(depth > 0, at(table.inside, depth), lanes)
    steps = elements / lanes

    # Each distinct vector of a buffer is loaded once in the body; a strided one lane by lane.
    distinct = np.where(depth > 0, at(table.touched, depth - 1), np.maximum(table.reads, 1))
    stride = at(table.stride, vector.argmax(axis=0))
    together = np.where((stride == 1) & (depth > 0), lanes, 1)
    moves = distinct / together * np.where((stride > 1) & (lanes > 1), 2, 1) * (size > 0)
    moves *= np.where((stride > 1) & (depth == 0), lanes, 1)
    accumulators, loads = moves[0], moves[1:].sum(axis=0)

    # Accumulators stay in registers through the reduction loops directly around the body.
    kept = at(table.inside, ((levels >= depth) & ~table.reduces).argmax(axis=0))
    kept /= at(table.inside, depth)
    reduction = table.reads[0] > 0
    operands = np.where(table.reduces[0], 1, vectors)  # the vectors that are held beside them
    spilled = np.maximum(0, accumulators + np.minimum(operands, 2) - hardware.vector_registers)
    inner_reduction = table.product(table.reduces & (levels < depth))
    spills = reduction * spilled * np.where((kept > 1) | (inner_reduction > 1), 1, 0)
    spills *= np.where(table.reduces[0], 1, inner_reduction)

    multiplies, adds = table.count("float_mul"), table.count("float_add_sub")
    work = np.maximum(multiplies, adds) + table.count("float_compare", "select")
    work += 8 * table.count("float_div_mod") + 16 * table.count("float_math_call") * ~_branches(
        table
    )
    indexing = table.count("int_compare", "bool_op") + 3 * table.count("int_div_mod")
    branching = (table.guarded & (levels < np.maximum(depth, 1))).any(axis=0)
    arithmetic = steps * np.maximum(work, 0.5) / _PORTS
    chain = steps / accumulators * kept
    independent = np.maximum(accumulators, _WINDOW / chain)
    stores = accumulators / kept

    def ports(loaded: np.ndarray, stored: np.ndarray) -> np.ndarray:
        issued = (arithmetic * _PORTS + loaded + stored) / _ISSUE
        return np.maximum(issued, np.maximum(loaded / _PORTS, stored))

    reloads = loads + stores * reduction
    bounds = {
        "arithmetic": arithmetic * lanes / full,
        "empty vector lanes": arithmetic,
        "waiting for accumulators": reduction * steps * _LATENCY / independent,
        "loads and stores": ports(reloads, stores),
        "register spills": ports(reloads + spills, stores + spills),
    }
    cycles, total = {}, np.zeros_like(steps)
    for name, bound in bounds.items():
        cycles[name] = np.maximum(bound - total, 0)
        total = total + cycles[name]
    cycles["branches and index arithmetic"] = branching * steps * indexing / _ISSUE
    cycles["long unrolled code"] = total * np.clip((steps + loads) / _LONG_BODY - 0.25, 0, 1)
    cycles["loop overhead"] = 0.5 + 4 / at(table.extent, depth) + np.zeros_like(steps)
    return {name: each * (table.iterations / elements) for name, each in cycles.items()}


def _branches(table: Table) -> np.ndarray:
    """Whether the calls of a row are just the `if_then_else` of a boundary."""
    return table.count("int_compare") > 0


def _traffic(table: Table, hardware: Hardware) -> dict[str, np.ndarray]:
    """Cycles to fill each cache. A loop reuses its data if one iteration of it fits."""
    size, line = table.element_bytes[:, None], hardware.cache_line_bytes
    runs = table.touched / np.maximum(table.run, 1)
    run_bytes = np.ceil(table.run * size / line) * line
    held = runs * run_bytes
    pitch = at(table.stride, (runs > 1).argmax(axis=1)) * table.element_bytes
    apart = np.gcd(pitch.astype(np.int64), _PAGE).astype(np.float32)[:, None]
    crowded = runs * np.maximum(run_bytes, apart)
    caches = (
        (crowded, hardware.l1_bytes),
        (held, hardware.l2_bytes),
        (held, max(hardware.l3_bytes, hardware.l2_bytes)),
    )
    cycles = {}
    for (name, (rate, jump)), (occupied, capacity) in zip(_FILLS.items(), caches):
        fits = occupied.sum(axis=0) <= capacity
        level = np.minimum(fits.sum(axis=0), len(fits) - 1)
        fill = (at(held, level) / rate + at(runs, level) * jump).sum(axis=0)
        cycles[name] = fill * table.iterations / at(table.through, level) * ~fits[-1]
    return cycles
