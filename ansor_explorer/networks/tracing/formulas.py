"""Functions of single elements that PyTorch and NumPy share."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from ml_dtypes import finfo

from ...ir.expr import Const, is_float
from .values import Unsupported, Value, binary, call, maximum, minimum, where

Formula = Callable[..., Value]


def working_dtype(dtype: str) -> str:
    """Halves are computed as floats, as in both frameworks, and TVM does no arithmetic on bools."""
    return "float32" if "float16" in dtype else "int32" if dtype == "bool" else dtype


def power(x: Value, y: Value) -> Value:
    exponent = y.expr.number if isinstance(y.expr, Const) else None
    if exponent in (1, 2, 3) or (exponent in range(1, 9) and not is_float(x.dtype)):
        return reduce(lambda a, b: a * b, [x] * int(exponent or 1))
    if exponent == 0.5:
        return call("sqrt", x)
    return _floating("pow")(x, y)


def remainder(x: Value, y: Value) -> Value:
    """With the sign of the divisor."""
    if not is_float(x.dtype):
        return x % _divisor(y)
    rest = call("fmod", x, y)
    return where(
        rest.differs(0) & (((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0))), rest + y, rest
    )


def floor_divide(x: Value, y: Value) -> Value:
    if not is_float(x.dtype):
        return x // _divisor(y)
    return where(y.equals(0), x / y, call("nearbyint", (x - remainder(x, y)) / y))


def truncated_divide(x: Value, y: Value) -> Value:
    return call("trunc", x / y) if is_float(x.dtype) else binary("/", x, _divisor(y))


def sign(x: Value) -> Value:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def clamp(x: Value, low: Any = None, high: Any = None) -> Value:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def is_nan(x: Value) -> Value:
    return x.differs(x)


def is_infinite(x: Value) -> Value:
    return abs(x).equals(math.inf) if is_float(x.dtype) else is_nan(x)


def nan_to_num(x: Value, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Value:
    if not is_float(x.dtype):
        return x
    top = float(finfo(x.dtype).max)
    y = where(x.equals(math.inf), top if posinf is None else posinf, x)
    y = where(x.equals(-math.inf), -top if neginf is None else neginf, y)
    return where(is_nan(x), 0 if nan is None else nan, y)


def _shift(function: str, x: Value, by: Value) -> Value:
    """Past the width of its type, a processor shifts in its own way."""
    if not (isinstance(by.expr, Const) and 0 <= by.expr.number < np.iinfo(x.dtype).bits):
        raise Unsupported
    return call(function, x, by)


def _expm1(x: Value) -> Value:
    """Near 0 the hyperbolic tangent keeps the digits that `exp(x) - 1` would lose."""
    half = call("tanh", x * 0.5)
    return where(abs(x) < 0.5, 2 * half / (1 - half), call("exp", x) - 1)


def _logaddexp(x: Value, y: Value) -> Value:
    apart = where(x.equals(y), 0 * sign(x), abs(x - y))
    return maximum(x, y) + call("log1p", call("exp", -apart))


def _divisor(y: Value) -> Value:
    """A division of integers by 0, or of the lowest by -1, would end the process."""
    if not isinstance(y.expr, Const) or y.expr.number in (0, -1):
        raise Unsupported
    return y


def _floating(name: str) -> Formula:
    def formula(*args: Value) -> Value:
        if not is_float(args[0].dtype):
            raise Unsupported
        return call(name, *args)

    return formula


def _rounding(name: str) -> Formula:
    return lambda x: call(name, x) if is_float(x.dtype) else x


_SAME_NAME = (
    "exp exp2 log log2 log10 log1p sqrt rsqrt sigmoid erf sin cos tan sinh cosh tanh asin acos "
    "atan asinh acosh atanh atan2 hypot copysign"
)
ARITHMETIC: dict[str, Formula] = {
    **{name: _floating(name) for name in _SAME_NAME.split()},
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc")},
    **{f"bitwise_{op}": partial(call, f"bitwise_{op}") for op in ("and", "or", "xor")},
    **{f"{side}_shift": partial(_shift, f"shift_{side}") for side in ("left", "right")},
    "round": _rounding("nearbyint"),
    "add": partial(binary, "+"),
    "subtract": partial(binary, "-"),
    "multiply": partial(binary, "*"),
    "divide": partial(binary, "/"),
    "floor_divide": floor_divide,
    "remainder": remainder,
    "fmod": lambda x, y: call("fmod", x, y) if is_float(x.dtype) else binary("%", x, _divisor(y)),
    "pow": power,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x if is_float(x.dtype) else _floating("")(x),
    "negative": lambda x: -x,
    "abs": abs,
    "maximum": maximum,
    "minimum": minimum,
    "fmax": lambda x, y: where(is_nan(y) | (x > y), x, y),
    "fmin": lambda x, y: where(is_nan(y) | (x < y), x, y),
    "expm1": _expm1,
    "logaddexp": _logaddexp,
}
"""Their operands have the dtype of their result."""

TESTS: dict[str, Formula] = {
    "less": partial(binary, "<"),
    "less_equal": partial(binary, "<="),
    "greater": partial(binary, ">"),
    "greater_equal": partial(binary, ">="),
    "equal": partial(binary, "=="),
    "not_equal": partial(binary, "!="),
    "isnan": is_nan,
    "isinf": is_infinite,
    "isfinite": lambda x: ~(is_nan(x) | is_infinite(x)),
}
"""Their operands have one dtype."""

LOGIC: dict[str, Formula] = {
    "logical_and": lambda x, y: x & y,
    "logical_or": lambda x, y: x | y,
    "logical_xor": lambda x, y: (x & ~y) | (y & ~x),
    "logical_not": lambda x: ~x,
}
"""Their operands are bools."""
