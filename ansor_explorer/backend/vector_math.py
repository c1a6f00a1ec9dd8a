"""`exp`, `tanh` and `erf` as arithmetic, which vectorises; a call to the C library does not.

Each is within 2 units in the last place of float32 over the whole range, and treats infinities and
NaN as the C library does. float16 goes through float32, and float64 keeps the library's calls.
The coefficients are minimax fits of the relative error on the intervals named below.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from .expressions import cast, dtype_of

_LN2_HIGH = 0.693359375  # has few bits, so that its product with a whole number is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds a float to a whole n, and leaves n plus two exponent biases in its low bits.
_ROUNDER = 1.5 * 2**23 + 2 * 127

# (exp(r) - 1 - r) / r², for |r| ≤ ln(2) / 2
_EXP = (0.49999994, 0.16666521, 0.04166839, 0.008368738, 0.001381457)
# (tanh(x) / x - 1) / x² in x², for |x| ≤ 0.625
_TANH = (-0.3333328, 0.13331442, -0.0537397, 0.020639041, -0.0057049333)
# erf(x) / x - 1 in x², for |x| ≤ 1
_ERF_NEAR = (
    0.12837917,
    -0.37612626,
    0.112835854,
    -0.026853811,
    0.005188326,
    -0.0008010176,
    7.8537996e-05,
)
# log(1 - erf(x)) in x - 1, for 1 ≤ x ≤ 4
_ERF_FAR = (
    -1.8496056,
    -2.638966,
    -0.8431274,
    -0.041459065,
    0.009811429,
    -0.0017610746,
    0.00016682492,
)


def with_vector_math(function: tirx.PrimFunc) -> tirx.PrimFunc:
    def replaced(call: Any) -> Any:
        formula = _FORMULAS.get(getattr(call.op, "name", ""))
        if formula is None or dtype_of(call) not in ("float32", "float16"):
            return call
        return cast(_let(cast(call.args[0], "float32"), formula), dtype_of(call))

    return tvm_ffi.structural_map(function, (tvm.ir.Call, replaced))


def _let(value: Any, use: Callable[[Any], Any]) -> Any:
    name = tirx.Var("t", dtype_of(value))
    return tirx.Let(name, value, use(name))


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    def horner(t: Any) -> Any:
        total = tirx.const(coefficients[-1], "float32")
        for coefficient in reversed(coefficients[:-1]):
            total = total * t + coefficient
        return total

    return _let(x, horner)


def _exp(x: Any) -> Any:
    """2ⁿ exp(r), where n is the whole number nearest to x / ln(2). NaN flows through."""

    def scaled(value: Any, bits: Any) -> Any:
        """By two halves of 2ⁿ, so that overflow and gradual underflow happen by themselves."""

        def power(exponent: Any) -> Any:
            return tirx.reinterpret("float32", exponent << 23)

        return _let(bits >> 1, lambda half: value * power(half) * power(bits - half))

    def reduced(bounded: Any, rounded: Any) -> Any:
        r = _let(rounded - _ROUNDER, lambda n: n * -_LN2_LOW + (n * -_LN2_HIGH + bounded))
        value = _polynomial(r, (1.0, 1.0, *_EXP))
        return _let(tirx.reinterpret("int32", rounded), lambda bits: scaled(value, bits))

    def of_bounded(bounded: Any) -> Any:
        return _let(bounded * (1 / math.log(2)) + _ROUNDER, lambda t: reduced(bounded, t))

    # What would round to 0 is sent to where both halves are 0: an underflow takes very long.
    low, high = (tirx.const(end, "float32") for end in (-254 * math.log(2), 89.0))
    return _let(tirx.Select(x < -103.98, low, tirx.Select(x > high, high, x)), of_bounded)


def _odd(x: Any, limit: float, near: Any, far: Callable[[Any], Any]) -> Any:
    """`near` up to the limit (and for NaN), and beyond it `far` of |x| with the sign of x."""
    beyond = _let(_let(tirx.abs(x), far), lambda y: tirx.Select(x < 0.0, -y, y))
    return tirx.Select(tirx.abs(x) > limit, beyond, near)


def _tanh(x: Any) -> Any:
    near = x * (x * x) * _polynomial(x * x, _TANH) + x
    return _odd(x, 0.625, near, lambda a: 1.0 - 2.0 / (_let(a + a, _exp) + 1.0))


def _erf(x: Any) -> Any:
    def far(a: Any) -> Any:
        return 1.0 - _let(_polynomial(tirx.min(a, 4.0) - 1.0, _ERF_FAR), _exp)

    return _odd(x, 1.0, x * _polynomial(x * x, _ERF_NEAR) + x, far)


def _sigmoid(x: Any) -> Any:
    return 1.0 / (1.0 + _let(-x, _exp))


_FORMULAS = {
    "tirx.exp": _exp,
    "tirx.tanh": _tanh,
    "tirx.erf": _erf,
    "tirx.sigmoid": _sigmoid,
    "tirx.rsqrt": lambda x: 1.0 / tirx.sqrt(x),  # TVM vectorises only the root
}
