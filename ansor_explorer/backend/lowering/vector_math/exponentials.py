"""`exp`, and the functions that are made of it."""

import math
from decimal import Decimal
from fractions import Fraction

from .coefficients import ERF_STEP
from .values import Value, muladd, nearest_whole, odd_polynomial, piecewise, polynomial, select

LN2 = Fraction(Decimal(2).ln())
LOG10_2 = Fraction(Decimal(2).log10())


def exponential(
    x: Value, name: str, step: Fraction, shift: int = 0, low: Value | None = None
) -> Value:
    """2^((x + low) / step + shift), for an x that is `below_overflow`.

    That is 2ⁿ P(r), where n is the whole number nearest to x / step, and r what is left of x.
    """
    f = x.function
    n, bits, value = _reduced(x, name, step, 2 * f.bias + shift, low)
    # What would round to 0 is made 0 beforehand: on Intel's cores an underflow takes very long.
    vanishes = x < float(-(f.bias + f.fraction_bits) * step)
    value = select(vanishes, 0, value)
    if f.avx512:
        return value.avx512("mask.scalef", n + shift if shift else n)
    # By two halves of 2ⁿ, so that overflow and gradual underflow happen by themselves.
    bits = select(vanishes, 0, bits.as_float).bits
    half = bits >> 1
    return value * _two_to(half) * _two_to(bits - half)


def below_overflow(x: Value, step: Fraction) -> Value:
    return x.at_most(float((x.function.bias + 3) * step))


def _reduced(
    x: Value, name: str, step: Fraction, offset: int, low: Value | None = None
) -> tuple[Value, Value, Value]:
    n, bits = nearest_whole(x, float(1 / step), offset)
    for part in filter(None, x.function.high_and_low(step)):
        x = muladd(n, -part, x)
    r = x + low if low else x
    return n, bits, muladd(polynomial(name, r), r, 1)


def _two_to(biased: Value) -> Value:
    return (biased << biased.function.fraction_bits).as_float


def exp(x: Value) -> Value:
    return exponential(below_overflow(x, LN2), "exp", LN2)


def exp2(x: Value) -> Value:
    return exponential(below_overflow(x, Fraction(1)), "exp2", Fraction(1))


def exp10(x: Value) -> Value:
    return exponential(below_overflow(x, LOG10_2), "exp10", LOG10_2)


def exp_nonpositive(x: Value) -> Value:
    """A softmax's term. It cannot overflow, and is 0 where it would be subnormal."""
    f = x.function
    n, bits, value = _reduced(x, "exp_short", LN2, f.bias)
    vanishes = x < (1 - f.bias) * math.log(2)
    if f.avx512:
        return select(vanishes, 0, value).avx512("mask.scalef", n)
    return select(vanishes, 0, value * _two_to(bits))


def _saturated(x: Value) -> Value:
    """exp(x), up to where adding 1 to it changes nothing."""
    return exponential(x.at_most(x.function.fraction_bits), "exp", LN2)


def sigmoid(x: Value) -> Value:
    w = _saturated(x)
    return w / (w + 1)


def tanh_softplus(x: Value) -> Value:
    """tanh(log(y)) is (y² - 1) / (y² + 1), and here y is 1 + exp(x)."""
    w = _saturated(x)
    half = muladd(w * 0.5, w, w)
    return half / (half + 1)


def _exp_less_one(x: Value) -> Value:
    """For x from -80 to 0. The error of ln(2) in one part shrinks with exp(x)."""
    n, bits = nearest_whole(x, 1 / math.log(2), x.function.bias)
    r, scale = muladd(n, -math.log(2), x), _two_to(bits)
    return muladd(muladd(polynomial("expm1", r) * r, r, r), scale, scale - 1)


def tanh(x: Value) -> Value:
    less = _exp_less_one(abs(x).at_most(20) * -2)
    return (less / (less + 2)).with_sign_of(x)


def erf(x: Value) -> Value:
    """The logarithm of 1 - erf(a) is nearly a parabola, so one polynomial covers every a."""
    if x.function.avx512_singles:  # a table is faster still
        a = abs(x).at_most(15.49 * ERF_STEP)
        n, piece = nearest_whole(a, 1 / ERF_STEP)
        return piecewise("erf_pieces", piece, muladd(n, -ERF_STEP, a)).with_sign_of(x)
    a = abs(x).at_most(4 if x.function.width == 32 else 6)
    return _exp_less_one(-muladd(polynomial("erf", a), a, a)).with_sign_of(x)


def _half_exp(x: Value) -> Value:
    return exponential(below_overflow(abs(x), LN2), "exp", LN2, shift=-1)


def sinh(x: Value) -> Value:
    half = _half_exp(x)
    return select(abs(x) < 1, odd_polynomial("sinh", x), half - 0.25 / half).with_sign_of(x)


def cosh(x: Value) -> Value:
    half = _half_exp(x)
    return half + 0.25 / half
