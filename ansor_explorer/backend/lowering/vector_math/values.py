"""Python's operators on vectors, which write a function of LLVM's as they are evaluated."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import reduce

import numpy as np

from .coefficients import COEFFICIENTS


@dataclass
class Function:
    """The instructions so far, and the format of the floats that they work on."""

    dtype: str
    lanes: int
    avx512: bool  # whether a vector is one of its registers, whose instructions may then be used
    lines: list[str] = field(default_factory=list)
    block: str = "entry"

    def __post_init__(self) -> None:
        limits = np.finfo(self.dtype)
        self.width, self.fraction_bits, self.bias = limits.bits, limits.nmant, limits.maxexp - 1
        self.float, self.int = "float" if self.width == 32 else "double", f"i{self.width}"

    @property
    def avx512_singles(self) -> bool:
        return self.avx512 and self.width == 32

    def type(self, element: str) -> str:
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    def emit(self, element: str, instruction: str) -> Value:
        self.lines.append(f"%v{len(self.lines)} = {instruction}")
        return Value(self, element, f"%v{len(self.lines) - 1}")

    def rounded(self, number: float | Fraction) -> float:
        return float(np.array(float(number), self.dtype))

    def literal(self, number: float) -> str:
        return "0x" + struct.pack(">d", self.rounded(number)).hex()

    def constant(self, number: float, element: str) -> Value:
        text = self.literal(number) if element == self.float else str(number)
        return Value(self, element, text if self.lanes == 1 else f"splat ({element} {text})")

    def high_and_low(self, number: Fraction) -> tuple[float, float]:
        """Positive parts, of which the first is short: its product with an exponent is exact."""
        unit = 2.0 ** (math.frexp(number)[1] + self.width - 2 * (self.fraction_bits + 1))
        high = math.floor(number / unit) * unit
        return high, float(number - Fraction(high))


def _operator(on_floats: str, on_integers: str = "") -> Callable[[Value, Value | float], Value]:
    def apply(a: Value, b: Value | float) -> Value:
        instruction = on_floats if a.element == a.function.float else on_integers
        element = "i1" if "cmp" in instruction else a.element
        return a.function.emit(element, f"{instruction} {a}, {a.like(b).name}")

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """Floats, integers of the same width, or conditions. A comparison with NaN is false."""

    function: Function
    element: str
    name: str

    __add__ = __radd__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = __rmul__ = _operator("fmul")
    __truediv__ = _operator("fdiv")
    __lt__, __gt__ = _operator("fcmp olt", "icmp slt"), _operator("fcmp ogt")
    equals, differs = _operator("fcmp oeq"), _operator("fcmp une")
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr")

    def __str__(self) -> str:
        return f"{self.function.type(self.element)} {self.name}"

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return self.function.emit(self.element, f"fneg {self}")

    def __abs__(self) -> Value:
        return self.call("fabs")

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.function.constant(other, self.element)

    def call(self, intrinsic: str, *others: Value | float | str) -> Value:
        """One of LLVM's intrinsics. Text is an argument as it stands."""
        args = (self, *(each if isinstance(each, str) else self.like(each) for each in others))
        called = f"{self.function.type(self.element)} @llvm.{intrinsic}"
        return self.function.emit(self.element, f"call {called}({', '.join(map(str, args))})")

    def avx512(self, name: str, *others: Value | str, rounds: bool = True) -> Value:
        """One of AVX-512's own instructions, on all lanes and with the usual rounding."""
        suffix = "ps" if self.function.width == 32 else "pd"
        mask = f"{self.function.type(self.element)} poison, i{self.function.lanes} -1"
        return self.call(f"x86.avx512.{name}.{suffix}.512", *others, mask + ", i32 4" * rounds)

    def converted(self, instruction: str, element: str) -> Value:
        return self.function.emit(element, f"{instruction} {self} to {self.function.type(element)}")

    @property
    def bits(self) -> Value:
        return self.converted("bitcast", self.function.int)

    @property
    def as_float(self) -> Value:
        return self.converted("bitcast", self.function.float)

    def at_most(self, limit: float) -> Value:
        """NaN stays NaN."""
        return select(self > limit, limit, self)

    def with_sign_of(self, other: Value) -> Value:
        return self.call("copysign", other)


def select(condition: Value, then: Value | float, otherwise: Value | float) -> Value:
    function = condition.function
    a, b = map(function.constant(0, function.float).like, (then, otherwise))
    return function.emit(function.float, f"select {condition}, {a}, {b}")


