"""Extents that are formulas of open sizes, such as `n`, `h + 2` or `(n + 5) // 6`.

A formula is stored as an expression whose variables are the sizes, each under a name that no axis
can have. For arithmetic it is an `Open`, which bound inference and lowering take for a number.
"""

import operator
import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from math import gcd, prod
from typing import Any

from .expr import SIZE_MARK, Cast, Const, Expr, Op, Var, show, variables

LARGEST = 1 << 29
"""No open size is larger."""

_Product = tuple[Expr, ...]  # of sizes, and of quotients and extremes of formulas
_Sum = dict[_Product, int]
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv,
    "floormod": operator.mod, "/": operator.floordiv, "%": operator.mod,
    "min": lambda a, b: extreme("min", a, b), "max": lambda a, b: extreme("max", a, b),
}  # fmt: skip


class Open(int):
    """A polynomial of sizes. As an int it is the most that it can be, so it compares as a very long
    extent: a tile is shorter, and it is never unrolled. Only a test at run time says more."""

    sum: _Sum
    expr: Expr

    def __add__(self, other: int) -> int:
        if isinstance(other, float):
            return NotImplemented
        return _made([*self.sum.items(), *_sum_of(other).items()])

    def __mul__(self, other: int) -> int:
        if isinstance(other, float):
            return NotImplemented
        pairs = ((a, b) for a in self.sum.items() for b in _sum_of(other).items())
        return _made((tuple(sorted(p + q, key=repr)), c * d) for (p, c), (q, d) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: int) -> int:
        return self + -other

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __floordiv__(self, other: int) -> int:
        return _quotient(self, other)

    def __rfloordiv__(self, other: int) -> int:
        return _quotient(other, self)

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        return show(self.expr)

    __repr__ = __str__

    def __reduce__(self) -> tuple[Any, ...]:
        return opened, (self.expr,)


def size_variable(name: str) -> Var:
    return Var(SIZE_MARK + name)


def is_size(name: str) -> bool:
    return name.startswith(SIZE_MARK)


def sizes_in(expr: Expr) -> set[str]:
    return {name.removeprefix(SIZE_MARK) for name in variables(expr) if is_size(name)}


def is_formula(expr: Expr) -> bool:
    """Whether it is arithmetic on sizes and whole numbers alone."""
    match expr:
        case Var(name):
            return is_size(name)
        case Const(value):
            return type(value) is int
        case Cast((inner,), "int32" | "int64"):
            return is_formula(inner)
        case Op(op, (a, b), "int32" | "int64"):
            return op in _OPERATORS and is_formula(a) and is_formula(b)
    return False


def value_of(formula: Expr, sizes: Mapping[str, Any]) -> Any:
    match formula:
        case Var(name):
            return sizes[name[1:]]
        case Const(value):
            return value
        case Op(op, (a, b)):
            return _OPERATORS[op](value_of(a, sizes), value_of(b, sizes))
    return value_of(formula.args[0], sizes)


@lru_cache(maxsize=4096)
def opened(formula: Expr) -> int:
    """An `Open`, or a plain int if the sizes cancel out."""
    return value_of(formula, {name: _atom(size_variable(name)) for name in sizes_in(formula)})


def formula_of(extent: int) -> Expr | None:
    return extent.expr if isinstance(extent, Open) else None


def same(a: int, b: int) -> bool:
    """Whether they are equal at every size."""
    return not (a - b)


def is_never_negative(extent: int) -> bool:
    """True only where that is sure, whatever the sizes."""
    return ends(extent)[0] >= 0 or _slack(extent)


def ends(extent: int) -> tuple[int, int]:
    """The least and the most that it can be, term by term."""
    return _ends(_sum_of(extent))


def extreme(op: Any, a: int, b: int) -> int:
    if not isinstance(a - b, Open):
        return a if (a - b < 0) == (op == "min") else b
    return _atom(Op(op, (_expr(a), _expr(b)), "int32"))


def _slack(extent: int) -> bool:
    """With `x // n` at its least, `(x - n + 1) / n`, or at its most, whichever lowers the sum."""
    for product, c in _sum_of(extent).items():
        match product:
            case (Op("//", (x, Const(int(n)))) as quotient,):
                rest, least = extent - c * _atom(quotient), opened(x) - (n - 1) * (c > 0)
                return is_never_negative(rest * n + c * least + n - 1)
    return False


def _quotient(x: int, n: int) -> int:
    if isinstance(n, Open):
        return 1 if same(x, n) else _atom(Op("//", (_expr(x), n.expr), "int32"))
    if n < 0:
        return -x // -n
    terms = _sum_of(x).items()
    whole = _made((p, c // n) for p, c in terms if not (p and c % n))
    rest = x - whole * n
    if not isinstance(rest, Open):
        return whole
    offset = rest.sum.get((), 0)
    match [*_sum_of(rest - offset).items()]:
        case [((Op("//", (inner, Const(int(m)))),), 1)]:
            return whole + (opened(inner) + offset * m) // (m * n)
    common = gcd(n, *_sum_of(rest - offset).values())
    rest = _made((p, c // common) for p, c in rest.sum.items())
    return whole + _atom(Op("//", (_expr(rest), Const(n // common)), "int32"))


def _atom(expr: Expr) -> int:
    return _made([((expr,), 1)])


def _sum_of(extent: int) -> _Sum:
    return extent.sum if isinstance(extent, Open) else {(): int(extent)}


def _made(terms: Iterable[tuple[_Product, int]]) -> int:
    total: _Sum = {}
    for product, c in terms:
        total[product] = total.get(product, 0) + c
    return _number(frozenset(item for item in total.items() if item[1]))


@lru_cache(maxsize=16384)
def _number(terms: frozenset[tuple[_Product, int]]) -> int:
    total = dict(sorted(terms, key=lambda item: (not item[0], item[1] < 0, repr(item[0]))))
    if total.keys() <= {()}:
        return total.get((), 0)
    rises = any(c > 0 for product, c in total.items() if product)
    number = Open(_ends(total)[rises])
    number.sum, number.expr = total, _written(total)
    return number


def _written(total: _Sum) -> Expr:
    def term(product: _Product, c: int) -> Expr:
        factors = [Const(c)] * (c != 1 or not product) + [*product]
        return reduce(lambda a, b: Op("*", (a, b), "int32"), factors)

    (first, c), *rest = total.items()
    expr = term(first, c)
    for product, c in rest:
        expr = Op("+" if c > 0 else "-", (expr, term(product, abs(c))), "int32")
    return expr


def _expr(extent: int) -> Expr:
    return formula_of(extent) or Const(extent)


def _ends(total: _Sum) -> tuple[int, int]:
    low = high = 0
    for product, c in total.items():
        lows, highs = zip((1, 1), *map(_atom_ends, product))
        most = prod(max(-a, b) for a, b in zip(lows, highs))
        pair = (prod(lows) if min(lows) >= 0 else -most) * c, most * c
        low, high = low + min(pair), high + max(pair)
    return low, high


@lru_cache(maxsize=4096)
def _atom_ends(atom: Expr) -> tuple[int, int]:
    if isinstance(atom, Var):  # each has an end of its own, so that no two compare as equal
        return 0, LARGEST + (zlib.crc32(atom.name.encode()) >> 16 << 8)
    assert isinstance(atom, Op)
    (low, high), (least, most) = (ends(opened(arg)) for arg in atom.args)
    if atom.op != "//":
        pick = min if atom.op == "min" else max
        return pick(low, least), pick(high, most)
    return (low // most, high // most) if least == most else (min(low, 0), max(high, 0))
