"""Running folds that are written as loops over flat addresses, as `topi.cumsum` writes them.

    for row: out[first] = x[first]
             for k: out[here] = out[previous] + x[here]

What the addresses mean is found by trying them.
"""

from math import prod
from typing import Any

import numpy as np
import tvm_ffi
from msgspec.structs import replace
from tvm import tirx

from ...errors import DefinitionError
from ...ir.expr import Expr, Read, Var, reads, variables
from ...ir.graph import Node
from ...ir.indices import element, flattened, index_op, unfused
from ...ir.numeric import evaluate, mesh, thinned
from .builder import GraphBuilder, NodeBuilder
from .scans import as_state, starting

_POINTS = 1 << 16


def is_running(loop: Any) -> bool:
    """Whether a loop sets one element, and then others of the same buffer in an inner loop."""
    if not (isinstance(loop, tirx.For) and isinstance(loop.body, tirx.SeqStmt)):
        return False
    match list(loop.body.seq):
        case [tirx.BufferStore() as first, tirx.For(body=tirx.BufferStore() as later)]:
            moves = not tvm_ffi.structural_equal(first.indices, later.indices)
            return bool(moves and first.buffer.same_as(later.buffer))
    return False


def add_running(builder: GraphBuilder, loop: Any) -> None:
    first, inner = loop.body.seq
    stage = NodeBuilder(builder, first.buffer)
    walked = index_op("+", Var("k"), stage.convert(inner.min))
    stage.scope |= {loop.loop_var: Var("row"), inner.loop_var: walked}
    node = builder.declare(first.buffer)
    (start_at, start), (update_at, update) = (
        (Read(node.name, tuple(map(stage.convert, s.indices)), node.dtype), stage.convert(s.value))
        for s in (first, inner.body)
    )
    ends = [stage.length(end) for end in (loop.min, loop.extent, inner.extent)]
    plain = all(each.step is None or stage.length(each.step) == 1 for each in (loop, inner))
    for at, time in enumerate(node.axes):
        rows = prod(axis.length for axis in node.axes if axis != time)
        if plain and ends == [0, rows, time.length - 1]:
            line = _Line(builder, node, at)
            first_step, later = line.restated(start, 0), line.restated(update, 1)
            if line.back(start_at, 0) != 0 or first_step is None:
                continue
            if time.extent == 1:
                return builder.add(replace(node, body=first_step))
            if line.back(update_at, 1) == 0 and later is not None:
                body = starting(time.name, 1, first_step, later)
                return builder.add(as_state(replace(node, body=body), node.name, time.name))
    raise DefinitionError(
        f"{node.name} is opaque, and cannot be tuned: its loops are no running fold along one of "
        "its axes. Write it with te.scan."
    )


class _Line:
    """The loops, taken to run along one axis of the node: `row` picks a line, and `k` walks it."""

    def __init__(self, builder: GraphBuilder, node: Node, at: int) -> None:
        self._nodes, self._node, self._at = {**builder.nodes, node.name: node}, node, at
        steps, self._stride = node.shape[at], prod(node.shape[at + 1 :])
        self._points = mesh(thinned({"row": node.size // steps, "k": max(1, steps - 1)}, _POINTS))
        outer, inner = divmod(self._points["row"], self._stride)
        self._start = outer * steps * self._stride + inner

    def back(self, read: Read, inner: int) -> int | None:
        """How many steps back a read is from the first store (0) or the inner one (1)."""
        source = self._nodes.get(read.tensor)
        indirect = any(map(reads, read.args))
        if source is None or source.size != self._node.size or indirect:
            return None
        indices = [evaluate(index, self._points) for index in read.args]
        address = np.ravel_multi_index(np.broadcast_arrays(*indices), source.shape, mode="clip")
        here = self._start + inner * (self._points["k"] + 1) * self._stride
        found = (n for n in range(inner + 1) if np.all(address == here - n * self._stride))
        return next(found, None)

    def restated(self, expr: Expr, inner: int) -> Expr | None:
        """The expression in terms of the node's axes, if it can be said so."""
        if isinstance(expr, Read):
            if (back := self.back(expr, inner)) is None:
                return None
            own, source = list(element(self._node).args), self._nodes[expr.tensor]
            own[self._at] = index_op("-", own[self._at], back) if back else own[self._at]
            if source.shape != self._node.shape:
                digits = unfused(flattened(own, [a.end for a in self._node.axes]), source.axes)
                own = [digits[axis.name] for axis in source.axes]
            return replace(expr, args=tuple(own))
        if not variables(expr) and not reads(expr):
            return expr
        args = [self.restated(arg, inner) for arg in getattr(expr, "args", ())]
        return replace(expr, args=tuple(args)) if args and None not in args else None