def muladd(a: Value, b: Value | float, c: Value | float) -> Value:
    """`a * b + c`, in one instruction where there is one."""
    return a.call("fmuladd", b, c)


def fused(a: Value, b: Value | float, c: Value | float) -> Value:
    """`a * b + c` with one rounding, whatever that costs on a processor without FMA."""
    return a.call("fma", b, c)


def polynomial(name: str, x: Value, chain: int = 6) -> Value:
    """By Horner's rule, once it has at most `chain` terms: each step waits for the one before.

    Until then terms are joined in pairs, which are those of a polynomial in x² (Estrin's scheme).
    """
    terms = [x.like(term) for term in COEFFICIENTS[x.function.dtype][name]]
    while len(terms) > chain:
        pairs = [muladd(b, x, a) for a, b in zip(terms[::2], terms[1::2])]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return _horner(terms, x)


def piecewise(name: str, piece: Value, x: Value) -> Value:
    """One of 16 polynomials in each lane. An AVX-512 register holds the same term of them all."""
    f, table = x.function, COEFFICIENTS[x.function.dtype][name]
    terms = []
    for power in range(count := len(table) // 16):
        row = ", ".join(f"{f.float} {f.literal(term)}" for term in table[power::count])
        terms.append(Value(f, f.float, f"<{row}>").call("x86.avx512.permvar.sf.512", piece))
    return _horner(terms, x)


def _horner(terms: list[Value], x: Value) -> Value:
    return reduce(lambda total, term: muladd(total, x, term), reversed(terms))


def odd_polynomial(name: str, x: Value) -> Value:
    """x + x³ P(x²)."""
    square = x * x
    return muladd(polynomial(name, square) * square, x, x)


def nearest_whole(x: Value, factor: float, offset: int = 0) -> tuple[Value, Value]:
    """n, the whole number nearest to x * factor, and an integer with n + offset in its low bits.

    A sum so large that it has no bits for a fraction does the rounding.
    """
    large = 1.5 * 2**x.function.fraction_bits + offset
    total = muladd(x, factor, large)
    return total - large, total.bits


def rarely(wanted: Value, usual: Value, scalar: str, *args: Value) -> Value:
    """`usual`, but in the wanted lanes a scalar instruction, which is a call to the C library.

    `scalar` has `{}` for each argument. If no lane is wanted, all this costs one branch.
    """
    f = usual.function
    n, mask, vector = len(f.lines), f"i{f.lanes}", f"<{f.lanes} x {f.float}>"
    lanes = [f"%x{n}.{at}" for at in range(len(args))]
    f.lines += [
        f"%all{n} = bitcast {wanted} to {mask}",
        f"%usual{n} = bitcast {usual} to {vector}",
        *(f"{x}s = bitcast {arg} to {vector}" for x, arg in zip(lanes, args)),
        f"%any{n} = icmp ne {mask} %all{n}, 0",
        f"%rare{n} = call i1 @llvm.expect(i1 %any{n}, i1 0)",
        f"br i1 %rare{n}, label %lane{n}, label %done{n}",
        f"lane{n}:",
        f"%left{n} = phi {mask} [%all{n}, %{f.block}], [%rest{n}, %lane{n}]",
        f"%old{n} = phi {vector} [%usual{n}, %{f.block}], [%new{n}, %lane{n}]",
        f"%at{n} = call {mask} @llvm.cttz({mask} %left{n}, i1 1)",
        *(f"{x} = extractelement {vector} {x}s, {mask} %at{n}" for x in lanes),
        f"%y{n} = {scalar.format(*lanes, float=f.float)}",
        f"%new{n} = insertelement {vector} %old{n}, {f.float} %y{n}, {mask} %at{n}",
        f"%less{n} = sub {mask} %left{n}, 1",
        f"%rest{n} = and {mask} %left{n}, %less{n}",
        f"%more{n} = icmp ne {mask} %rest{n}, 0",
        f"br i1 %more{n}, label %lane{n}, label %done{n}",
        f"done{n}:",
        f"%result{n} = phi {vector} [%usual{n}, %{f.block}], [%new{n}, %lane{n}]",
    ]
    f.block = f"done{n}"
    return f.emit(f.float, f"bitcast {vector} %result{n} to {f.type(f.float)}")
