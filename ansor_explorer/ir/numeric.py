"""What each operator and function means, in NumPy. Nothing here needs TVM."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes  # noqa: F401  (with it, NumPy knows bfloat16 by name)
import numpy as np

from .expr import Call, Cast, Const, Expr, Op, Read, Var, is_float

Array = Any  # a NumPy array or scalar

DTYPES = (
    "bfloat16", "float16", "float32", "float64", "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64", "bool",
)  # fmt: skip
"""The element types that TVM shares with NumPy and `ml_dtypes`."""


def _erf(x: Array) -> Array:
    distinct, where = np.unique(x, return_inverse=True)
    return np.fromiter(map(math.erf, distinct.tolist()), float)[where].reshape(np.shape(x))


def _unsigned(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _leading_zeros(x: Array) -> Array:
    bits = 8 * x.itemsize
    return sum(_unsigned(x) >> shift == 0 for shift in range(bits))


_OPERATORS: dict[str, Callable[..., Array]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "%": np.fmod,
    "//": np.floor_divide, "floormod": np.mod, "min": np.minimum, "max": np.maximum,
    "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal,
    "==": np.equal, "!=": np.not_equal, "and": np.logical_and, "or": np.logical_or,
    "not": np.logical_not, "select": np.where, "if_then_else": np.where,
}  # fmt: skip

_SAME_NAME = (
    "exp exp2 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh "
    "atanh atan2 pow fabs floor ceil trunc fmod hypot copysign nextafter isnan isinf isfinite "
    "bitwise_and bitwise_or bitwise_xor bitwise_not"
)
FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    "exp10": lambda x: 10.0**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": _erf,
    "round": np.rint,
    "nearbyint": np.rint,
    "ldexp": lambda x, power: x * 2.0**power,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "popcount": lambda x: np.bitwise_count(_unsigned(x)),
    "clz": _leading_zeros,
    "reinterpret": np.ndarray.view,
}


def wide(dtype: str) -> str:
    """The type that stands in for `dtype`: floats gain precision, and integers wrap as they do."""
    return "float64" if is_float(dtype) else dtype


def literal(const: Const) -> Array:
    return np.asarray(const.number, const.dtype).astype(wide(const.dtype))


def operate(expr: Op | Call | Cast, args: Sequence[Array]) -> Array:
    """The value of an expression, in its wide type, given the values of its arguments."""
    match expr:
        case Cast():
            result = args[0]
        case Op("/") if not is_float(expr.dtype):
            result = (args[0] - np.fmod(*args)) // args[1]
        case Op(op):
            result = _OPERATORS[op](*args)
        case Call("reinterpret"):
            result = np.asarray(args[0], expr.args[0].dtype).view(expr.dtype)
        case Call(function):
            result = FUNCTIONS[function](*args)
    return np.asarray(result).astype(wide(expr.dtype), copy=False)


def evaluate(expr: Expr, axes: Mapping[str, Array]) -> Array:
    """The values of an expression that reads no tensor, over arrays of its variables."""
    assert not isinstance(expr, Read)
    if isinstance(expr, Var):
        return axes[expr.name]
    if isinstance(expr, Const):
        return literal(expr)
    return operate(expr, [evaluate(arg, axes) for arg in expr.args])


def mesh(points: Mapping[str, Array]) -> dict[str, Array]:
    """Each variable's points along a dimension of its own, so that they broadcast to a grid."""
    return dict(zip(points, np.ix_(*points.values())))


def spread_points(extent: int, count: int) -> Array:
    """At most `count` positions on an axis: both ends, and a fixed random choice between."""
    if count >= extent:
        return np.arange(extent)
    edge = np.arange(max(1, count // 4))
    middle = np.random.default_rng(extent).integers(extent, size=max(0, count - 2 * len(edge)))
    points = np.sort(np.concatenate([edge, extent - 1 - edge, middle]))
    return points[np.diff(points, prepend=-1) > 0][-count:]  # `np.unique` takes ten times as long


def thinned(extents: Mapping[str, int], limit: int) -> dict[str, Array]:
    """Points on each axis: all, or fewer on the longest until the grid is within `limit`."""
    counts = dict(extents)
    while math.prod(counts.values()) > max(1, limit):
        longest = max(counts, key=counts.__getitem__)
        counts[longest] = (counts[longest] + 1) // 2
    return {name: spread_points(extents[name], count) for name, count in counts.items()}
