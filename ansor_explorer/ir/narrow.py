"""Narrow values behind wide types: what an expression can hold, and words of several terms.

People widen an int8 to multiply it, and take off a zero point. An instruction wants the int8.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from .expr import (
    BRANCHES,
    Call,
    Cast,
    Const,
    Expr,
    Op,
    Read,
    Size,
    dtype_bytes,
    is_float,
    variables,
)
from .indices import affine, linear
from .instructions import WORD

Interval = tuple[int, int]


class Offset(NamedTuple):
    """What is added to a value so that it fits a type: a zero point, and a constant."""

    zero: Expr | None = None
    shift: int = 0

    def __bool__(self) -> bool:
        return bool(self.zero or self.shift)


def limits(dtype: str) -> Interval:
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def interval(expr: Expr) -> Interval:
    """The lowest and highest value of an integer expression, whatever its tensors hold."""
    found, whole = _unwrapped(expr), limits(expr.dtype)
    return found if found and _within(found, whole) else whole


def _unwrapped(expr: Expr) -> Interval | None:
    match expr:
        case Const(int(value)) if not isinstance(expr, Size):
            return value, value
        case Cast((inner,)) if not is_float(inner.dtype):
            return interval(inner)
        case Op(op, (_, a, b)) if op in BRANCHES:
            return _hull(*interval(a), *interval(b))
        case Op("+" | "-" | "*" | "min" | "max" as op, (a, b)):
            of = {"+": int.__add__, "-": int.__sub__, "*": int.__mul__, "min": min, "max": max}[op]
            return _hull(*(of(x, y) for x in interval(a) for y in interval(b)))  # type: ignore[operator]
        case Op("floormod", (_, Const(int(n)))) if n > 0:
            return 0, n - 1
        case Op("//", (a, Const(int(n)))) if n > 0:
            return _hull(*(end // n for end in interval(a)))
        case Call("shift_right", (a, Const(int(n)))) if n >= 0:
            return _hull(*(end >> n for end in interval(a)))
        case Call("shift_right", (a, _)):
            return _hull(0, *interval(a))
        case Call("bitwise_and", args) if tops := [x[1] for x in map(interval, args) if x[0] >= 0]:
            return 0, min(tops)
        case Call("bitwise_xor" | "bitwise_or", (a, b)):
            low, high = _hull(*interval(a), *interval(b))
            return (0, (1 << high.bit_length()) - 1) if low >= 0 else None
    return None


def offset_to(expr: Expr, dtype: str, summed: Set[str]) -> Offset | None:
    """How the value fits the type with no loss, if it does. `summed` may not move a zero point."""
    if is_float(dtype) or is_float(expr.dtype):
        return Offset() if dtype in (float_type(expr), expr.dtype) else None
    room = limits(dtype)
    for zero, (low, high) in (None, interval(expr)), _centred(expr, summed):
        if high - low <= room[1] - room[0]:
            return Offset(zero, 0 if _within((low, high), room) else room[0] - low)
    return None


def _centred(expr: Expr, summed: Set[str]) -> tuple[Expr | None, Interval]:
    """A zero point that has been taken off, and the values with it."""
    match expr:
        case Cast((inner,), "int32") if not is_float(inner.dtype) and dtype_bytes(inner.dtype) < 4:
            return _centred(inner, summed)
        case Op("-", (x, zero), dtype) if variables(zero).isdisjoint(summed):
            if dtype == "int32" or interval(expr) != limits(dtype):
                return zero, interval(x)
        case Op("if_then_else", (_, inside, Const(0))):  # so padding holds the zero point
            zero_point, values = _centred(inside, summed)
            if zero_point:
                return zero_point, _hull(*values, *interval(zero_point))
    return None, interval(expr)


def float_type(expr: Expr) -> str:
    """The narrowest type of float that a value, perhaps padded, has been widened from."""
    match expr:
        case Cast((inner,)) if is_float(inner.dtype):
            return min(expr.dtype, float_type(inner), key=dtype_bytes)
        case Op("if_then_else", (_, inside, Const(0))):
            return float_type(inside)
    return expr.dtype


def bytes_needed(value: Expr) -> float:
    if is_float(value.dtype):
        return dtype_bytes(float_type(value))
    low, high = interval(value)
    return (high - low).bit_length() / 8


def is_narrow(value: Expr) -> bool:
    return bytes_needed(value) <= 2


def narrowed(expr: Expr, dtype: str, offset: Offset) -> Expr:
    """The value plus the offset. An integer's bits are worked out unsigned, and so may wrap."""
    held = dtype if is_float(dtype) else f"u{dtype.removeprefix('u')}"
    match expr:
        case Op("if_then_else", (test, *sides)):
            a, b = (cast(narrowed(side, dtype, offset), held) for side in sides)
            return Op("if_then_else", (test, a, b), held)
        case Cast((inner,)) if is_float(inner.dtype) == is_float(dtype) and _keeps(expr, dtype):
            return narrowed(inner, dtype, offset)
        case Op("-", (x, zero)) if zero == offset.zero:
            return narrowed(x, dtype, Offset(None, offset.shift))
        case Op("-", (x, Const(int(zero)))) if not is_float(dtype) and _keeps(expr, dtype):
            return narrowed(x, dtype, offset._replace(shift=offset.shift - zero))
        case Const(value) if is_float(dtype):
            return Const(value, held)
        case Const(int(value)) if not offset.zero:
            return Const((value + offset.shift) % (1 << 8 * dtype_bytes(dtype)), held)
    shift = offset.shift % (1 << 8 * dtype_bytes(dtype))
    if not (offset.zero or shift) and dtype_bytes(expr.dtype) == dtype_bytes(dtype):
        return expr if is_float(expr.dtype) == is_float(dtype) else cast(expr, held)
    total = cast(expr, held)
    for term in filter(None, (offset.zero, Const(shift, held) if shift else None)):
        total = Op("+", (total, cast(term, held)), held)
    return total


def _keeps(expr: Op | Cast, dtype: str) -> bool:
    """Whether the operation loses none of the bits that the type holds."""
    if is_float(dtype):
        return dtype_bytes(expr.args[0].dtype) < dtype_bytes(expr.dtype)
    return expr.dtype != "bool" and dtype_bytes(expr.dtype) >= dtype_bytes(dtype)


def cast(expr: Expr, dtype: str) -> Expr:
    return expr if expr.dtype == dtype else Cast((expr,), dtype)


def word(terms: Sequence[Expr]) -> Expr:
    """Their bits side by side, the first lowest. Each has an equal share, and fits it."""
    return Call("word", tuple(terms), "int32")


def as_one_read(expr: Expr) -> Read | None:
    """A word of neighbours in memory, as a read whose last index counts whole words."""
    match expr:
        case Call("word", (Read(tensor, (*row, column), dtype) as first, *others)):
            (terms, start), depth = affine(column), len(others) + 1
            aligned = not any(n % depth for n in (start, *(step for _, step in terms)))
            follow = all(
                isinstance(read, Read)
                and replace(read, args=(*read.args[:-1], column)) == first
                and affine(read.args[-1]) == (terms, start + at)
                for at, read in enumerate(others, 1)
            )
            if aligned and follow and depth * dtype_bytes(dtype) == WORD:
                place = linear([(term, step // depth) for term, step in terms], start // depth)
                return Read(tensor, (*row, place), "int32")
    return None


def _within(inner: Interval, outer: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _hull(*values: int) -> Interval:
    return min(values), max(values)
