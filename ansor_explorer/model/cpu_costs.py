"""Where a statement's time goes on a CPU.

The *body* is the straight code that is left of the inner loops once they are vectorised and
unrolled. Its instructions, the chains between them and the traffic of each cache set the time.
"""

from typing import NamedTuple

import numpy as np

from ..ir.hardware import UNROLLED_VECTORS, Hardware
from . import cpu
from .table import Table, at

_WINDOW = 24  # arithmetic instructions that a core looks ahead over
_DIVIDE, _FUNCTION, _INTEGER_PRODUCT = 8, 16, 3  # in multiply-adds
_SMALL_LOOP = 16  # statements up to which the compiler unrolls unasked
_UNASKED = 1.3  # what it costs to leave vectorising to the compiler, which does not always oblige
_HOISTED = 0.1  # the share of tests that is left in a loop, if they hold for whole vectors
_LONG_BODY = 2000  # instructions that the core keeps decoded
_LAUNCH, _ENTER, _CALL = 4000, 8, 100  # cycles: to start threads, a stage's loops, the function


def cpu_seconds(table: Table, hardware: Hardware) -> dict[str, np.ndarray]:
    """The seconds that each cause adds to each row."""
    cycles = _instructions(table, hardware)
    busy = sum(cycles.values())
    for cache, fetched in traffic(table, hardware).items():
        overlapped = np.hypot(busy, cpu.fill_cycles(cache, *fetched))  # in part
        cycles[f"{cache} misses"], busy = overlapped - busy, overlapped
    parallel = table.marked("parallel")
    tasks = table.product(parallel)
    cycles["idle threads"] = busy * (np.ceil(tasks / hardware.cores) * hardware.cores / tasks - 1)
    task = len(parallel) - 2 - parallel[::-1].argmax(axis=0)  # inside the outermost parallel loop
    gaps = (at(table.touched[0] / np.maximum(table.run[0], 1), task) - 1) * (task >= 0)
    cycles["rows that cores share"] = gaps * (tasks > 1) * (hardware.cores - 1) * cpu.SHARED_ROW
    cycles = {
        name: each * (1 - table.finishing[6]) / hardware.cores for name, each in cycles.items()
    }

    launches = table.iterations / at(table.through, parallel.argmax(axis=0)) // tasks
    starts_threads = (parallel & table.own).any(axis=0) & (hardware.cores > 1)
    cycles["launches"] = starts_threads * np.maximum(launches, 1) * _LAUNCH + _CALL
    return {name: each / cpu.HERTZ for name, each in cycles.items()}


class Body(NamedTuple):
    depth: np.ndarray  # the first level that stays a loop
    elements: np.ndarray  # iterations of the statement in one pass
    lanes: np.ndarray  # of them in one instruction
    moves: np.ndarray  # (buffer,): instructions that would load what one pass touches
    slack: np.ndarray  # above 1 where the compiler made the vectors


