"""PyTorch's operators on single elements."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import formulas as fs
from ..arrays import Array, pointwise
from ..builder import Builder
from ..values import Value, call, maximum, minimum, where
from .lowerings import LOWERINGS, Lowering, Result, lowers, operand_of


def elementwise(formula: fs.Formula, dtype: Callable[[Result], str] | None = None) -> Lowering:
    """Every tensor and number among its arguments becomes a value of one dtype."""

    def lowering(b: Builder, out: Result, *args: Any, **options: Any) -> Array:
        working = dtype(out) if dtype else fs.working_dtype(out.dtype)
        operands = [operand_of(each, working) for each in args]
        named = {name: operand_of(each, working) for name, each in options.items()}

        def applied(*values: Any) -> Value:
            return formula(*values[: len(args)], **dict(zip(named, values[len(args) :])))

        return pointwise(applied, *operands, *named.values())

    return lowering


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":  # 1 + tanh(y) is 2 sigmoid(2y)
        return x * call("sigmoid", x * (x * x * 0.044715 + 1) * (2 * math.sqrt(2 / math.pi)))
    return x * 0.5 * (1 + call("erf", x * math.sqrt(0.5)))


def _softplus(x: Value, beta: Any = 1, threshold: Any = 20) -> Value:
    return where(x * beta > threshold, x, call("log1p", call("exp", x * beta)) / beta)


def _elu(x: Value, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Value:
    return where(x > 0, x, fs.ARITHMETIC["expm1"](x * input_scale) * alpha) * scale


def _divide(x: Value, y: Value, rounding_mode: str | None = None) -> Value:
    modes = {"floor": fs.floor_divide, "trunc": fs.truncated_divide}
    return modes[rounding_mode](x, y) if rounding_mode else x / y


_ALIASES = {"mul": "multiply", "neg": "negative", "max.other": "maximum", "min.other": "minimum"}
_ALIASES |= {"__lshift__": "left_shift", "bitwise_left_shift": "left_shift"}
_ALIASES |= {"__rshift__": "right_shift", "bitwise_right_shift": "right_shift"}
_FORMULAS: dict[str, fs.Formula] = {
    **{name: formula for name, formula in fs.ARITHMETIC.items() if name != "round"},
    **{ours: fs.ARITHMETIC[shared] for ours, shared in _ALIASES.items()},
    "round.default": fs.ARITHMETIC["round"],
    "add": lambda x, y, alpha=1: x + y * alpha,
    "sub": lambda x, y, alpha=1: x - y * alpha,
    "rsub": lambda x, y, alpha=1: y - x * alpha,
    "div": _divide,
    "addcmul": lambda x, y, z, value=1: x + value * y * z,
    "addcdiv": lambda x, y, z, value=1: x + value * y / z,
    "lerp": lambda x, y, share: x + share * (y - x),
    "sign": fs.sign,
    "sgn": fs.sign,
    "clamp": fs.clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "hardtanh": lambda x, low=-1, high=1: fs.clamp(x, low, high),
    "relu": lambda x: maximum(x, 0),
    "threshold": lambda x, limit, value: where(x <= limit, value, x),
    "leaky_relu": lambda x, slope=0.01: where(x > 0, x, x * slope),
    "_prelu_kernel": lambda x, slope: where(x > 0, x, x * slope),
    "hardsigmoid": lambda x: fs.clamp(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * fs.clamp(x + 3, 0, 6) / 6,
    "silu": lambda x: x * call("sigmoid", x),
    "mish": lambda x: x * call("tanh", call("log1p", call("exp", x))),
    "gelu": _gelu,
    "softplus": _softplus,
    "elu": _elu,
    "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    "xlogy": lambda x, y: where(x.equals(0) & ~fs.is_nan(y), 0, x * call("log", y)),
    "nan_to_num": fs.nan_to_num,
}
_COMPARISONS = {
    "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal",
    "ne": "not_equal", "isnan": "isnan", "isinf": "isinf",
}  # fmt: skip
LOWERINGS |= {name: elementwise(formula) for name, formula in _FORMULAS.items()}
LOWERINGS |= {name: elementwise(formula, lambda _: "bool") for name, formula in fs.LOGIC.items()}
LOWERINGS |= {
    name: elementwise(fs.TESTS[shared], lambda out: fs.working_dtype(out.promoted))
    for name, shared in _COMPARISONS.items()
}


@lowers("bitwise_not")
def _invert(b: Builder, out: Result, x: Array) -> Array:
    return x.map(lambda v: ~v if x.dtype == "bool" else call("bitwise_not", v))


def _bitwise(op: str, b: Builder, out: Result, *args: Any) -> Array:
    if out.dtype == "bool":
        return LOWERINGS[f"logical_{op}"](b, out, *args)
    return elementwise(fs.ARITHMETIC[f"bitwise_{op}"])(b, out, *args)


LOWERINGS |= {f"bitwise_{op}": partial(_bitwise, op) for op in ("and", "or", "xor")}


@lowers("where")
def _where(b: Builder, out: Result, condition: Array, x: Any, y: Any) -> Array:
    return pointwise(
        where, condition.to("bool"), operand_of(x, out.dtype), operand_of(y, out.dtype)
    )


@lowers("masked_fill")
def _masked_fill(b: Builder, out: Result, x: Array, mask: Array, value: Any) -> Array:
    return _where(b, out, mask, value, x)
