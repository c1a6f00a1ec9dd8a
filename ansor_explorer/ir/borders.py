"""Borders: the places where a stage's body does one thing inside the tensor, and another outside.

Padding says so with a condition. A clamped index `max(x - 1, 0)` and a periodic one `(x + 1) % n`
hide theirs, so it is written out here. `Peel` then leaves the interior with plain vector loads.
"""

from functools import lru_cache

from .expr import Expr, Op, Read, Var, is_float, reads, rewrite, variables, walk
from .graph import Node
from .indices import INDEX_DTYPES, affine, division, index_op
from .nest import Nest
from .simplify import Ranges, below


@lru_cache(maxsize=1024)
def with_open_borders(body: Expr, node: Node) -> Expr:
    ranges = _ranges(node)

    def opened(expr: Expr) -> Expr:
        if not isinstance(expr, Op) or expr.dtype not in INDEX_DTYPES or reads(expr):
            return expr
        if expr.op in ("min", "max") and variables(expr):
            a, b = expr.args
            taken = (a, b) if expr.op == "min" else (b, a)
            return Op("select", (below(a, b), *taken), expr.dtype)
        op, x, n = division(expr) or ("", expr, 0)
        low, high = ranges.interval(*affine(x))
        if op == "floormod" and n > 1 and -n <= low <= high < 2 * n and high - low < 3 * n // 2:
            wrapped = Op("select", (below(x, n), x, index_op("-", x, n)), expr.dtype)
            return Op("select", (below(x, 0), index_op("+", x, n), wrapped), expr.dtype)
        return expr

    return rewrite(body, opened)


def with_selects(body: Expr, node: Node, nest: Nest, lanes: set[str]) -> Expr:
    """A branch that differs from lane to lane computes both sides, if neither can go wrong.

    Otherwise its vector has to run lane by lane.
    """
    ranges = _ranges(node)

    def is_safe(part: Expr) -> bool:
        if isinstance(part, Read):
            ends = (ranges.interval(*affine(index)) for index in part.args)
            shape = nest[part.tensor].node.shape
            return all(low >= 0 and high < n for (low, high), n in zip(ends, shape))
        divides = isinstance(part, Op) and part.op in ("/", "%", "//", "floormod")
        return not divides or is_float(part.dtype) or division(part) is not None

    def selected(expr: Expr) -> Expr:
        match expr:
            case Op("if_then_else", (test, *sides)) if lanes & variables(test):
                if all(is_safe(part) for side in sides for part in walk(side)):
                    return Op("select", expr.args, expr.dtype)
        return expr

    return rewrite(body, selected)


def _ranges(node: Node) -> Ranges:
    axes = node.axes + node.reduce_axes
    return Ranges({((Var(axis.name), 1),): (0, axis.extent - 1) for axis in axes})
