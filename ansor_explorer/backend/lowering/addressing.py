"""Every axis and every address of a program, in terms of its loops' variables."""

from __future__ import annotations

from collections.abc import Container
from itertools import chain
from math import prod
from typing import NamedTuple

from ...errors import StepError
from ...ir.bounds import Bounds
from ...ir.expr import (
    Cast,
    Const,
    Expr,
    Read,
    Var,
    dtype_bytes,
    reads,
    rewrite,
    substitute,
    variables,
)
from ...ir.formulas import LARGEST, Open, is_never_negative, size_variable
from ...ir.graph import Axis
from ...ir.hardware import PAGE, UNROLLED_VECTORS, Hardware
from ...ir.indices import (
    Terms,
    affine,
    division,
    flattened,
    index_op,
    linear,
    number,
    summed,
    unfused,
)
from ...ir.instructions import WORD, instruction_of
from ...ir.layout import Dimension, layout, stored_shape
from ...ir.narrow import as_one_read
from ...ir.nest import BLOCKS, THREADS, Loop, Nest, Stage
from ...ir.open_sizes import symbolic
from ...ir.simplify import TRUE, Ranges, below
from ...ir.sizes import ceil_div
from ...ir.time_loops import kept, owner
from .recurrences import in_window


class Counter(NamedTuple):
    """One loop of the lowered program. All loops bound to one GPU index share its variable."""

    var: str
    kind: str
    extent: int
    part: str = ""  # if it counts just this part of a fused loop with open extents
    digit: Expr | None = None  # its one value, if the counter before it runs through all parts


class Placed(NamedTuple):
    """A stage: what its loops count, and the region of its tensor that its buffer holds."""

    counters: dict[Loop, tuple[Counter, ...]]
    ranges: Ranges  # of its own loops and those around it, where the guards hold
    axes: dict[str, Expr]
    guards: list[Expr]  # where one fails, an iteration overhangs
    origin: dict[str, Expr]
    dimensions: list[Dimension]
    masks: list[tuple[Expr, bool]]  # its `Needs`, as tests of the counters

    @property
    def size(self) -> int:
        return prod(dimension.extent for dimension in self.dimensions)