def straight_code(table: Table, full: np.ndarray) -> Body:
    levels, marked = np.arange(len(table.extent))[:, None], table.marked("vectorize")
    small = table.through / table.product(marked) <= np.maximum(table.unroll_limit, _SMALL_LOOP)
    flat = (table.marked("vectorize", "unroll") | small) & table.live & ~table.marked("parallel")
    depth = (flat & table.own).argmin(axis=0)

    plain = (table.stride <= 1).all(axis=0) & (table.stride[0] == 1) & (table.extent >= 4)
    plain &= (levels <= depth) & table.own & ~marked.any(axis=0)
    vector = marked | plain
    vector &= ~(vector & table.guarded).any(axis=0) | marked
    level, width = vector.argmax(axis=0), table.product(vector)
    lanes = width / (width // full + np.bitwise_count((width % full).astype(np.int32)))
    across_passes = np.where(level == depth, lanes, 1)  # the loop around the body is the vector

    # Each distinct vector of a buffer is loaded once; a strided one lane by lane, and put together.
    distinct = np.where(depth > 0, at(table.touched, depth - 1), np.maximum(table.reads, 1))
    visited = table.product((table.stride > 0) & (levels < depth)) * np.maximum(table.reads, 1)
    distinct = np.minimum(distinct, visited)  # a stride leaves gaps in what is touched
    stride = at(table.stride, level) * (lanes > 1)
    strided = across_passes * np.where(table.finishing[4], (1 + np.log2(full)) / lanes, 2)
    per_element = np.select([stride == 0, stride <= 1], [1, across_passes / lanes], strided)
    moves = distinct * per_element * (table.element_bytes > 0)
    slack = np.where((vector & plain).any(axis=0), _UNASKED, 1)
    return Body(depth, at(table.inside, depth) * across_passes, lanes, moves, slack)


def _instructions(table: Table, hardware: Hardware) -> dict[str, np.ndarray]:
    """Cycles on one core if all data were in the L1 cache. Each is what a further limit adds."""
    full = np.maximum(1, hardware.vector_bytes // table.element_bytes.max(axis=0))
    body = straight_code(table, full)
    in_body = np.arange(len(table.extent))[:, None] < body.depth
    steps, accumulators, loads = body.elements / body.lanes, body.moves[0], body.moves[1:].sum(0)

    # Accumulators stay in registers through the reduction loops directly around the body.
    reduction = table.reads[0] > 0
    kept = at(table.inside, (~in_body & ~table.reduces).argmax(axis=0))
    kept /= at(table.inside, body.depth)
    updates = table.product(table.reduces & in_body)  # of one accumulator in a pass
    outermost = np.where(table.reduces & in_body, table.through, 0).max(axis=0)
    at_once = np.where(kept > 1, accumulators, accumulators * outermost / body.elements)
    spills = np.clip(1 - (hardware.vector_registers - 2) / np.maximum(at_once, 1), 0, 1) * steps
    independent = np.maximum(at_once, _WINDOW / (updates * kept))
    stores = accumulators / kept

    tests = table.count("int_compare", "bool_op")  # with which a call is just an `if_then_else`
    work = np.maximum(table.count("float_mul"), table.count("float_add_sub"))
    integers = (work == 0) & reduction & (table.count("int_mul") > 0)
    work += integers * _INTEGER_PRODUCT
    work += table.count("float_compare", "select") + _DIVIDE * table.count("float_div_mod")
    work += _FUNCTION * table.count("float_math_call") * (tests == 0)
    arithmetic = steps * np.maximum(work, 0.5) * body.slack
    loads = loads + stores * reduction
    cycles = cpu.body_cycles(arithmetic, reduction * steps / independent, loads, stores, spills)
    total, useful = sum(cycles.values()), np.minimum(body.lanes / full / body.slack, 1)
    cycles["empty SIMD lanes"] = cycles["arithmetic"] * (1 - useful)
    cycles["arithmetic"] *= useful
    branching = (table.guarded & in_body).any(axis=0) | table.guarded[0]
    indexing = tests * np.where(table.guarded[0], 1, _HOISTED) + 3 * table.count("int_div_mod")
    vectors_between = np.where(table.guarded[0], 1, table.extent[0] / body.lanes)
    cycles["branches and indices"] = branching * steps / vectors_between * indexing / cpu.ISSUE
    vectors = table.product(table.marked("vectorize")) / full
    code = (steps + loads) / np.where(vectors > UNROLLED_VECTORS, vectors, 1)
    cycles["long unrolled code"] = total * np.clip(code / _LONG_BODY - 0.25, 0, 1)
    cycles["loop overhead"] = reduction * stores + cpu.LOOP + 4 / at(table.extent, body.depth)
    if (in_tiles := (table.matrix[2] == updates) & (kept > 1)).any():  # the unit has the registers
        busy = np.ceil(body.elements / np.maximum(table.matrix[1], 1)) * table.matrix[0]
        own = {"arithmetic": busy, "loads and stores": busy / 4, "loop overhead": stores}
        cycles = {name: np.where(in_tiles, own.get(name, 0), x) for name, x in cycles.items()}
    cycles = {name: each * (table.iterations / body.elements) for name, each in cycles.items()}
    return cycles | {"loop overhead": cycles["loop overhead"] + table.allocations * _ENTER}


def traffic(table: Table, hardware: Hardware) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The bytes that each row fetches into each cache in a call, and in how many runs.

    A loop reuses its data if one iteration of it fits. What fits whole stays from call to call.
    """
    size, line = table.element_bytes[:, None], hardware.cache_line_bytes
    runs = table.touched / np.maximum(table.run, 1)
    run_bytes = np.ceil(table.run * size / line) * line
    held = runs * run_bytes
    pitch = at(table.stride, (runs > 1).argmax(axis=1))[:, None] * size
    taken = cpu.bytes_taken(runs, run_bytes, pitch, line).sum(axis=0)
    fitting = {
        "L1": (taken <= hardware.l1_bytes) | (table.through <= 4 * table.matrix[1]),  # or registers
        "L2": taken <= hardware.l2_bytes,
        "L3": held.sum(axis=0) <= max(hardware.l3_bytes, hardware.l2_bytes),
    }
    fetched = {}
    for cache, fits in fitting.items():
        level = np.minimum(fits.sum(axis=0), len(fits) - 1)
        times = table.iterations / at(table.through, level) * ~fits[-1]
        fetched[cache] = at(held, level).sum(axis=0) * times, at(runs, level).sum(axis=0) * times
    return fetched
