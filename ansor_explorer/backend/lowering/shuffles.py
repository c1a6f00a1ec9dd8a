"""Vectors that do not lie in a row: transposing them in registers, as a step `Transpose` asks.

A vector whose lanes are `pitch` elements apart would be loaded lane by lane. If its neighbours in
memory are wanted as well, the block is loaded row by row instead, and turned over by shuffles.
"""

from collections import defaultdict
from dataclasses import replace

from ...ir.expr import Const, Expr, Op, Read, Var, reads, rewrite, variables
from ...ir.indices import Terms, affine, linear
from .intrinsics import NEAR
from .statements import Allocate, Body, Cases, For, Statement, Store, Transposition

_WIDEST = 64


def transposed(body: Body) -> Body:
    return tuple(each for statement in body for each in _transposed(statement))


def _transposed(statement: Statement) -> Body:
    match statement:
        case For(kind="unroll", body=(For(kind="vectorize", body=(Store() as store,)) as lanes,)):
            if len(found := _block(store, lanes, statement)) > 1:
                return transposed(found)
        case For(kind="vectorize", body=(Store() as store,)):
            return _block(store, statement, For("", "unroll", 1, ()))
        case Cases(_, cases):
            return (replace(statement, cases=tuple((a, b, transposed(c)) for a, b, c in cases)),)
    if isinstance(statement, For):
        return (replace(statement, body=transposed(statement.body)),)
    return (statement,)


def _block(store: Store, lanes: For, rows: For) -> Body:
    """A vector loop and the unrolled loop around it, with their strided accesses in buffers."""
    lane, row = Var(lanes.var), Var(rows.var)
    if not (store.transposes and lanes.span and rows.span) or store.guards:
        return (lanes,)
    (first_lane, width), (first_row, height) = lanes.span, rows.span
    if width < 4:
        return (lanes,)

    def located(read: Read) -> tuple[tuple[str, Terms, int], int] | None:
        """The column of memory that the read goes down, and its first element's place in it."""
        terms, offset = affine(read.args[0])
        pitch, step = dict(terms).get(lane, 0), dict(terms).get(row, 0)
        rest = tuple(item for item in terms if item[0] not in (lane, row))
        regular = variables(linear(rest)).isdisjoint((lanes.var, rows.var)) and not reads(
            linear(rest)
        )
        if pitch < 2 or not regular or read.dtype == "bool" or step != (height > 1):
            return None
        return (read.tensor, rest, pitch), offset + first_lane * pitch + first_row * step

    def in_buffer(name: str, column: int, dtype: str) -> Read:
        terms = [(row, width)] * (height > 1) + [(lane, 1)]
        start = (column - first_row * (height > 1)) * width - first_lane
        return Read(name, (linear(terms, start),), dtype)

    columns = defaultdict[tuple[str, Terms, int], dict[Read, int]](dict)
    for read in _unconditional(store.value):
        if place := located(read):
            columns[place[0]][read] = place[1]
    before: list[Statement] = []
    new: dict[Expr, Expr] = {}
    for (tensor, rest, pitch), offsets in columns.items():
        while offsets:
            first, dtype = min(offsets.values()), next(iter(offsets)).dtype
            near = {r: at - first for r, at in offsets.items() if at - first < min(pitch, _WIDEST)}
            offsets = {r: at for r, at in offsets.items() if r not in near}
            count, name = max(near.values()) + height, f"{tensor}.turned{len(before)}.{height}"
            if pitch <= NEAR or len(near) * height >= max(3, count / 2):
                source, buffer = Read(tensor, (linear(rest, first),), dtype), _start(name, dtype)
                before.append(Allocate(name, count * width, dtype, "global"))
                before.append(Transposition(buffer, width, source, pitch, width, count))
                new |= {read: in_buffer(name, at, dtype) for read, at in near.items()}
    after, target = [], store.target
    if height > 1 and not store.reducer and (place := located(target)) and height <= place[0][2]:
        (tensor, rest, pitch), name, dtype = place[0], f"{target.tensor}.turning", target.dtype
        before.append(Allocate(name, height * width, dtype, "global"))
        corner, target = Read(tensor, (linear(rest, place[1]),), dtype), in_buffer(name, 0, dtype)
        after.append(Transposition(corner, pitch, _start(name, dtype), width, height, width))
    value = rewrite(store.value, lambda expr: new.get(expr, expr))
    streams = store.streams and not after
    loop = replace(lanes, body=(replace(store, target=target, value=value, streams=streams),))
    return (*before, replace(rows, body=(loop,)) if rows.var else loop, *after)


def _start(buffer: str, dtype: str) -> Read:
    return Read(buffer, (Const(0),), dtype)


def _unconditional(expr: Expr) -> list[Read]:
    """The reads that happen in every lane, at places that the loops alone decide."""
    if isinstance(expr, Var | Const):
        return []
    if isinstance(expr, Read):
        return [expr]
    lazy = isinstance(expr, Op) and expr.op == "if_then_else"
    return [read for arg in expr.args[: 1 if lazy else None] for read in _unconditional(arg)]
