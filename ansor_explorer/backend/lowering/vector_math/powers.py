"""Powers, roots and remainders."""

import math
from fractions import Fraction

from .exponentials import LN2, below_overflow, exponential
from .logarithms import split
from .values import Value, fused, muladd, polynomial, rarely, select

_STEP = LN2 * Fraction(3, 2)  # logarithms to the base exp(2 / 3) have a series with no thirds


def pow(x: Value, y: Value) -> Value:
    """exp(y log|x|). The product can be 700, so it needs 10 more bits than a float has."""
    a = abs(x)
    high, low = _long_logarithm(a)
    t = y * high
    t_low = select(abs(t) < 2 * x.function.bias, muladd(y, low, fused(y, high, -t)), 0)
    t = select(a.equals(1) | y.equals(0), 0, t)  # where the product may be 0 times infinity
    size = exponential(below_overflow(t, _STEP), "exp_two_thirds", _STEP, low=t_low)

    fractional, half = y.call("floor").differs(y), y * 0.5
    signed = select(half.call("floor").differs(half), size.with_sign_of(x), size)
    return select(fractional, select((x < 0) & (a < math.inf), math.nan, size), signed)


def _long_logarithm(a: Value) -> tuple[Value, Value]:
    """1.5 log(a) as a float and what it has rounded off.

    With s = (m - 1) / (m + 1), 1.5 log(m) is 3 s + s³ + s⁵ P(s²). A fused multiply-add gives
    the rounding error of each of the first two terms exactly.
    """
    m, e = split(a)
    f, inverse = m - 1, 1 / (m + 1)
    s = f * inverse
    s_low = fused(-s, f, muladd(s, -2, f)) * inverse
    square = s * s
    cube = square * s
    head = fused(s, 3, cube)
    low = muladd(fused(s, s, -square), s, fused(square, s, -cube)) + (fused(s, 3, -head) + cube)
    low = muladd(muladd(muladd(square, 3, 3), square, 3), s_low, low)  # times the slope
    low = muladd(cube * square, polynomial("log_long", square), low)

    step_high, step_low = a.function.high_and_low(_STEP)
    total = muladd(e, step_high, head)
    low = muladd(e, step_low, low + (muladd(e, step_high, -total) + head))
    high = select(abs(e) < math.inf, total + low, total)
    return high, low - (high - total)


def small_pow(exponent: float, x: Value) -> Value:
    """A whole or half power. No step leaves the range of floats before the result does."""

    def raised(k: float) -> Value:
        if k in (-0.5, -1.5):
            return rsqrt(x) if k == -0.5 else _rsqrt_cubed(x)
        if k < 0:
            return 1 / x if k == -1 else 1 / x / raised(-k - 1)
        if k == 4:
            return raised(2) * raised(2)
        return x if k == 1 else x.call("sqrt") if k == 0.5 else raised(k - 1) * x

    # A power drops the sign of -0 and of -infinity. For ±0.5, NumPy and PyTorch take the root too.
    if exponent % 1 and abs(exponent) != 0.5:
        x = select(x.equals(-math.inf), math.inf, x + 0)
    return raised(exponent)


def _newton(estimate: Value, miss: Value, rate: float) -> Value:
    """One step doubles an estimate's 14 bits. At 0 and infinity it is exact, and `miss` is NaN."""
    return select(abs(miss) < 2**-10, muladd(estimate * rate, miss, estimate), estimate)


def rsqrt(x: Value) -> Value:
    if not x.function.avx512_singles:
        return 1 / x.call("sqrt")
    y = x.avx512("rsqrt14", rounds=False)
    return _newton(y, muladd(x * y, -y, 1), 0.5)


def _rsqrt_cubed(x: Value) -> Value:
    if not x.function.avx512_singles:
        return 1 / x / x.call("sqrt")
    y = x.avx512("rsqrt14", rounds=False)
    square = y * y
    return square * _newton(y, muladd(x, -square, 1), 1.5)


def hypot(x: Value, y: Value) -> Value:
    """Both are scaled by a power of 2 where a square might overflow or underflow."""
    a, b, bias = abs(x), abs(y), x.function.bias
    larger, limit, factor = select(a > b, a, b), 2.0 ** int(0.4 * bias), 2.0 ** int(0.71 * bias)
    large, small = larger > limit, larger < 1 / limit
    scale = select(large, 1 / factor, select(small, factor, 1))
    p, q = a * scale, b * scale
    length = muladd(p, p, q * q).call("sqrt") * select(large, factor, select(small, 1 / factor, 1))
    return select(a.equals(math.inf) | b.equals(math.inf), math.inf, length)


def fmod(x: Value, y: Value) -> Value:
    """Exact. The rounded quotient is at most 1 too large, as long as it fits a float's digits."""
    a, b = abs(x), abs(y)
    quotient = (a / b).call("trunc")
    rest = fused(-quotient, b, a)
    rest = select(a < b, a, select(rest < 0, rest + b, rest))
    huge = (quotient > 2.0**x.function.fraction_bits) & (b > 0) & (a < math.inf)
    return rarely(huge, rest, "frem {float} {}, {}", a, b).with_sign_of(x)
