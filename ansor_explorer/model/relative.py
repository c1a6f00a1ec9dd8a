"""Features of each statement relative to the hardware, so that what is learned from them travels.

Sizes are in vectors, registers, caches and cores. The estimate's own causes come first: the model
learns where those are too high or too low.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..ir.hardware import PAGE, Hardware
from .cpu_costs import cpu_seconds, straight_code, traffic
from .features import FEATURES, columns_of
from .gpu_costs import gpu_seconds
from .table import Programs, Table, at, tabulate

_FINISHING = "tails vector_math prefetches chunks transposes streams masked interleaved"
_OPERATIONS = (
    "float_mul", "float_add_sub", "float_div_mod", "float_compare", "float_math_call", "select",
    "int_compare", "int_div_mod",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Statements:
    """The statements of one program."""

    rows: np.ndarray  # (statement, feature)
    seconds: np.ndarray  # (statement,): by the estimate
    names: tuple[str, ...]  # of the features


def describe(programs: Programs, hardware: Hardware) -> Sequence[Statements | None]:
    """None for a program that is not valid."""
    table, valid = tabulate(programs)
    if not (valid.any() and len(table.owner)):
        return [None] * len(programs)
    on_cpu = hardware.kind == "cpu"
    causes = (cpu_seconds if on_cpu else gpu_seconds)(table, hardware)
    seconds = np.maximum(np.sum([*causes.values()], axis=0), 1e-12)
    columns = {cause: each / seconds for cause, each in causes.items()}
    if on_cpu:
        columns |= _on_a_cpu(table, hardware, seconds)
    else:
        columns |= zip((feature.name for feature in FEATURES), columns_of(table, hardware))
    rows, order = (
        np.array([*columns.values()], np.float32).T,
        np.argsort(table.owner, kind="stable"),
    )
    ends = np.cumsum(np.bincount(table.owner, minlength=len(programs)))
    names = tuple(columns)
    return [
        Statements(rows[own], seconds[own], names) if ok and len(own) else None
        for ok, own in zip(valid, np.split(order, ends[:-1]))
    ]


def _on_a_cpu(
    table: Table, hardware: Hardware, seconds: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    size, line = table.element_bytes, hardware.cache_line_bytes
    full = np.maximum(1, hardware.vector_bytes // size.max(axis=0))
    vectors, body = table.iterations / full, straight_code(table, full)
    yield "seconds for a vector", seconds * hardware.cores / vectors
    yield "share of the program", seconds / np.bincount(table.owner, seconds)[table.owner]
    yield from ((name, table.count(name)) for name in _OPERATIONS)
    yield "reduces", table.reads[0]
    yield "reads", table.reads[1:].sum(axis=0)
    yield "buffers", (size > 0).sum(axis=0)

    steps = body.elements / body.lanes
    yield "lanes in use", body.lanes / full
    yield "vectors in the vector loop", table.product(table.marked("vectorize")) / full
    yield "vectorised by the compiler", body.slack
    yield "unrolled", table.product(table.marked("unroll"))
    yield "unroll limit", table.unroll_limit
    yield "statements in the body", steps
    yield "registers for results", body.moves[0] / hardware.vector_registers
    yield "loads for a statement", body.moves[1:].sum(axis=0) / steps
    for outwards, name in enumerate(("innermost loop", "loop", "next loop")):
        level = np.minimum(body.depth + outwards - 1, len(table.extent) - 1) * (outwards > 0)
        stride, run = at(table.stride, level[None]) * size, at(table.run, level[None]) * size
        yield f"{name}: extent", at(table.extent, level)
        yield f"{name}: reduces", at(table.reduces, level)
        yield f"{name}: branches", at(table.guarded, level)
        yield f"{name}: stride written", stride[0] / line
        yield f"{name}: longest stride read", stride[1:].max(axis=0, initial=0) / line
        yield (
            f"{name}: conflicts",
            np.gcd(stride.astype(np.int64) + (stride == 0), PAGE).max(axis=0),
        )
        yield f"{name}: run written", run[0] / line
        yield f"{name}: L1 touched", _held(table, level) / hardware.l1_bytes

    parallel, own = table.marked("parallel"), np.maximum(table.own.sum(axis=0) - 1, 0)
    pitch = (table.stride[0] * size[0]).astype(np.int64)
    alignment = np.where(table.stride[0] > 1, np.gcd(pitch, line), line).min(axis=0)
    yield "alignment of rows written", alignment / hardware.vector_bytes
    yield "tasks for a core", parallel.any(axis=0) * table.product(parallel) / hardware.cores
    yield "starts threads", (parallel & table.own).any(axis=0)
    yield "vectors for each entry", vectors / table.allocations
    yield "inside another stage", table.allocations > 1
    yield "L1 allocated", table.allocated * size[0] / hardware.l1_bytes
    yield "L2 touched for each entry", _held(table, own) / hardware.l2_bytes
    whole = (table.touched[:, -1] * size).sum(axis=0)
    yield "L2 touched", whole / (hardware.l2_bytes * hardware.cores)
    yield "L3 touched", whole / max(hardware.l3_bytes, hardware.l2_bytes)
    for cache, (fetched, runs) in traffic(table, hardware).items():
        yield f"vectors into {cache} for a vector", fetched / hardware.vector_bytes / vectors
        yield f"lines in a run into {cache}", fetched / line / np.maximum(runs, 1)
    for name, values in zip(_FINISHING.split(), table.finishing, strict=True):
        yield name, values / (hardware.cores if name == "chunks" else 1)


def _held(table: Table, level: np.ndarray) -> np.ndarray:
    return (at(table.touched, level[None]) * table.element_bytes).sum(axis=0)
