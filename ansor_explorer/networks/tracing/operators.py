"""Reductions, products and gathers on arrays, for any framework."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from msgspec.structs import replace

from ...ir.argmax import locating, winner
from ...ir.expr import Const, Read, Var, is_float, reads, substitute
from ...ir.graph import Hints, Node, Recurrence
from ...ir.indices import index_op
from .arrays import Array, Indices, axes_of, indices_of, of_node, pointwise
from .builder import Builder
from .formulas import is_infinite, working_dtype
from .values import Value, binary, call, index, where


def axes_among(x: Array, dims: Any) -> list[int]:
    """No axes at all stand for every one."""
    listed = [dims] if isinstance(dims, int) else range(x.rank) if dims is None else dims
    return sorted({dim % x.rank for dim in listed}) if x.rank else []


def widened(x: Array) -> Array:
    return x.to(working_dtype(x.dtype))


def reduced(b: Builder, operator: str, x: Array, dims: Any, label: str = "") -> Array:
    """The axes stay, with length 1."""
    x, axes = widened(x), axes_among(x, dims)
    if count(x, dims) == 1:
        return x

    def term(i: Indices, k: Indices) -> Value:
        return x.at([k[axes.index(at)] if at in axes else i[at] for at in range(x.rank)])

    shape = [1 if at in axes else extent for at, extent in enumerate(x.shape)]
    label = label or {"+": "sum", "*": "product"}.get(operator, operator)
    return b.reduce(operator, shape, [x.shape[at] for at in axes], term, label)


def count(x: Array, dims: Any) -> int:
    return prod(x.shape[at] for at in axes_among(x, dims))


def mean(b: Builder, x: Array, dims: Any) -> Array:
    return reduced(b, "+", x, dims).map(lambda total: total / count(x, dims))


def moments(b: Builder, x: Array, dims: Any, correction: float = 0) -> tuple[Array, Array]:
    """The mean and the variance. Two passes keep the digits where the mean is large."""
    x = widened(x)
    centre = b.store(mean(b, x, dims), "mean")
    squares = pointwise(lambda v, m: (v - m) * (v - m), x, centre)
    total = reduced(b, "+", squares, dims, "squares")
    return centre, total.map(lambda v: v / float(max(0, count(x, dims) - correction)))


def norm(b: Builder, x: Array, order: float, dims: Any) -> Array:
    x = widened(x)
    if order == 2:
        return reduced(b, "+", x.map(lambda v: v * v), dims).map(lambda v: call("sqrt", v))
    if order == 0:
        return reduced(b, "+", x.map(lambda v: v.differs(0).to(v.dtype)), dims)
    if operator := {1: "+", float("inf"): "max", -float("inf"): "min"}.get(order):
        return reduced(b, operator, x.map(abs), dims)
    powers = x.map(lambda v: call("pow", abs(v), order))
    return reduced(b, "+", powers, dims).map(lambda v: call("pow", v, 1 / order))


def softmax_parts(b: Builder, x: Array, dim: int) -> tuple[Array, Array, Array]:
    """The maximum, the exponentials below it, and their sum."""
    peak = reduced(b, "max", x := widened(x), dim)
    terms = b.store(pointwise(lambda v, top: call("exp", v - top), x, peak), "exp")
    return peak, terms, reduced(b, "+", terms, dim)


def softmax(b: Builder, x: Array, dim: int, empty_rows_are_zero: bool = False) -> Array:
    peak, terms, total = softmax_parts(b, x, dim)
    shares = pointwise(lambda v, whole: v / whole, terms, total)
    return zero_if_masked(shares, peak) if empty_rows_are_zero else shares


def zero_if_masked(x: Array, peak: Array) -> Array:
    return pointwise(lambda v, top: where(top.equals(-float("inf")), 0, v), x, peak)


def log_softmax(b: Builder, x: Array, dim: int) -> Array:
    peak, _, total = softmax_parts(b, x, dim)
    logarithm = b.store(total.map(lambda v: call("log", v)), "log")
    return pointwise(lambda v, top, rest: v - top - rest, widened(x), peak, logarithm)


def logsumexp(b: Builder, x: Array, dims: Any) -> Array:
    peak, _, total = softmax_parts(b, x, dims)
    return pointwise(lambda top, v: where(is_infinite(top), top, call("log", v) + top), peak, total)


def extreme(b: Builder, operator: str, x: Array, dim: int | None) -> tuple[Array, Array]:
    """The maximum or minimum, and the first place that has it, both with the axis kept."""
    x, dim = (x.reshaped([x.size]), 0) if dim is None or not x.rank else (x, dim % x.rank)
    shape = (*x.shape[:dim], 1, *x.shape[dim + 1 :])
    if x.shape[dim] == 1:
        return x, x.map(lambda _: index(0))
    value, key = reduced(b, operator, x, dim), b.plain(widened(x))
    source = b.flow.nodes[reads(key.element)[0].tensor]
    if not (source.is_input or source.reducer):  # computed twice, it could round in two ways
        key = b.store(key, "key", exact=True)
        b.add(replace(b.flow.nodes[reads(key.element)[0].tensor], hints=Hints(stored=True)))

    def term(i: Indices, k: Indices) -> Value:
        return key.at([*i[:dim], k[0], *i[dim + 1 :]])

    best = b.node(shape, term, "best", operator, [x.shape[dim]], exact=True)
    located = b.add(locating(b.flow.name("place"), best, last=False))

    def place(i: Indices) -> Value:
        own = {axis.name: at.expr for axis, at in zip(located.axes, i)}
        return Value(substitute(winner(located), own))

    return value, Array(located.shape, located.dtype, place).reshaped(shape)


def running(b: Builder, operator: str, x: Array, dim: int) -> Array:
    """A running sum, product, minimum or maximum."""
    if not x.rank or x.shape[dim := dim % x.rank] == 1:
        return x
    x, axes, name = widened(x), axes_of(x.shape, "i"), b.flow.name(b.operator)
    real, time = tuple(axis for axis in axes if axis.extent > 1), axes[dim].name
    back = tuple(index_op("-", Var(a.name), 1) if a.name == time else Var(a.name) for a in real)
    term = b.plain(x).at(indices_of(axes))
    later = binary(operator, Value(Read(name, back, x.dtype)), term)
    body = where(Value(Var(time)) < 1, term, later).expr
    state = Recurrence(name, time, True)
    node = Node(name, x.dtype, real, body, hints=Hints(stored=True), recurrence=state)
    return of_node(b.add(node)).reshaped(x.shape)


def contraction(
    b: Builder, operands: Sequence[tuple[Array, Sequence[Any]]], result: Sequence[Any]
) -> Array:
    """As in `einsum`: each operand has a label for each axis, and so has the result."""
    extents: dict[Any, int] = {}
    for x, labels in operands:
        extents |= {name: max(n, extents.get(name, 1)) for name, n in zip(labels, x.shape)}
    summed = [name for name in extents if name not in result]

    def term(i: Indices, k: Indices) -> Value:
        places = dict(zip([*result, *summed], [*i, *k]))
        first, *others = (
            widened(x).at([places[name] if n > 1 else index(0) for name, n in zip(labels, x.shape)])
            for x, labels in operands
        )
        return prod(others, start=first)

    shape, over = ([extents[name] for name in names] for names in (result, summed))
    return b.reduce("+", shape, over, term, "matmul")


def matmul(b: Builder, x: Array, y: Array) -> Array:
    """With NumPy's rules for vectors and batches."""
    rows, columns = ["m"] * (x.rank > 1), ["n"] * (y.rank > 1)
    left, right, batch = (range(2 - rank, 0) for rank in (x.rank, y.rank, max(x.rank, y.rank)))
    operands = [(x, [*left, *rows, "k"]), (y, [*right, "k", *columns])]
    return contraction(b, operands, [*batch, *rows, *columns])


