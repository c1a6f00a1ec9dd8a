"""A nest as loops and stores: where each buffer lives, and each reduction starts."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from math import prod

from ...errors import StepError
from ...ir.borders import with_open_borders, with_selects
from ...ir.expr import Const, Expr, Op, Read, Var, dtype_bytes, substitute, variables
from ...ir.formulas import Open
from ...ir.graph import Reducer
from ...ir.indices import element, flattened, index_op
from ...ir.narrow import cast
from ...ir.nest import BLOCKS, THREADS, Loop, Stage
from ...ir.simplify import below
from ...ir.sizes import ceil_div
from ...ir.softmax import softmaxes
from ...ir.steps.finishing import rereading
from .addressing import Addressing
from .bfloat16 import BFLOAT16
from .folds import folded
from .statements import (
    Allocate,
    AllReduce,
    Body,
    Fence,
    Fetch,
    For,
    Store,
    is_straight,
    size,
    within,
)

_INDICES = (*BLOCKS, *THREADS)


class Loops(Addressing):
    def root(self, stage: Stage) -> Body:
        """The code of a stage at the root. On a GPU, that is one kernel."""
        self._indices: dict[str, int] = {}
        for member in self.nest.inside(stage):
            for var, kind, extent, *_ in chain(*self.placed[member.name].counters.values()):
                if kind in _INDICES and self._indices.setdefault(var, extent) != extent:
                    raise StepError(f"the loops that {stage.name} binds to {var} differ in length.")
        self._shared: list[Allocate] = []
        body = self._stage(stage, 0)
        body = (*self._shared, *body, *self._fences(stage))
        for var in sorted(self._indices, reverse=True):
            body = (For(var, var, self._indices[var], body),)
        return body

    def _fences(self, stage: Stage) -> Body:
        return (Fence(),) * any(each.streams for each in self.nest.inside(stage))

    def allocation(self, stage: Stage) -> Allocate:
        private = "local" if stage.site and stage.scope == "global" else stage.scope
        scope = private if self.hardware.kind == "gpu" else "global"
        return Allocate(stage.name, self.placed[stage.name].size, stage.node.dtype, scope)

    def _stage(self, stage: Stage, limit: int) -> Body:
        """`limit` is the unrolling limit of the stage around it."""
        node, loops = stage.node, stage.loops
        limit = self.bounds.unroll_limit(stage) if stage.unroll_limit is not None else limit
        first = next((at for at, loop in enumerate(loops) if loop.reduce), len(loops))
        update = self._store(stage, self._body(stage))
        if node.reducer is None:
            return self._nested(stage, loops, (update,), limit)
        start = self._store(stage, node.reducer.start, starting=True)
        drops_nan = node.name.partition(".")[0] in softmaxes(self.nest.graph).peaks
        update, inner = replace(update, reducer=node.reducer, drops_nan=drops_nan), loops[first:]
        space = [x for x in inner if not x.reduce and self.bounds.extent(stage.name, x) > 1]
        if not (threads := [x.annotation for x in inner if x.reduce and x.annotation in THREADS]):
            starting = self._start(stage, first, space, start, limit)
            body = (*starting, *self._nested(stage, inner, (update,), limit))
        elif space:
            raise StepError(f"threads share the reduction of {stage.name}; it must be innermost.")
        else:
            dtype, reducer = node.dtype, node.reducer
            if dtype == BFLOAT16 and reducer.operator:  # threads cannot exchange those
                dtype, reducer = "float32", Reducer.plain(reducer.operator, "float32")
            part, total = (Read(f"{node.name}.{x}", (Const(0),), dtype) for x in ("part", "total"))
            update = replace(update, target=part, value=cast(update.value, dtype), reducer=reducer)
            body = (
                *(Allocate(each.tensor, 1, dtype, "local") for each in (part, total)),
                Store(part, reducer.start),
                *self._nested(stage, inner, (update,), limit),
                AllReduce(total, part, reducer, tuple(map(Var, threads))),
                replace(start, value=total),
            )
        return self._nested(stage, loops[:first], body, limit)

    def _start(self, stage: Stage, first: int, space: list[Loop], start: Store, limit: int) -> Body:
        """Loops that set the accumulators. LLVM takes seconds over a deep nest of short ones."""
        body = self._nested(stage, space, (start,), limit, bare=True)
        whole = all(self.bounds.extent(stage.name, loop) == 1 for loop in stage.loops[:first])
        private = stage.site and not stage.beside and self.hardware.kind == "cpu"
        if not (whole and private) or is_straight(body):
            return body
        var = f"{stage.name} start"
        flat = Store(Read(stage.name, (Var(var),), stage.node.dtype), start.value)
        return (For(var, "", self.placed[stage.name].size, (flat,)),)

    def _body(self, stage: Stage) -> Expr:
        """Where padding runs past a tensor that has no room for it, the value is zero."""
        body, padded = self.nest.body(stage.name), self.bounds.padded_axes(stage)
        body = with_open_borders(body, stage.node) if stage.peeled else body
        lanes = [part for x in stage.loops if x.annotation == "vectorize" for part in x.parts]
        if lanes and self.hardware.kind == "cpu" and not padded:
            tensors = {each.name: each.node for each in self.nest.stages}
            body = with_selects(body, stage.node, tensors, stage.axes_of(lanes))
        found = self.nest.reads(stage.name)
        short = [r for r in found if not (stage.padded and self.nest[r.tensor].role == "pack")]
        for axis in stage.node.axes:
            if axis.name in padded and any(axis.name in variables(read) for read in short):
                inside = below(Var(axis.name), axis.extent)
                body = Op("if_then_else", (inside, body, Const(0, body.dtype)), body.dtype)
        return body

    def _store(self, stage: Stage, value: Expr, starting: bool = False) -> Store:
        placed, target = self.placed[stage.name], self.value(stage, element(stage.node))
        assert isinstance(target, Read)
        skipped = {c.var for x in stage.loops if x.reduce and starting for c in placed.counters[x]}
        guards = [guard for guard in placed.guards if skipped.isdisjoint(variables(guard))]
        if self.allocation(stage).scope == "global":  # one writes what several would compute alike
            bound = {loop.annotation for _, loop in self.nest.loops_of(stage.name)} - skipped
            guards += [below(Var(var), 1) for var in self._indices if var not in bound]
        peeled = frozenset().union(*(variables(placed.axes[axis]) for axis in stage.peeled))
        peeled = peeled.union(*(variables(mask) for mask, _ in placed.masks))
        guards += [mask for mask, unread in placed.masks if unread or not starting]
        marks = stage.transposes, stage.streams
        return Store(target, self.value(stage, value), None, tuple(guards), peeled, *marks)

    def _nested(
        self, stage: Stage, loops: Sequence[Loop], body: Body, limit: int, bare: bool = False
    ) -> Body:
        """The loops around a body, with the producers that sit in them unless they are `bare`."""
        for loop in reversed(loops):
            producers = () if bare else self.nest.attached_at(stage.name, loop)
            buffers = [self.allocation(producer) for producer in producers if not producer.beside]
            self._shared += [buffer for buffer in buffers if buffer.scope == "shared"]
            computed = [each for producer in producers for each in self._stage(producer, limit)]
            body = (*(buffer for buffer in buffers if buffer.scope != "shared"), *computed, *body)
            for var, kind, extent, _, digit in reversed(self.placed[stage.name].counters[loop]):
                if digit:
                    body = (For(var, "", extent, body, digit, index_op("+", digit, 1)),)
                if extent == 1 or kind in _INDICES or digit:
                    continue
                if is_straight(body) and kind in ("", "parallel"):
                    fetches = () if bare else tuple(self._fetches(stage, body))
                    kind = kind or ("unroll" if extent * size(body) <= limit else "")
                    body = body if kind == "unroll" else (*fetches, *body)
                body += self._fences(stage) if kind == "parallel" else ()
                chunks = stage.chunks if kind == "parallel" and not bare else 0
                made = For(var, kind, extent, body, chunks=chunks)
                folds = loop.reduce and self._reads_partial_results(stage)
                body = folded(made, self.hardware.lanes(stage.node.dtype)) if folds else (made,)
        return body

    def _reads_partial_results(self, stage: Stage) -> bool:
        """Only those are folded in halves: the terms of the definition keep the order shown."""
        roles = [self.nest[read.tensor].role for read in self.nest.reads(stage.name)]
        return self.hardware.kind == "cpu" and roles == ["rfactor"]

    def _fetches(self, stage: Stage, body: Body) -> Iterator[Fetch]:
        """One for each cache line that a body of straight code reads of a prefetched tensor."""
        inner = {loop.var: loop.extent for loop in within(body) if isinstance(loop, For)}
        for tensor, ahead in stage.prefetches:
            found = [read for read in self.nest.reads(stage.name) if read.tensor == tensor]
            beside = Read(tensor, element(stage.node).args, self.nest[tensor].node.dtype)
            read, width = self.value(stage, (*found, beside)[0]), dtype_bytes(beside.dtype)
            assert isinstance(read, Read)
            if ahead is None:
                yield from self._next_block(stage, tensor, read, inner)
                continue
            count = prod(inner.get(var, 1) for var in variables(read))
            corner = substitute(read, dict.fromkeys(inner, Const(0)))
            assert isinstance(corner, Read)
            for line in range(0, count * width, self.hardware.cache_line_bytes):
                yield Fetch(corner, ahead * width + line, written=not found)

    def _next_block(
        self, stage: Stage, tensor: str, read: Read, straight: Container[str]
    ) -> Iterator[Fetch]:
        """Each iteration asks for an equal share, so that memory and the core are both busy."""
        loops = rereading(self.bounds, stage, tensor)
        counters = [c for owner, loop in loops for c in self.placed[owner].counters[loop]]
        real = [counter for counter in counters if counter.var not in straight]
        if not real or any(isinstance(counter.extent, Open) for counter in counters):
            return
        block = prod(counter.extent for counter in counters if counter.var in variables(read))
        share, width = ceil_div(block, prod(c.extent for c in real)), dtype_bytes(read.dtype)
        corner = substitute(read.args[0], {counter.var: Const(0) for counter in counters})
        done = flattened([Var(c.var) for c in real], [c.extent for c in real])
        place = Read(read.tensor, (index_op("+", corner, index_op("*", done, share)),), read.dtype)
        for line in range(0, share * width, self.hardware.cache_line_bytes):
            yield Fetch(place, block * width + line, written=False, soon=False)
