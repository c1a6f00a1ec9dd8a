"""What NumPy's functions compute.

A lowering takes the operands' converter, NumPy's own result, and the function's arguments. Its
result is cast and reshaped to NumPy's. A view needs none, and any other function runs in NumPy.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import formulas as fs
from . import operators as ops
from . import ufuncs
from . import windows as ws
from .arrays import Array, pointwise
from .values import Unsupported, call, where

ABOUT_SHAPES = frozenset(
    ["shape", "ndim", "size", "result_type", "iscomplexobj", "isrealobj", "empty_like",
     "zeros_like", "ones_like", "full_like"]
)  # fmt: skip
FROM_DATA = frozenset(
    ["nonzero", "flatnonzero", "argwhere", "unique", "unique_all", "unique_counts",
     "unique_inverse", "unique_values", "compress", "extract", "trim_zeros", "bincount",
     "setdiff1d", "intersect1d", "union1d", "setxor1d"]
)  # fmt: skip
MUTATING = frozenset(["copyto", "put", "putmask", "place", "fill_diagonal", "put_along_axis"])


def _one_or_many(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *sizes: function(x, *(sizes if len(sizes) < 2 else [sizes]))


_SAME_NAME = (
    "all any argmax argmin argsort clip copy cumprod cumsum diagonal dot max mean min nonzero prod "
    "ravel repeat round squeeze std sum swapaxes take trace var"
)
METHODS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    "reshape": _one_or_many(np.reshape),
    "transpose": _one_or_many(np.transpose),
    "flatten": lambda x: np.copy(np.ravel(x)),
    "astype": lambda x, dtype, copy=True: np.astype(x, dtype, copy=copy),
    "fill": lambda x, value: operator.setitem(x, ..., value),
    "sort": lambda x, axis=-1: operator.setitem(x, ..., np.sort(x, axis)),
}

Lowering = Callable[..., Array]


def lowering_of(function: Any) -> Lowering | None:
    return _LOWERINGS.get(function) or ufuncs.lowering_of(function)


def _as(o: Any, out: Any, x: Any) -> Any:
    return None if x is None else o.array(x).to(str(out.dtype))


def _sum(
    op: str,
    o: Any,
    out: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
) -> Array:
    return ops.reduced(o.builder, op, _as(o, out, a), axis)


def _extreme(
    op: str, o: Any, out: Any, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Array:
    return _sum(op, o, out, a, axis)


def _place(op: str, o: Any, out: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return ops.extreme(o.builder, op, o.array(a), axis)[1]


def _mean(
    o: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Array:
    return ops.mean(o.builder, _as(o, out, a), axis)


def _variance(
    o: Any, out: Any, a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Array:
    return ops.moments(o.builder, _as(o, out, a), axis, ddof)[1]


def _deviation(
    o: Any, out: Any, a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Array:
    return _variance(o, out, a, axis, ddof=ddof).map(partial(call, "sqrt"))


def _norm(
    o: Any, out: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Array:
    if ord is not None and len(ops.axes_among(o.array(x), axis)) > 1:
        raise Unsupported
    return ops.norm(o.builder, _as(o, out, x), 2 if ord is None else ord, axis)


def _running(op: str, o: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None) -> Array:
    x = _as(o, out, a)
    return ops.running(o.builder, op, x.reshaped([x.size]) if axis is None else x, axis or 0)


def _tensordot(o: Any, out: Any, a: Any, b: Any, axes: Any = 2) -> Array:
    x, y = _as(o, out, a), _as(o, out, b)
    axes = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.atleast_1d, axes)
    left, right = list(range(x.rank)), list(range(x.rank, x.rank + y.rank))
    for first, second in zip(*axes):
        right[second] = left[first]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return ops.contraction(o.builder, [(x, left), (y, right)], kept)


def _dot(o: Any, out: Any, a: Any, b: Any) -> Array:
    summed = (-1, -min(2, np.ndim(b))) if np.ndim(a) and np.ndim(b) else 0
    return _tensordot(o, out, a, b, summed)


def _einsum(o: Any, out: Any, formula: Any, *operands: Any, optimize: Any = False) -> Array:
    """Of three operands or more, NumPy may find a far cheaper order than one sum."""
    if not isinstance(formula, str) or (optimize and len(operands) > 2):
        raise Unsupported
    given, arrow, result = formula.replace(" ", "").partition("->")

    def labels(text: str, rank: int) -> list[Any]:
        before, _, after = text.partition("...")
        return [*before, *range(len(before + after) - rank, 0), *after]

    result = (
        result
        if arrow
        else "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    )
    arrays = [_as(o, out, each) for each in operands]
    labelled = [(x, labels(text, x.rank)) for x, text in zip(arrays, given.split(","))]
    return ops.contraction(o.builder, labelled, labels(result, np.ndim(out)))


def _concatenate(o: Any, out: Any, arrays: Any, axis: Any = 0) -> Array:
    if axis is None:
        raise Unsupported
    return ops.concatenated([_as(o, out, each) for each in arrays], axis)


def _stack(o: Any, out: Any, arrays: Any, axis: int = 0) -> Array:
    return ops.stacked([_as(o, out, each) for each in arrays], axis)


def _joined(rank: int, axis: int, o: Any, out: Any, tup: Any) -> Array:
    """As `vstack` and `column_stack`: a vector becomes a row if they join rows, or a column."""
    parts = [_as(o, out, each) for each in tup]
    ones = [(1,) * (rank - x.rank) for x in parts]
    parts = [x.reshaped(x.shape + n if axis else n + x.shape) for x, n in zip(parts, ones)]
    return ops.concatenated(parts, min(axis, out.ndim - 1))


def _slid(flips: bool, o: Any, out: Any, a: Any, v: Any, mode: str = "") -> Array:
    """`convolve` and `correlate`, whose result's length tells the mode."""
    x, taps = _as(o, out, a), _as(o, out, v)
    if not 1 == x.rank == taps.rank or taps.size > x.size:
        raise Unsupported
    border = out.size + taps.size - 1 - x.size
    x = ws.padded(x, [(border - border // 2, border // 2)]).reshaped([1, 1, x.size + border])
    taps = (ops.flipped(taps, 0) if flips else taps).reshaped([1, 1, taps.size])
    return ws.convolution(o.builder, x, taps, [ws.Window(taps.size, 1, 0, 1, out.size)], 1)


def _nan_to_num(
    o: Any, out: Any, x: Any, *, nan: Any = 0, posinf: Any = None, neginf: Any = None
) -> Array:
    if not all(each is None or np.isscalar(each) for each in (nan, posinf, neginf)):
        raise Unsupported
    return o.array(x).map(lambda v: fs.nan_to_num(v, nan, posinf, neginf))


def _pad(
    o: Any, out: Any, array: Any, pad_width: Any, mode: Any = "constant", constant_values: Any = 0
) -> Array:
    x, slope = o.array(array), {"reflect": 1, "edge": 0}.get(mode)
    borders = [(a, b) for a, b in np.broadcast_to(pad_width, (x.rank, 2)).tolist()]
    if mode == "constant" and np.isscalar(constant_values):
        return ws.padded(x, borders, constant_values)
    if slope is None or any(max(pair) >= extent for pair, extent in zip(borders, x.shape)):
        raise Unsupported
    return ws.mirrored(x, borders, slope)


def _roll(o: Any, out: Any, a: Any, shift: Any, axis: Any = None) -> Array:
    x = o.array(a).reshaped([out.size] if axis is None else out.shape)
    for by, dim in np.broadcast(shift, axis or 0):
        x = ops.rolled(x, int(by), int(dim))
    return x


def _repeat(o: Any, out: Any, a: Any, repeats: Any, axis: Any = None) -> Array:
    if not isinstance(repeats, int):
        raise Unsupported
    x = o.array(a).reshaped([np.size(a)]) if axis is None else o.array(a)
    return ops.along(x, axis or 0, out.shape[axis or 0], lambda i: i // repeats)


def _diff(o: Any, out: Any, a: Any, n: int = 1, axis: int = -1) -> Array:
    if n != 1 or out.dtype == bool:
        raise Unsupported
    x, length = o.array(a), out.shape[axis]
    later, earlier = (
        ops.along(x, axis, length, lambda i: i + 1),
        ops.along(x, axis, length, lambda i: i),
    )
    return pointwise(operator.sub, later, earlier)


def _getitem(o: Any, out: Any, a: Any, key: Any) -> Array:
    """Integers and arrays of them, among slices. Any other key gives a view."""
    x, picks = o.array(a), list[Array | None]()
    parts = list(key) if isinstance(key, tuple) else [key]
    for part in parts:
        if part is ...:
            picks += [None] * (x.rank + 1 - len(parts))
        elif isinstance(part, slice):
            chosen = range(x.shape[len(picks)])[part]
            x = ops.along(x, len(picks), len(chosen), lambda i, r=chosen: i * r.step + r.start)  # type: ignore[misc]
            picks.append(None)
        elif part is None or "int" not in (pick := o.array(part)).dtype:
            raise Unsupported
        else:
            picks.append(pick)
    return ops.gathered(o.builder, x, picks) if any(picks) else x


def _take(o: Any, out: Any, a: Any, indices: Any, axis: Any = None) -> Array:
    x = o.array(a).reshaped([np.size(a)]) if axis is None else o.array(a)
    return ops.gathered(o.builder, x, [*[None] * ((axis or 0) % x.rank), o.array(indices)])


def _take_along(o: Any, out: Any, arr: Any, indices: Any, axis: Any = -1) -> Array:
    if axis is None:
        raise Unsupported
    shape = [
        n if at == axis % out.ndim else m for at, (n, m) in enumerate(zip(arr.shape, out.shape))
    ]
    x, picks = o.array(arr).broadcast(shape), o.array(indices).broadcast(out.shape)
    return ops.taken_along(o.builder, x, picks, axis, wraps=True)


def _triangle(upper: bool, o: Any, out: Any, m: Any, k: int = 0) -> Array:
    return ops.triangle(o.array(m).broadcast(out.shape), k, upper)


_LOWERINGS: dict[Any, Lowering] = {
    np.sum: partial(_sum, "+"),
    np.prod: partial(_sum, "*"),
    **dict.fromkeys([np.max, np.amax, np.any], partial(_extreme, "max")),
    **dict.fromkeys([np.min, np.amin, np.all], partial(_extreme, "min")),
    np.argmax: partial(_place, "max"),
    np.argmin: partial(_place, "min"),
    np.mean: _mean,
    np.var: _variance,
    np.std: _deviation,
    np.linalg.norm: _norm,
    np.cumsum: partial(_running, "+"),
    np.cumprod: partial(_running, "*"),
    np.matmul: lambda o, out, a, b: ops.matmul(o.builder, _as(o, out, a), _as(o, out, b)),
    np.dot: _dot,
    np.inner: lambda o, out, a, b: _tensordot(
        o, out, a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0
    ),
    np.outer: lambda o, out, a, b: _tensordot(o, out, a, b, 0),
    np.tensordot: _tensordot,
    np.einsum: _einsum,
    np.where: lambda o, out, test, x, y: pointwise(
        where, o.array(test).to("bool"), _as(o, out, x), _as(o, out, y)
    ),
    np.clip: lambda o, out, a, a_min=None, a_max=None: pointwise(
        fs.clamp, *(_as(o, out, x) for x in (a, a_min, a_max))
    ),
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.hstack: partial(_joined, 1, 1),
    np.vstack: partial(_joined, 2, 0),
    np.column_stack: partial(_joined, 2, 1),
    np.tile: lambda o, out, a, reps: ops.tiled(o.array(a), out.shape),
    np.convolve: partial(_slid, True),
    np.correlate: partial(_slid, False),
    np.nan_to_num: _nan_to_num,
    np.pad: _pad,
    np.roll: _roll,
    np.repeat: _repeat,
    np.diff: _diff,
    np.take: _take,
    np.take_along_axis: _take_along,
    np.tril: partial(_triangle, False),
    np.triu: partial(_triangle, True),
    np.round: lambda o, out, a: o.array(a).map(fs.ARITHMETIC["round"]),
    np.astype: lambda o, out, x, dtype, copy=True: o.array(x),
    **dict.fromkeys([np.copy, np.ravel], lambda o, out, a: o.array(a)),
    np.reshape: lambda o, out, a, shape: o.array(a),
    operator.getitem: _getitem,
}
