"""`exp`, `tanh` and `erf` as arithmetic, which vectorises; a call to the C library does not.

Each is within 2 units in the last place of float32 over the whole range, and treats infinities and
NaN as the C library does. float16 goes through float32, and float64 keeps the library's calls.
The coefficients are minimax fits of the relative error on the intervals named below.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm import tirx

from ..definitions.expressions import cast, dtype_of

_LN2_HIGH = 0.693359375  # has few bits, so that its product with a whole number is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding this rounds a float to a whole n, and leaves n in its low bits
_BIAS = 127  # of float32's exponent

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


def _reduced(x: Any, bias: int, factor: float, scaled: Callable[[Any, Any], Any]) -> Any:
    """exp(x) is 2ⁿ exp(r), where n is the whole number nearest to x / ln(2). NaN flows through.

    `scaled` is given `factor` times exp(r), and an integer with n + `bias` in its low bits.
    """

    def of_rounded(rounded: Any) -> Any:
        r = _let(rounded - (_ROUNDER + bias), lambda n: n * -_LN2_LOW + (n * -_LN2_HIGH + x))
        value = _polynomial(r, [factor * each for each in (1.0, 1.0, *_EXP)])
        return _let(tirx.reinterpret("int32", rounded), lambda bits: scaled(value, bits))

    return _let(x * (1 / math.log(2)) + (_ROUNDER + bias), of_rounded)


def _power(exponent: Any) -> Any:
    return tirx.reinterpret("float32", exponent << 23)


def _exp(x: Any) -> Any:
    """By two halves of 2ⁿ, so that overflow and gradual underflow happen by themselves."""

    def scaled(value: Any, bits: Any) -> Any:
        return _let(bits >> 1, lambda half: value * _power(half) * _power(bits - half))

    # What would round to 0 is sent to where both halves are 0: an underflow takes very long.
    low, high = (tirx.const(end, "float32") for end in (-2 * _BIAS * math.log(2), 89.0))
    bounded = tirx.Select(x < -103.98, low, tirx.Select(x > high, high, x))
    return _let(bounded, lambda inside: _reduced(inside, 2 * _BIAS, 1, scaled))


def _bounded_exp(x: Any) -> Any:
    """For x from -87.4 to 89. It takes 2ⁿ⁻¹ in one piece, which is 0 below -87."""
    return _reduced(x, _BIAS - 1, 2, lambda value, bits: value * _power(bits))


def _exp_nonpositive(x: Any) -> Any:
    """Results under 2e-38 become 0."""
    low = tirx.const(-87.4, "float32")
    return _let(tirx.Select(x < low, low, x), _bounded_exp)


def _odd(x: Any, limit: float, near: Any, far: Callable[[Any], Any]) -> Any:
    """`near` up to the limit (and for NaN), and beyond it `far` of |x| with the sign of x."""
    beyond = _let(_let(tirx.abs(x), far), lambda y: tirx.Select(x < 0.0, -y, y))
    return tirx.Select(tirx.abs(x) > limit, beyond, near)


def _tanh(x: Any) -> Any:
    near = x * (x * x) * _polynomial(x * x, _TANH) + x

    def far(a: Any) -> Any:
        return 1.0 - 2.0 / (_let(tirx.min(a + a, 20.0), _bounded_exp) + 1.0)

    return _odd(x, 0.625, near, far)


def _erf(x: Any) -> Any:
    def far(a: Any) -> Any:
        return 1.0 - _let(_polynomial(tirx.min(a, 4.0) - 1.0, _ERF_FAR), _bounded_exp)

    return _odd(x, 1.0, x * _polynomial(x * x, _ERF_NEAR) + x, far)


def _sigmoid(x: Any) -> Any:
    return 1.0 / (1.0 + _let(-x, _exp))


def _in_float32(formula: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: cast(_let(cast(x, "float32"), formula), dtype_of(x))


FORMULAS = {
    f"simd{formula.__name__}": _in_float32(formula)
    for formula in (_exp, _exp_nonpositive, _tanh, _erf, _sigmoid)
}
