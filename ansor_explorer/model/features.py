"""Ansor's 164 features of each statement and eight of ours, for a whole population at once.

There is one row for each stage that has loops; a reduction's initialisation shares the row of its
update. Every value but a flag is stored as log2(1 + x).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..ir.hardware import Hardware
from ..ir.nest import BINDINGS
from .statements import OPERATIONS
from .table import Programs, Table, at, tabulate


class Feature(NamedTuple):
    name: str
    group: str  # in plain words; a prediction is explained by group


_MARKED = {"vectorize": "vectorisation", "unroll": "unrolling", "parallel": "parallelism"}
_OF_MARKED_LOOPS = (
    "count",  # how many loops around the statement have the mark
    "product",  # of their extents; 0 if there are none
    "innermost",  # the extent of the innermost of them
    # Flags for where they are. As in the original, only "none" and "mixed" are ever set.
    "none", "inner_space", "middle_space", "outer_space",
    "inner_reduce", "middle_reduce", "outer_reduce", "mixed",
)  # fmt: skip
_BUFFERS = 5  # those with the most lines, then the most bytes, in that order
_OF_A_BUFFER = {
    "read": "memory traffic",  # three flags: how the statement uses it
    "write": "memory traffic",
    "read_write": "memory traffic",
    "bytes": "memory traffic",  # iterations × element size
    "unique_bytes": "working set",  # the region that all the loops touch
    "lines": "memory traffic",  # cache lines entered, counting each visit
    "unique_lines": "working set",
    "loop_reuse": "data reuse",  # flag: some loop does not index it, so its iterations share data
    "serial_reuse": "data reuse",  # flag: before that, a loop holds an earlier statement on it
    "no_reuse": "data reuse",
    "reuse_distance_iterations": "reuse distance",  # between two uses of an element
    "reuse_distance_bytes": "reuse distance",  # what all buffers touch meanwhile
    "reuse_count": "data reuse",  # that loop's extent, or the number of earlier statements
    "bytes_per_reuse": "memory traffic",  # the four sizes over the count; doubled with no reuse
    "unique_bytes_per_reuse": "working set",
    "lines_per_reuse": "memory traffic",
    "unique_lines_per_reuse": "working set",
    "stride": "access stride",  # of the innermost loop, in elements; 0 if it does not index it
}
_SAMPLES = 10

FEATURES = (
    # Operations on the right-hand side, indices included, × iterations. "mad" is always 0.
    *(Feature(op, "arithmetic" if "float" in op else "index arithmetic") for op in OPERATIONS),
    *(Feature(f"{m}_{name}", group) for m, group in _MARKED.items() for name in _OF_MARKED_LOOPS),
    Feature("is_gpu", "GPU threads"),
    # The extent bound to each GPU index; 1 if there is none.
    *(Feature(name, "GPU blocks" if "block" in name else "GPU threads") for name in BINDINGS),
    *(Feature(f"buffer{b}_{n}", g) for b in range(_BUFFERS) for n, g in _OF_A_BUFFER.items()),
    # Float operations for each byte touched, in the loops that do 10%, 20%, ... of the operations
    # on a logarithmic scale.
    *(Feature(f"intensity_{n}", "arithmetic intensity") for n in range(1, _SAMPLES + 1)),
    Feature("allocation_bytes", "temporary buffers"),  # of the buffer that it writes
    Feature("allocation_elements", "temporary buffers"),  # over all the times that it is allocated
    Feature("allocation_outer", "temporary buffers"),  # how many times that is
    Feature("allocation_inner", "temporary buffers"),  # the iterations for each time
    Feature("iterations", "loop structure"),
    Feature("loops", "loop structure"),  # around the statement
    Feature("unroll_limit", "unrolling"),  # the auto_unroll_max_step in force
    # Ours: the steps that finish a program on a CPU.
    Feature("tails", "tails"),  # the axes along which its loops run past the tensor
    Feature("vector_math", "vectorisation"),  # a flag
    Feature("prefetches", "prefetching"),  # the tensors that it asks for ahead
    Feature("chunks", "parallelism"),  # of the parallel loop around it; 0 for equal parts
    Feature("transposes", "vectorisation"),
    Feature("streams", "streaming stores"),
    Feature("masked", "masks"),  # the share of its iterations that it skips
    Feature("interleaved", "vectorisation"),  # the vectors beside the first
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Features:
    """The rows of some programs, in the programs' order."""

    rows: np.ndarray  # float32, one column for each of FEATURES
    owner: np.ndarray  # the program of each row
    valid: np.ndarray  # for each program: whether every stage of it has one size

    def __len__(self) -> int:
        return len(self.valid)

    def take(self, indices: Sequence[int] | np.ndarray) -> Features:
        """The features of these programs, in this order."""
        chosen = np.asarray(indices, np.intp)
        all_counts = np.bincount(self.owner, minlength=len(self))
        ends, counts = np.cumsum(all_counts)[chosen], all_counts[chosen]
        owner = np.repeat(np.arange(len(chosen)), counts)
        rows = np.arange(len(owner)) + (ends - np.cumsum(counts))[owner]
        return Features(self.rows[rows], owner, self.valid[chosen])

    @staticmethod
    def concatenate(parts: Sequence[Features]) -> Features:
        starts = np.cumsum([0, *map(len, parts)])
        return Features(
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.owner + start for part, start in zip(parts, starts)]),
            np.concatenate([part.valid for part in parts]),
        )


