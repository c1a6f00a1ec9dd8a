"""Folding the partial results of a vector reduction in halves.

One after another, each of 32 additions waits for the one before it. In halves, there are five.
"""

from math import gcd

from ...ir.expr import Const, Expr, Read, Var, substitute, variables
from ...ir.indices import affine, index_op
from .statements import Allocate, Body, For, Store

_MOST_VECTORS = 8


def folded(loop: For, lanes: int) -> Body:
    """The loop, or the same in halves if it only combines one element after another."""
    match loop.body:
        case (Store(target, Read(tensor, (index,), dtype), reducer, ()),) if reducer:
            first, width = substitute(index, {loop.var: Const(0)}), gcd(loop.extent, lanes)
        case _:
            return (loop,)
    in_a_row = affine(index_op("-", index, first)) == affine(Var(loop.var))
    few = width >= 4 and loop.extent <= _MOST_VECTORS * width
    if not (in_a_row and few and reducer.is_splittable) or loop.var in variables(target):
        return (loop,)
    halves, lane = f"{target.tensor}.halves", Var(f"{loop.var}.lane")

    def update(source: str, start: Expr, count: int, combining: bool = True) -> For:
        value = Read(source, (index_op("+", start, lane),), dtype)
        store = Store(Read(halves, (lane,), dtype), value, reducer if combining else None)
        return For(lane.name, "vectorize", count, (store,))

    starts = range(0, loop.extent, width)
    counts = [width >> shift for shift in range(1, width.bit_length())]
    return (
        Allocate(halves, width, dtype, "global"),
        *(update(tensor, index_op("+", first, at), width, combining=at > 0) for at in starts),
        *(update(halves, Const(count), count) for count in counts),
        Store(target, Read(halves, (Const(0),), dtype), reducer),
    )
