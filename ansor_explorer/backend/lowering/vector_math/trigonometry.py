"""`sin`, `cos`, `tan` and their inverses."""

import math
from fractions import Fraction

from .values import Value, fused, muladd, nearest_whole, odd_polynomial, polynomial, rarely, select

PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")


def _less_multiple(a: Value, n: Value, period: Fraction) -> Value:
    """a - n * period. Nearly all digits may cancel, so the period is taken in three floats."""
    for _ in range(3):
        part = a.function.rounded(period)
        a, period = fused(n, -part, a), period - Fraction(part)
    return a


def _negated_if_odd(x: Value, bits: Value) -> Value:
    return (x.bits ^ (bits << (x.function.width - 1))).as_float


def _times_sign(x: Value, of: Value) -> Value:
    return (x.bits ^ (of.bits & of.like(-0.0).bits)).as_float


def _unless_huge(name: str, x: Value, usual: Value) -> Value:
    """Beyond this limit, only the C library has enough digits of π."""
    huge = (abs(x) > 2.0 ** (19 if x.function.width == 32 else 36)) & (abs(x) < math.inf)
    return rarely(huge, usual, f"call {{float}} @llvm.{name}({{float}} {{}})", x)


def sin(x: Value) -> Value:
    n, bits = nearest_whole(abs(x), 1 / math.pi)
    size = odd_polynomial("sin", _less_multiple(abs(x), n, PI))
    return _unless_huge("sin", x, _times_sign(_negated_if_odd(size, bits), x))


def cos(x: Value) -> Value:
    """cos(x) is ±sin(x - (n - ½) π)."""
    n, bits = nearest_whole(muladd(x, 1 / math.pi, 0.5), 1)
    size = odd_polynomial("sin", _less_multiple(x, n - 0.5, PI))
    return _unless_huge("cos", x, _negated_if_odd(size, bits))


def tan(x: Value) -> Value:
    """A quarter turn further on, the tangent is -1 over what it was."""
    n, bits = nearest_whole(abs(x), 2 / math.pi)
    near = odd_polynomial("tan", _less_multiple(abs(x), n, PI / 2))
    odd = bits << (x.function.width - 1) < 0
    return _unless_huge("tan", x, _times_sign(select(odd, -1 / near, near), x))


def _angle(steep: Value, ratio: Value) -> Value:
    """In the first quadrant, from the shorter side over the longer."""
    near = odd_polynomial("atan", ratio)
    return select(steep, math.pi / 2 - near, near)


def atan(x: Value) -> Value:
    a = abs(x)
    return _angle(a > 1, select(a > 1, 1 / a, a)).with_sign_of(x)


def atan2(y: Value, x: Value) -> Value:
    a, b = abs(y), abs(x)
    ratio = select(a > b, b, a) / select(a > b, a, b)
    angle = _angle(a > b, select(a.equals(b), select(a > 0, 1, 0), ratio))  # for 0 and infinity
    return select(x.bits < 0, math.pi - angle, angle).with_sign_of(y)


def _small_arc(x: Value) -> tuple[Value, Value]:
    """Whether |x| < ½, and asin|x| if so. If not, it is half of acos|x|, whose sine is small."""
    a = abs(x)
    small = a < 0.5
    rest = muladd(a, -0.5, 0.5)
    square, sine = select(small, a * a, rest), select(small, a, rest.call("sqrt"))
    return small, muladd(polynomial("asin", square) * square, sine, sine)


def asin(x: Value) -> Value:
    small, arc = _small_arc(x)
    return select(small, arc, muladd(arc, -2, math.pi / 2)).with_sign_of(x)


def acos(x: Value) -> Value:
    small, arc = _small_arc(x)
    arc = arc.with_sign_of(x)
    return select(small, math.pi / 2 - arc, muladd(arc, 2, select(x < 0, math.pi, 0)))
