"""Argmax and argmin as two plain reductions: the best key, and then the first place that has it.

Neither depends on the order of its terms, so a tie has the same winner in every schedule.
"""

from math import prod

from msgspec.structs import replace

from .expr import Cast, Expr, Op, Read, Var
from .graph import Axis, Graph, Node, Reducer
from .indices import INDEX_DTYPES, element, flattened


def position(node: Node) -> Expr:
    """How many terms of the node's reduction come before the one at its reduce axes."""
    axes = node.reduce_axes
    return flattened([Var(axis.name) for axis in axes], [axis.end for axis in axes])


def locating(name: str, best: Node, last: bool) -> Node:
    """The node that finds where a maximum or minimum lies. `winner` reads the answer from it.

    As in NumPy, a NaN beats every number: it gets its position a whole row ahead of the others.
    No result is negative, so a plain remainder gives the position back.
    """
    key, count = best.body, best.reduce_size
    assert key is not None
    dtype = INDEX_DTYPES[3 * count >= 1 << 31]

    def in_row(row: int) -> Expr:
        here = Cast((position(best),), dtype)
        return Op("+", (here, _rows(best, row, dtype)), dtype) if row else here

    ahead, nowhere = in_row(2 * last), _rows(best, 1 if last else 2, dtype, -last)
    found = Op("select", (Op("==", (key, element(best)), "bool"), in_row(1), nowhere), dtype)
    body = Op("select", (Op("==", (key, key), "bool"), found, ahead), dtype)
    reducer = Reducer.plain("max" if last else "min", dtype)
    return Node(name, dtype, best.axes, body, best.reduce_axes, reducer)


def winner(located: Node) -> Expr:
    """Always a valid position. In a row of infinities, which no key equals, it is a tie of all."""
    count = _rows(located, 1, located.dtype)
    return Op("%", (element(located), count), located.dtype)


def _rows(node: Node, count: int, dtype: str, more: int = 0) -> Expr:
    """The terms in so many of its reductions."""
    terms = Axis.derived("", lambda *extents: count * prod(extents) + more, *node.reduce_axes)
    return replace(terms.end, dtype=dtype)


def located_best(node: Node, graph: Graph) -> Node | None:
    """The maximum or minimum whose place the node finds, if `locating` made it."""
    match node.body:
        case Op("select", (_, Op("select", (Op("==", (_, Read(name))), _, _)), _)):
            best = graph[name]
            if best.body and best.reducer and best.reducer.operator in ("min", "max"):
                made = (locating(node.name, best, last) for last in (False, True))
                return best if node in made else None
    return None
