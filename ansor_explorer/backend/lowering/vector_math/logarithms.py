"""`log`, and the functions that are made of it."""

import math

from .exponentials import LN2, LOG10_2, exponential
from .values import Value, muladd, polynomial, select


def split(x: Value) -> tuple[Value, Value]:
    """m from 0.75 to 1.5, and a whole e, with which x is m 2ᵉ.

    For 0, infinity, NaN and x < 0, log(m) + e is what the logarithm is there.
    """
    f = x.function
    if f.avx512:
        m = x.avx512("mask.getmant", "i32 15")  # that interval, and NaN for x < 0
        return m, x.avx512("mask.getexp") - m.avx512("mask.getexp")
    subnormal = x < 2.0 ** (1 - f.bias)
    bits = (x * select(subnormal, 2.0**f.fraction_bits, 1)).bits
    whole = (bits - x.like(0.75).bits) >> f.fraction_bits
    m = (bits - (whole << f.fraction_bits)).as_float
    whole = whole if f.width == 32 else whole.converted("trunc", "i32")  # AVX2 converts no int64
    e = whole.converted("sitofp", f.float) - select(subnormal, f.fraction_bits, 0)
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return m, select((x > 0) & (x < math.inf), e, special)


def _near_one(f: Value, name: str = "log1p", chain: int = 6) -> Value:
    """log(1 + f). The series in f / (2 + f) is far shorter, which in float64 pays for dividing."""
    if f.function.width == 32:
        return muladd(polynomial(name, f, chain) * f, f, f)
    s = f / (f + 2)
    square = s * s
    return muladd(s, muladd(polynomial(name, square), square, -f), f)


def log(x: Value) -> Value:
    m, e = split(x)
    return muladd(e, math.log(2), _near_one(m - 1))


def log2(x: Value) -> Value:
    m, e = split(x)
    return muladd(_near_one(m - 1), 1 / math.log(2), e)


def log10(x: Value) -> Value:
    (m, e), (high, low) = split(x), x.function.high_and_low(LOG10_2)
    return muladd(e, low, muladd(_near_one(m - 1), math.log10(math.e), e * high))


def _log1p(x: Value, doubled: Value | None = None) -> Value:
    """log(1 + x), or where `doubled` holds log(2 (1 + x))."""
    total = x + 1
    m, e = split(total)
    # What the sum has rounded off goes back in, times about 2⁻ᵉ. For a large e it does not count.
    lost, f = x - (total - 1), m - 1
    f = select(abs(e) < 2, muladd(lost, muladd(e, -0.5, 1), f), f)
    return muladd(select(doubled, e + 1, e) if doubled else e, math.log(2), _near_one(f))


def log1p(x: Value) -> Value:
    return _log1p(x).with_sign_of(x)


def softplus(x: Value) -> Value:
    """log(1 + exp(x)) is max(x, 0) + log(1 + exp(-|x|)), and overflows where exp(x) does."""
    small = exponential(-abs(x.at_most(40)), "exp", LN2)
    large = select(x > (x.function.bias + 1) * math.log(2), math.inf, select(x > 0, x, 0))
    return large + _near_one(small, "log1p_unit", chain=16)  # its square would underflow: slow


def asinh(x: Value) -> Value:
    a = abs(x)
    huge = a > 2.0**x.function.fraction_bits
    rest = a / (muladd(a, a, 1).call("sqrt") + 1)
    return _log1p(select(huge, a, muladd(a, rest, a)), huge).with_sign_of(x)


def acosh(x: Value) -> Value:
    t = select(x < 1, math.nan, x - 1)
    huge = t > 2.0**x.function.fraction_bits
    return _log1p(select(huge, t, t + muladd(t, t, t + t).call("sqrt")), huge)


def atanh(x: Value) -> Value:
    a = abs(x)
    return (_log1p((a + a) / (1 - a)) * 0.5).with_sign_of(x)
