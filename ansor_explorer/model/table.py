"""The loops and buffers of every statement of a population, as arrays.

The features and the analytic estimate are both arithmetic on this one table, so their cost hardly
depends on how many structures a population has.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from ..errors import StepError
from ..ir.bounds import Bounds
from ..ir.instructions import instruction_of
from ..ir.nest import Nest
from ..ir.sizes import Decisions
from .statements import MARKS, OPERATIONS, Geometry, Statement, study

Programs = Sequence[tuple[Nest, Decisions]]
SCOPES = ("global", "local", "shared")


@dataclass
class Table:
    """The last axis of every array is the row: one statement of one program.

    A level is one part of a loop; level 0 is the innermost. As in a simplified nest, levels of
    extent 1 are left out: they come last, as padding, and there is always one. Buffer 0 is the one
    written; buffers with elements of 0 bytes are padding.
    """

    owner: np.ndarray  # the program's index
    operations: np.ndarray  # (operation,): in one iteration, as `OPERATIONS` lists them
    allocated: np.ndarray  # elements of the written buffer that exist at one time
    allocations: np.ndarray  # how often: the product of the loops around the stage
    unroll_limit: np.ndarray
    # (8,): tails, vector maths, prefetches, chunks, transposes, streams, share masked, interleaved
    finishing: np.ndarray
    matrix: np.ndarray  # (3,): a matrix instruction's cycles, its iterations and its words, or 0

    element_bytes: np.ndarray  # (buffer,)
    reads: np.ndarray  # (buffer,): elements read in one iteration
    scope: np.ndarray  # (buffer,): an index into SCOPES
    met_at: np.ndarray  # (buffer,): the first level at which earlier statements touch it too
    met: np.ndarray  # (buffer,): how many of them do

    extent: np.ndarray  # (level,)
    mark: np.ndarray  # (level,): an index into MARKS
    loop: np.ndarray  # (level,): equal for the parts of one fused loop
    reduces: np.ndarray  # (level,)
    own: np.ndarray  # (level,): the loop is the stage's own, not a consumer's
    guarded: np.ndarray  # (level,): a branch, a division or a gather depends on it

    stride: np.ndarray  # (buffer, level): in elements; 0 where the loop does not index the buffer
    touched: np.ndarray  # (buffer, level): elements that this level and those inside it touch
    run: np.ndarray  # (buffer, level): how many of those lie side by side

    @cached_property
    def live(self) -> np.ndarray:
        return self.extent > 1

    @cached_property
    def through(self) -> np.ndarray:
        """(level,): the iterations of this level and those inside it."""
        return np.cumprod(self.extent, axis=0)

    @cached_property
    def inside(self) -> np.ndarray:
        """(level,): the iterations within one of this level."""
        return self.through / self.extent

    @property
    def iterations(self) -> np.ndarray:
        return self.through[-1]

    def marked(self, *marks: str) -> np.ndarray:
        found = np.logical_or.reduce([self.mark == MARKS.index(mark) for mark in marks])
        return found & self.live

    def product(self, levels: np.ndarray) -> np.ndarray:
        return np.where(levels, self.extent, np.float32(1)).prod(axis=-2)

    def count(self, *operations: str) -> np.ndarray:
        return self.operations[[OPERATIONS.index(name) for name in operations]].sum(axis=0)


def at(values: np.ndarray, level: np.ndarray) -> np.ndarray:
    """The entry at one level for each row, and for each buffer if either has that axis."""
    rows = np.arange(values.shape[-1])
    if values.ndim == 2:
        return values[level, rows]
    return values[np.arange(len(values))[:, None], level, rows]


def tabulate(programs: Programs) -> tuple[Table, np.ndarray]:
    """The table of these programs, and whether each one is valid: all its stages have one size."""
    groups: dict[Geometry, list[tuple[int, np.ndarray, Decisions]]] = {}
    studied: dict[int, tuple[Geometry, np.ndarray]] = {}
    for index, (nest, decisions) in enumerate(programs):
        geometry, marks = studied.get(id(nest)) or studied.setdefault(id(nest), study(nest))
        groups.setdefault(geometry, []).append((index, marks, decisions))

    statements = [(s, len(members)) for group, members in groups.items() for s in group.statements]
    table = _empty(
        buffers=max((len(s.accesses.tensors) for s, _ in statements), default=1),
        levels=max((len(s.levels) for s, _ in statements), default=0) + 1,
        rows=sum(count for _, count in statements),
    )
    valid, start = np.zeros(len(programs), bool), 0
    for geometry, members in groups.items():
        indices, all_marks, all_decisions = zip(*members)
        try:
            bounds = Bounds(geometry.nest, _stacked(geometry.decisions, all_decisions))
        except StepError:
            continue
        owners, marks = np.array(indices), np.array(all_marks).T
        valid[owners] = np.logical_not(bounds.ragged)
        for statement in geometry.statements:
            rows, depth = slice(start, start + len(members)), len(statement.levels)
            table.owner[rows] = owners
            table.mark[:depth, rows], table.loop[:depth, rows] = marks[:, :depth]
            _fill(table, rows, statement, bounds)
            start, marks = rows.stop, marks[:, depth:]
    return _simplified(table, start), valid


def _stacked(names: tuple[str, ...], decisions: Sequence[Decisions]) -> Decisions:
    if len(decisions) == 1:  # plain integers are quicker
        return decisions[0]
    return {
        name: np.array([each[name] for each in decisions]).reshape(len(decisions), -1).T
        for name in names
    }


def _empty(buffers: int, levels: int, rows: int) -> Table:
    def zeros(*shape: int, dtype: Any = np.float32) -> np.ndarray:
        return np.zeros((*shape, rows), dtype)

    return Table(
        owner=zeros(dtype=np.intp), operations=zeros(len(OPERATIONS)), allocated=zeros(),
        allocations=zeros(), unroll_limit=zeros(), finishing=zeros(8), matrix=zeros(3),
        element_bytes=zeros(buffers), reads=zeros(buffers), scope=zeros(buffers, dtype=np.int8),
        met_at=zeros(buffers, dtype=np.intp), met=zeros(buffers),
        extent=zeros(levels) + 1, mark=zeros(levels, dtype=np.int16),
        loop=zeros(levels, dtype=np.int16), reduces=zeros(levels, dtype=bool),
        own=zeros(levels, dtype=bool), guarded=zeros(levels, dtype=bool),
        stride=zeros(buffers, levels), touched=zeros(buffers, levels), run=zeros(buffers, levels),
    )  # fmt: skip


def _fill(table: Table, rows: slice, statement: Statement, bounds: Bounds) -> None:
    stage, accesses = statement.stage, statement.accesses
    depth, own, buffers = len(statement.levels), len(stage.parts), len(accesses.tensors)
    extent = table.extent[: depth + 1, rows]
    for key, level in statement.levels.items():
        extent[level] = 1 if level in statement.merged else bounds.extents[key]

    # steps[axis, level]: how far one iteration moves the axis. travel: all iterations up to there.
    axes = bounds.strides[stage.name]
    steps = np.zeros((len(axes), *extent.shape), np.float32)
    for axis, strides in enumerate(axes.values()):
        for key, step in strides.items():
            if key in statement.levels:
                steps[axis, statement.levels[key]] = abs(step)
    travel = np.cumsum(steps * (extent - 1), axis=1)
    _wrap_fused_axes(travel, statement, bounds)

    shape = np.ones((*accesses.spread.shape, extent.shape[1]), np.float32)
    tensors = [bounds.nest[name] for name in accesses.tensors]
    for buffer, tensor in enumerate(tensors):
        for dimension, each in enumerate(tensor.node.axes, -len(tensor.node.axes)):
            held = bounds.extents.get((tensor.name, each.name), each.extent)
            shape[buffer, dimension] = each.extent if tensor.beside else held
    widths = np.einsum("bda,alr->bdlr", accesses.slopes, travel) + accesses.spread[..., None, None]
    widths = np.minimum(np.floor(widths), shape[:, :, None])
    touched = widths.prod(axis=1)
    run, pitch = widths[:, -1], np.ones_like(shape)
    for dimension in reversed(range(shape.shape[1] - 1)):
        pitch[:, dimension] = pitch[:, dimension + 1] * shape[:, dimension + 1]
        run = np.where(run == pitch[:, dimension, None], run * widths[:, dimension], run)
    axis_strides = np.einsum("bda,bdr->bar", accesses.last_slopes, pitch)
    stride = np.einsum("bar,alr->blr", axis_strides, steps)
    for buffer, tensor in enumerate(tensors):
        if tensor.laid_out_for == stage.name:  # each loop steps over what those inside it touch
            moves, run[buffer] = stride[buffer] > 0, touched[buffer]
            stride[buffer, 0], stride[buffer, 1:] = moves[0], moves[1:] * touched[buffer, :-1]

    table.stride[:buffers, : depth + 1, rows] = stride
    table.touched[:buffers, :depth, rows] = touched[:, :-1]
    table.touched[:buffers, depth:, rows] = touched[:, -1:]
    table.run[:buffers, :depth, rows] = run[:, :-1]
    table.run[:buffers, depth:, rows] = run[:, -1:]
    table.reduces[:depth, rows] = statement.reduces[:, None]
    table.own[:own, rows] = True
    if accesses.guarded.any():
        table.guarded[: depth + 1, rows] = steps[accesses.guarded].any(axis=0)
    table.element_bytes[:buffers, rows] = accesses.element_bytes[:, None]
    table.reads[:buffers, rows] = accesses.reads[:, None]
    table.scope[:buffers, rows] = [[SCOPES.index(tensor.scope)] for tensor in tensors]
    table.met_at[:buffers, rows], table.met[:buffers, rows] = statement.earlier[..., None]
    table.operations[:, rows] = accesses.operations[:, None]
    table.allocated[rows] = pitch[0, 0] * shape[0, 0]
    lengths = [[axis.extent] for axis in stage.node.axes + stage.node.reduce_axes]
    chunks = max(bounds.nest[owner].chunks for owner, _ in (*statement.levels, (stage.name, "")))
    table.finishing[0, rows] = (travel[:, -1] >= np.reshape(lengths, (-1, 1))).sum(axis=0)
    table.finishing[1:4, rows] = [[stage.vector_math], [len(stage.prefetches)], [chunks]]
    table.finishing[4:7, rows] = [[stage.transposes], [stage.streams], [1 - statement.share]]
    table.finishing[7, rows] = stage.interleaved - 1
    if (entry := instruction_of(stage.node)) and entry.shape:
        table.matrix[:, rows] = [[entry.cycles], [prod(entry.shape)], [entry.shape.words]]
    table.allocations[rows] = extent[own:].prod(axis=0)
    owners = dict.fromkeys(owner for owner, _ in statement.levels)
    limited = [s for s in map(bounds.nest.__getitem__, owners) if s.unroll_limit is not None]
    table.unroll_limit[rows] = bounds.unroll_limit(limited[0]) if limited else 0


def _wrap_fused_axes(travel: np.ndarray, statement: Statement, bounds: Bounds) -> None:
    """The pieces of a fused loop move its innermost axis: carry the overflow to the others."""
    stage, own = statement.stage, len(statement.stage.parts)
    axes = list(bounds.strides[stage.name])
    for tiling in stage.tilings:
        if len(tiling.source) > 1 and set(tiling.source) <= set(axes):
            innermost = travel[axes.index(tiling.source[-1])]
            count = np.minimum(innermost, innermost[own - 1]) + 1
            innermost -= count - 1
            for axis in reversed(tiling.source):
                extent = np.asarray(bounds.extents[stage.name, axis], np.float32)
                travel[axes.index(axis)] += np.minimum(count, extent) - 1
                count = np.ceil(count / extent)


def _simplified(table: Table, rows: int) -> Table:
    """The first rows of the table, with each row's levels of extent 1 moved to the end."""
    live = table.extent[:, :rows] > 1
    levels, width = table.extent.shape
    position: np.ndarray = np.cumsum(live, axis=0) - live
    source = np.full((live.sum(axis=0).max(initial=0) + 1, rows), levels - 1)
    level, row = np.nonzero(live)
    source[position[level, row], row] = level
    source = source * width + np.arange(rows)

    columns = {}
    by_level = ("extent", "mark", "loop", "reduces", "own", "guarded", "stride", "touched", "run")
    for field in fields(table):
        values = getattr(table, field.name)
        if field.name in by_level:
            columns[field.name] = values.reshape(*values.shape[:-2], -1).take(source, axis=-1)
        else:
            columns[field.name] = values[..., :rows]
    simplified = Table(**columns)
    simplified.met_at = at(position, simplified.met_at)
    simplified.stride *= simplified.live
    return simplified
