"""Borders: the places where a stage's body does one thing inside the tensor, and another outside.

Padding says so with a condition. A clamped index `max(x - 1, 0)` and a periodic one `(x + 1) % n`
hide theirs, so it is written out here. `Peel` then leaves the interior with plain vector loads.
"""

from collections.abc import Mapping
from functools import lru_cache

from msgspec.structs import replace

from .expr import Const, Expr, Op, Read, is_float, reads, rewrite, variables, walk
from .graph import Node
from .indices import INDEX_DTYPES, affine, division, index_op, linear, number
from .simplify import Ranges, below

_WIDEST_BORDER = 64


@lru_cache(maxsize=1024)
def with_open_borders(body: Expr, node: Node) -> Expr:
    ranges = _ranges(node)

    def opened(expr: Expr) -> Expr:
        if not isinstance(expr, Op) or expr.dtype not in INDEX_DTYPES or reads(expr):
            return expr
        if expr.op in ("min", "max") and variables(expr):
            return _chosen(expr.op, *expr.args)
        op, x, n = division(expr) or ("", expr, 0)
        low, high = ranges.interval(*affine(x))
        if op == "floormod" and n > 1 and -n <= low <= high < 2 * n and high - low < 3 * n // 2:
            wrapped = Op("select", (below(x, n), x, index_op("-", x, n)), expr.dtype)
            return Op("select", (below(x, 0), index_op("+", x, n), wrapped), expr.dtype)
        return expr

    return rewrite(body, opened)


def _chosen(op: str, a: Expr, b: Expr) -> Expr:
    """A minimum or maximum as tests of plain indices, also where a clamp has two sides."""
    match a, b:
        case (Op("select", (test, *sides)), other) | (other, Op("select", (test, *sides))):
            return Op("select", (test, *(_chosen(op, side, other) for side in sides)), a.dtype)
    return Op("select", (below(a, b), *((a, b) if op == "min" else (b, a))), a.dtype)


def with_selects(body: Expr, node: Node, tensors: Mapping[str, Node], lanes: set[str]) -> Expr:
    """A branch that differs from lane to lane computes both sides, if neither can go wrong.

    Otherwise its vector has to run lane by lane.
    """
    ranges = _ranges(node)

    def is_safe(part: Expr) -> bool:
        if isinstance(part, Read):
            pairs = zip(part.args, tensors[part.tensor].shape)
            rooms = (room for i, n in pairs for room in (i, index_op("-", number(n - 1), i)))
            return all(ranges.interval(*affine(room))[0] >= 0 for room in rooms)
        divides = isinstance(part, Op) and part.op in ("/", "%", "//", "floormod")
        return not divides or is_float(part.dtype) or division(part) is not None

    def selected(expr: Expr) -> Expr:
        match expr:
            case Op("if_then_else", (test, *sides)) if lanes & variables(test):
                if all(is_safe(part) for side in sides for part in walk(side)):
                    return Op("select", expr.args, expr.dtype)
        return expr

    return rewrite(body, selected)


@lru_cache(maxsize=1024)
def unclamped(found: tuple[Read, ...], node: Node) -> tuple[Read, ...]:
    """Reads that span all that these do, with no clamp: `max(x - 2, 0)` is from `x - 2` to `x`."""
    ranges = _ranges(node)

    def end(index: Expr, side: int) -> Expr:
        terms, constant = affine(index)
        parts = [(term_end(term, side * (1 if c > 0 else -1)), c) for term, c in terms]
        return index if parts == list(terms) else linear(parts, constant)

    def term_end(term: Expr, side: int) -> Expr:
        match term:
            case Op("min" | "max" as op, (x, Const(int(edge))) | (Const(int(edge)), x)):
                way = 1 if op == "max" else -1  # in which the clamp moves x
                furthest = ranges.interval(*affine(end(x, -way)))[way < 0]
                if (moved := max(0, way * (edge - furthest))) <= _WIDEST_BORDER:
                    return index_op("+", end(x, side), way * moved * (way == side))
        return term

    ends = (replace(r, args=tuple(end(i, side) for i in r.args)) for r in found for side in (-1, 1))
    return tuple(dict.fromkeys(ends))


def _ranges(node: Node) -> Ranges:
    return Ranges.of(node.axes + node.reduce_axes)