def extract(programs: Programs, hardware: Hardware) -> Features:
    """The features of programs, each given as a nest and the decisions that fill its blanks."""
    table, valid = tabulate(programs)
    order = np.argsort(table.owner, kind="stable")
    rows = np.ascontiguousarray(columns_of(table, hardware).T[order])
    return Features(rows, table.owner[order], valid)


def columns_of(table: Table, hardware: Hardware) -> np.ndarray:
    """(feature, row)"""
    columns = np.empty((len(FEATURES), len(table.owner)), np.float32)
    for column, values in zip(columns, _columns(table, hardware), strict=True):
        column[:] = values
    return np.log2(columns + 1, out=columns)  # which leaves a flag as it is


def _columns(table: Table, hardware: Hardware) -> Iterator[np.ndarray | int]:
    yield from table.operations * table.iterations
    starts_loop = table.live.copy()
    starts_loop[1:] &= table.loop[1:] != table.loop[:-1]
    for mark in _MARKED:
        marked = table.marked(mark)
        some = np.logical_or.reduce(marked)
        innermost = marked & (table.loop == at(table.loop, marked.argmax(axis=0)))
        yield (marked & starts_loop).sum(axis=0)
        yield from (table.product(marked) * some, table.product(innermost) * some)
        yield from (~some, 0, 0, 0, 0, 0, 0, some)
    is_gpu = hardware.kind == "gpu"
    yield is_gpu
    yield from (table.product(table.marked(binding)) if is_gpu else 1 for binding in BINDINGS)

    footprint = np.einsum("blr,br->lr", table.touched, table.element_bytes)
    yield from _buffers(table, footprint, hardware.cache_line_bytes)
    yield from _intensity(table, footprint)
    yield from (table.allocated * table.element_bytes[0], table.allocated * table.allocations)
    yield from (table.allocations, table.iterations / table.allocations)
    yield from (table.iterations, starts_loop.sum(axis=0), table.unroll_limit)
    yield from table.finishing


def _buffers(table: Table, footprint: np.ndarray, line: int) -> Iterator[np.ndarray | int]:
    size, indexes = table.element_bytes, table.stride > 0
    total = table.iterations * size
    unique = table.touched[:, -1] * size
    first = indexes.argmax(axis=1)
    share = np.minimum(1, at(table.stride, first) * size / line)
    lines = np.maximum(1, table.iterations / at(table.inside, first) * share)
    unique_lines = np.maximum(1, unique / np.clip(table.run[:, -1] * size, 1, line))

    idle = indexes.argmin(axis=1)  # the first loop that does not index it, or else the padding
    serial = (table.met > 0) & (table.met_at < idle)
    loop = ~serial & at(table.live, idle)
    level = np.where(serial, table.met_at, idle)
    extent = at(table.extent, level)
    within = np.where(level > 0, at(footprint, level - 1), size.sum(axis=0))
    count = serial * table.met + loop * extent
    iterations = serial * at(table.touched, level) / extent + loop * at(table.inside, level)
    distance = serial * at(footprint, level) / extent + loop * within

    written, read = np.zeros_like(loop), table.reads > 0
    written[0] = True
    sizes = total, unique, lines, unique_lines
    shared_by = np.where(count > 0, count, np.float32(0.5))
    values = np.array(
        [
            *(~written, written & ~read, written & read, *sizes),
            *(loop, serial, ~loop & ~serial, iterations, distance, count),
            *(each / shared_by for each in sizes),
            table.stride[:, 0],
        ],
        np.float32,
    )
    values *= size > 0
    ranks = np.lexsort((-total, -lines * (size > 0)), axis=0)[:_BUFFERS]
    for rank in ranks:
        yield from values[:, rank, np.arange(len(rank))]
    yield from [0] * (len(_OF_A_BUFFER) * (_BUFFERS - len(ranks)))


def _intensity(table: Table, footprint: np.ndarray) -> Iterator[np.ndarray]:
    """Each level is a point (operations, operations per byte); sample the line through them."""
    each = table.count(*(name for name in OPERATIONS if name.startswith("float")))
    operations = np.maximum(each, 1) * table.through
    x, y = np.log2(operations), operations / footprint
    for sample in range(1, _SAMPLES + 1):
        wanted = x[-1] * np.float32(sample / _SAMPLES)
        after = (x < wanted).sum(axis=0)
        before = np.maximum(after - 1, 0)
        x0, y0 = at(x, before), at(y, before)
        along = (wanted - x0) / np.maximum(at(x, after) - x0, np.float32(1e-6))
        yield (y0 + along * (at(y, after) - y0)) * (each > 0)