class Addressing:
    def __init__(self, nest: Nest, hardware: Hardware) -> None:
        nest = symbolic(nest)
        self.nest, self.hardware, self.bounds = nest, hardware, Bounds(nest)
        self.sizes = [size_variable(size.name).name for size in nest.graph.sizes]
        used = (instruction_of(stage.node) for stage in nest.computed)
        self.has_matrices = any(entry and entry.shape for entry in used)
        self.placed: dict[str, Placed] = {}
        for stage in reversed(nest.stages):
            if stage.has_loops:
                self._place(stage)

    def value(self, stage: Stage, expr: Expr) -> Expr:
        """An expression of the stage's axes as one of its loops, which reads flat buffers."""
        expr = rewrite(expr, self._whole_word)
        flat = rewrite(self._in_loops(stage.name, expr), self._addressed)
        return self.placed[stage.name].ranges.value(flat)

    def _whole_word(self, expr: Expr) -> Expr:
        """One read, of another type than its tensor's, if the buffer's rows are whole words."""
        if not (read := as_one_read(expr)):
            return expr
        node, placed = self.nest[read.tensor].node, self.placed.get(read.tensor)
        depth, last = WORD // dtype_bytes(node.dtype), node.axes[-1]
        if placed is None:
            return expr if last.extent % depth else read
        (terms, start), stage = affine(placed.origin[last.name]), self.nest[read.tensor]
        lengths = placed.dimensions[-1].extent, start, *(step for _, step in terms)
        plain = not (stage.laid_out_for or node.is_recurrent)
        return read if plain and not any(n % depth for n in lengths) else expr

    def _in_loops(self, stage: str, expr: Expr) -> Expr:
        dtype, axes = self.nest.graph.index_dtype, self.placed[stage].axes
        return substitute(expr, {axis: Cast((index,), dtype) for axis, index in axes.items()})

    def _addressed(self, read: Expr) -> Expr:
        if not isinstance(read, Read):
            return read
        read = in_window(self.nest, read)
        node, placed = self.nest[read.tensor].node, self.placed.get(read.tensor)
        origins = [*placed.origin.values()] if placed else []
        shape = [each.extent for each in placed.dimensions] if placed else [*node.shape]
        if (depth := dtype_bytes(read.dtype) // dtype_bytes(node.dtype)) > 1:
            shape[-1] //= depth
            origins[-1:] = [index_op("//", origin, depth) for origin in origins[-1:]]
        if placed is None:
            return Read(node.name, (flattened(read.args, shape),), read.dtype)
        local = {a.name: index_op("-", i, at) for a, i, at in zip(node.axes, read.args, origins)}
        digits = []
        for axis, stride, extent in placed.dimensions:
            digit = index_op("//", local[axis], stride) if stride > 1 else local[axis]
            outermost = not any(d.axis == axis and d.stride > stride for d in placed.dimensions)
            digits.append(digit if outermost else index_op("floormod", digit, extent))
        return Read(node.name, (flattened(digits, shape),), read.dtype)

    def _place(self, stage: Stage) -> None:
        name, bounds, node = stage.name, self.bounds, stage.node
        counters = {loop: self._counters(stage, loop) for loop in stage.loops}
        around = [c for s, x in self.nest.loops_around(name) for c in self.placed[s].counters[x]]
        every = chain(around, *counters.values())
        ranges = Ranges.of((Axis(each.var, each.extent) for each in every), bool(self.sizes))
        together = (*THREADS, "vthread") if stage.scope == "shared" else ()
        fixed = {counter.var for counter in around if counter.kind not in together} | {*self.sizes}
        held = stored_shape(bounds, stage)
        origin: dict[str, Expr] = dict.fromkeys(held, number(0))
        if stage.site:
            held = {axis: bounds.extents[name, axis] for axis in held}
            origin = {axis: self._origin(stage, at, fixed) for at, axis in enumerate(held)}

        # From the loops back through the splits: the pieces count through one index each time.
        parts: dict[str, Expr] = {}
        wanted = []
        for loop, own in counters.items():
            apart = any(counter.part for counter in own)
            for names in [(part,) for part in loop.parts] if apart else [loop.parts]:
                digits = [c for c in own if c.part in names or not apart]
                index = flattened([Var(c.var) for c in digits], [c.extent for c in digits])
                fused = [Axis(part, bounds.extents[name, part]) for part in names]
                parts |= unfused(index, fused)
                wanted.append(below(index, prod(axis.extent for axis in fused)))
        for tiling in reversed(stage.tilings):
            extents = [bounds.extents[name, piece] for piece in tiling.pieces]
            index = flattened([parts[piece] for piece in tiling.pieces], extents)
            source = [Axis(part, bounds.extents[name, part]) for part in tiling.source]
            parts |= unfused(index, source)
            room = held.get("@".join(tiling.source), prod(axis.extent for axis in source))
            wanted.append(below(index, room))

        axes = {}
        for axis in node.axes + node.reduce_axes:
            axes[axis.name] = index = index_op(
                "+", origin.get(axis.name, number(0)), parts[axis.name]
            )
            wanted.append(below(number(-1), index))
            wanted += [] if axis.name in bounds.padded_axes(stage) else [below(index, axis.extent)]
        guards = []
        for test in wanted:  # each holds for the later ones, and for the statement
            if (guard := ranges.value(test)) != TRUE:
                guards.append(guard)
                ranges = ranges.assuming(guard)
        if stage.beside:  # an output is stored whole
            held, origin = stored_shape(bounds, stage), dict.fromkeys(held, number(0))
        needs = self.nest.needed.get(name, {})
        masks = [(ranges.value(substitute(test, axes)), unread) for test, unread in needs.items()]
        dimensions = layout(bounds, stage, kept(self.nest, stage, held))
        if stage.site and not (stage.beside or stage.laid_out_for) and self.hardware.kind == "cpu":
            dimensions = self._with_aligned_rows(dimensions, node.dtype)
        self.placed[name] = Placed(counters, ranges, axes, guards, origin, dimensions, masks)

    def _with_aligned_rows(self, dimensions: list[Dimension], dtype: str) -> list[Dimension]:
        """Long rows start on a vector, and never a whole page apart, where they would conflict."""
        lanes, real = self.hardware.lanes(dtype), [each for each in dimensions if each.extent > 1]
        if len(real) < 2 or real[-1].extent < 4 * lanes:
            return dimensions
        pitch = ceil_div(real[-1].extent, lanes) * lanes
        line = self.hardware.cache_line_bytes // dtype_bytes(dtype)
        if isinstance(pitch, Open):  # an odd number of lines
            pitch = (real[-1].extent + line - 1) // (2 * line) * 2 * line + line
        elif pitch * dtype_bytes(dtype) % (PAGE // 2) == 0:
            pitch += line
        return [each._replace(extent=pitch) if each == real[-1] else each for each in dimensions]

    def _counters(self, stage: Stage, loop: Loop) -> tuple[Counter, ...]:
        kind, extent = loop.annotation, self.bounds.extent(stage.name, loop)
        var = kind if kind in (*BLOCKS, *THREADS) else f"{owner(stage, loop)} {loop.name}"
        inner = stage.loops[stage.loops.index(loop) :]
        holds = any(self.nest.attached_at(stage.name, each) for each in inner)
        if kind == "vectorize" and extent > 1 and holds:
            raise StepError(f"no stage can sit inside {loop.name}, a vector loop of {stage.name}.")
        parts = [Axis(part, self.bounds.extents[stage.name, part]) for part in loop.parts]
        *outer, last = [part for part in parts if part.extent > 1] or parts
        if not (outer and isinstance(extent, Open)):
            return self._in_vectors(stage, Counter(var, kind, extent))
        # Dividing by an open extent is slow, and hides which tiles are whole.
        own = [Counter(f"{var}/{part.name}", "", part.extent, part.name) for part in (*outer, last)]
        if kind != "parallel":
            return (*own[:-1], *self._in_vectors(stage, own[-1]._replace(kind=kind)))
        rest: Expr = Var(var)
        for at in reversed(range(len(own))):
            own[at] = own[at]._replace(digit=index_op("%", rest, own[at].extent) if at else rest)
            rest = index_op("/", rest, own[at].extent)
        return (Counter(var, kind, extent), *own)

    def _in_vectors(self, stage: Stage, whole: Counter) -> tuple[Counter, ...]:
        """LLVM handles an overlong vector badly, so a long vector loop becomes a row of them."""
        lanes = self.hardware.lanes(stage.node.dtype) * stage.interleaved
        if whole.kind == "unroll" and isinstance(whole.extent, Open):
            raise StepError(f"a loop of {stage.name} has an open extent, and cannot be unrolled.")
        if whole.kind != "vectorize" or whole.extent <= lanes or self.hardware.kind == "gpu":
            return (whole,)
        vectors = ceil_div(whole.extent, lanes)
        row = whole._replace(kind="unroll" if vectors <= UNROLLED_VECTORS else "", extent=vectors)
        return row, whole._replace(var=f"{whole.var}.lane", extent=lanes)

    def _origin(self, stage: Stage, dimension: int, fixed: Container[str]) -> Expr:
        """The first index that the consumers read in one iteration of the loops around a stage."""
        axis = stage.node.axes[dimension]
        width, padded = self.bounds.extents[stage.name, axis.name], self.bounds.padded_axes(stage)
        if stage.beside and stage.site:
            host, followed = self.placed[stage.site.stage], stage.beside[dimension]
            return (
                linear(*_span(host.axes[followed], host.ranges, fixed)[:2])
                if followed
                else Const(0)
            )
        if (
            isinstance(width, Open)
            and not (span := self.bounds.needed[stage.name][dimension]).moves
        ):
            return number(span.low)
        spans = [
            _span(
                self._in_loops(consumer, read.args[dimension]), self.placed[consumer].ranges, fixed
            )
            for consumer in self.nest.consumers(stage.name)
            for read in self.nest.regions_read(consumer)
            if read.tensor == stage.name
        ]
        (terms, *_), low, high = spans[0], min(s[1] for s in spans), max(s[2] for s in spans)
        if not terms:
            low, high = max(low, 0), high if axis.name in padded else min(high, axis.extent - 1)
        alike = all(dict(span[0]) == dict(terms) for span in spans)
        if high - low < width and alike and not (self.sizes and abs(low) > LARGEST // 64):
            return linear(terms, low)
        if is_never_negative(width - axis.extent) and axis.name not in padded:
            return Const(0)
        raise StepError(f"{stage.name} would change its size from one tile to the next.")


def _span(index: Expr, ranges: Ranges, fixed: Container[str]) -> tuple[Terms, int, int]:
    """Terms of the fixed loops, and the least and the most that the other loops add to them."""
    terms, low = ranges.affine(index)
    still: list[tuple[Expr, int]] = []
    moving, high = [], low
    for term, coefficient in terms:
        stays = [var in fixed for var in variables(term)]
        op, x, n = division(term) or ("", term, 0)
        if all(stays) and not reads(term):
            still.append((term, coefficient))
        elif op == "//" and any(stays) and not reads(term):
            start, least, most = _span(x, ranges, fixed)
            quotient, first = ranges.affine(index_op("//", linear(start, least), n))
            still += [(each, c * coefficient) for each, c in quotient]
            ends = coefficient * first, coefficient * (first + ceil_div(most - least, n))
            low, high = low + min(ends), high + max(ends)
        else:
            moving.append((term, coefficient))
    least, most = ranges.interval(tuple(moving))
    if still:
        return summed(still), low + least, high + most
    # Simplifying a quotient takes apart the sum that a tail's guard bounds.
    first, last = ranges.interval(*affine(index))
    return (), max(first, low + least), min(last, high + most)