def concatenated(parts: Sequence[Array], dim: int) -> Array:
    """By halves, so that an element of many parts takes few tests."""
    if len(parts) == 1:
        return parts[0]
    dim, half = dim % parts[0].rank, len(parts) // 2
    first, second = concatenated(parts[:half], dim), concatenated(parts[half:], dim)
    length = first.shape[dim]

    def at(i: Indices) -> Value:
        later = second.at([*i[:dim], i[dim] - length, *i[dim + 1 :]])
        return where(i[dim] < length, first.at(i), later)

    shape = (*first.shape[:dim], length + second.shape[dim], *first.shape[dim + 1 :])
    return Array(shape, first.dtype, at)


def stacked(parts: Sequence[Array], dim: int) -> Array:
    """Joined along a new axis."""
    shape = list(parts[0].shape)
    shape.insert(dim % (len(shape) + 1), 1)
    return concatenated([part.reshaped(shape) for part in parts], dim)


def tiled(x: Array, shape: Sequence[int]) -> Array:
    """Repeated whole, until it fills the shape."""
    return x.moved(shape, lambda i: [at % n for at, n in zip(i[len(i) - x.rank :], x.shape)])


def along(x: Array, dim: int, length: int, source: Callable[[Value], Value]) -> Array:
    """With one axis rearranged."""
    dim %= x.rank
    shape = (*x.shape[:dim], length, *x.shape[dim + 1 :])
    return x.moved(shape, lambda i: [*i[:dim], source(i[dim]), *i[dim + 1 :]])


