"""The one analysis of indices: an index is a sum of terms with whole coefficients.

`spans` takes it from here to the regions of a whole population, and `simplify` to one program's
addresses and tests.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from .expr import Cast, Const, Expr, Op, Operator, Read, Var, dtype_bytes, reads, variables
from .formulas import formula_of
from .graph import Axis, Node

INDEX_DTYPES = ("int32", "int64")

Terms = tuple[tuple[Expr, int], ...]
"""(term, coefficient) pairs. A term is a variable, or a whole expression that is not affine."""


@lru_cache(maxsize=16384)
def affine(index: Expr) -> tuple[Terms, int]:
    """An index as terms and a constant: `2 * y + r - 1` is y·2, r·1 and -1."""
    match index:
        case Const(int(value)):
            return (), value
        case Var(name):
            return ((Var(name), 1),), 0
        case Cast((inner,), "int32" | "int64") if "int" in inner.dtype or inner.dtype == "bool":
            return affine(inner)
        case Op("+" | "-" as op, (left, right), "int32" | "int64"):
            sign = 1 if op == "+" else -1
            (first, a), (second, b) = affine(left), affine(right)
            return summed([*first, *((term, sign * c) for term, c in second)]), a + sign * b
        case Op("*", (left, right), "int32" | "int64"):
            for (scaled, offset), (variable, factor) in [
                (affine(left), affine(right)),
                (affine(right), affine(left)),
            ]:
                if not variable:
                    return tuple((t, c * factor) for t, c in scaled if factor), offset * factor
    return ((index, 1),), 0


def summed(terms: Iterable[tuple[Expr, int]]) -> Terms:
    total: dict[Expr, int] = {}
    for term, coefficient in terms:
        total[term] = total.get(term, 0) + coefficient
    return tuple(item for item in total.items() if item[1])


def linear(terms: Iterable[tuple[Expr, int]], constant: int = 0) -> Expr:
    """The inverse of `affine`, with the largest steps first."""
    total: Expr | None = None
    for term, coefficient in sorted(terms, key=lambda item: -abs(item[1])):
        if reads(term) or term.dtype not in INDEX_DTYPES:  # data must not overflow its own type
            term = Cast((term,), "int64")
        term = term if coefficient == 1 else index_op("*", term, coefficient)
        total = term if total is None else index_op("+", total, term)
    if total is None:
        return number(constant)
    return index_op("+" if constant > 0 else "-", total, abs(constant)) if constant else total


def division(term: Expr) -> tuple[Operator, Expr, int] | None:
    """The operator, x and n, if the term is `x // n` or `x % n` for a positive constant n."""
    if isinstance(term, Op) and term.op in ("//", "floormod") and term.dtype in INDEX_DTYPES:
        variable, n = affine(term.args[1])
        return None if variable or n < 1 else (term.op, term.args[0], n)
    return None


def slopes(index: Expr) -> dict[str, float]:
    """About how far one step of each variable moves an index, in either direction."""
    found: dict[str, float] = {}
    for term, coefficient in affine(index)[0]:
        inner = dict.fromkeys(variables(term), 1.0)
        if divided := division(term):
            op, x, n = divided
            inner = {name: s / n if op == "//" else s % n for name, s in slopes(x).items()}
        for name, slope in inner.items():
            found[name] = found.get(name, 0) + abs(coefficient) * slope
    return found


def is_contiguous(tensor: Node, read: Read, axis: str) -> bool:
    """Whether one step along the axis is one step in the tensor's memory."""
    indices = [index for index, extent in zip(read.args, tensor.shape) if extent > 1]
    moving = [[t for t in affine(index)[0] if axis in variables(t[0])] for index in indices]
    return moving[-1:] == [[(Var(axis), 1)]] and not any(moving[:-1])


def pitch(tensor: Node, read: Read, axis: str) -> int:
    """The bytes that one step along the axis moves in the tensor, by the indices' linear terms."""
    step = dict(affine(flattened(read.args, tensor.shape))[0]).get(Var(axis), 0)
    return abs(step) * dtype_bytes(tensor.dtype)


def number(value: int) -> Expr:
    return formula_of(value) or Const(value, INDEX_DTYPES[abs(value) >= 1 << 31])


def index_op(op: Operator, left: Expr, right: Expr | int) -> Expr:
    return Op(op, (left, number(right) if isinstance(right, int) else right), "int32")


def flattened(digits: Sequence[Expr], extents: Sequence[Expr | int]) -> Expr:
    """The index of which these are the digits, outermost first."""
    index = digits[0] if digits else Const(0)
    for digit, extent in zip(digits[1:], extents[1:]):
        index = index_op("+", index_op("*", index, extent), digit)
    return index


def unfused(index: Expr, axes: Sequence[Axis]) -> dict[str, Expr]:
    """Each axis as a digit of the fused index."""
    digits: dict[str, Expr] = {}
    for axis in reversed(axes[1:]):
        digits[axis.name] = index_op("floormod", index, axis.end)
        index = index_op("//", index, axis.end)
    return digits | {axis.name: index for axis in axes[:1]}


def element(node: Node) -> Read:
    """The node's result at its own axes."""
    return Read(node.name, tuple(Var(axis.name) for axis in node.axes), node.dtype)