def flipped(x: Array, dims: Any) -> Array:
    for dim in axes_among(x, dims):
        x = along(x, dim, x.shape[dim], lambda i, n=x.shape[dim]: n - 1 - i)  # type: ignore[misc]
    return x


def rolled(x: Array, shift: int, dim: int) -> Array:
    length = x.shape[dim]
    if not (shift := shift % length):
        return x
    ends = along(x, dim, shift, lambda i: i + (length - shift))
    return concatenated([ends, along(x, dim, length - shift, lambda i: i)], dim)


def triangle(x: Array, diagonal: int, upper: bool) -> Array:
    def at(i: Indices) -> Value:
        inside = i[-1] >= i[-2] + diagonal if upper else i[-1] <= i[-2] + diagonal
        return where(inside, x.at(i), 0)

    return Array(x.shape, x.dtype, at)


def masked_put(x: Array, mask: Array, value: Array) -> Array:
    """`x[mask] = value`, for one value."""
    spread = mask.reshaped(mask.shape + (1,) * (x.rank - mask.rank))
    return pointwise(where, spread, value.reshaped(()).to(x.dtype), x)


def gathered(b: Builder, x: Array, picks: Sequence[Array | None], wraps: bool = True) -> Array:
    """Indexing by arrays of integers, with None for a whole axis, by NumPy's rules."""
    x, picks = b.plain(x), [*picks, *[None] * (x.rank - len(picks))]
    chosen = {at: pick for at, pick in enumerate(picks) if pick is not None}
    inner = pointwise(lambda *values: values[0], *chosen.values()).shape
    rest = [at for at in range(x.rank) if at not in chosen]
    start = min(chosen) if max(chosen) - min(chosen) < len(chosen) else 0
    lengths = [x.shape[at] for at in rest]

    def source(i: Indices) -> Indices:
        places = dict(zip(rest, [*i[:start], *i[start + len(inner) :]]))
        for at, pick in chosen.items():
            value = pick.broadcast(inner).at(i[start : start + len(inner)])
            places[at] = position(value, x.shape[at], wraps)
        return [places[at] for at in range(x.rank)]

    return x.moved([*lengths[:start], *inner, *lengths[start:]], source)


def taken_along(b: Builder, x: Array, picks: Array, dim: int, wraps: bool = False) -> Array:
    x, dim = b.plain(x), dim % x.rank

    def source(i: Indices) -> Indices:
        return [*i[:dim], position(picks.at(i), x.shape[dim], wraps), *i[dim + 1 :]]

    return x.moved(picks.shape, source)


def position(value: Value, length: int, wraps: bool) -> Value:
    """An index from data. With `wraps`, a negative one counts from the end."""
    assert not is_float(value.dtype)
    if isinstance(value.expr, Const):
        return index(int(value.expr.number) % length)
    value = value.to("int64")
    return where(value < 0, value + length, value) if wraps else value
