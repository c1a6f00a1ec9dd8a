"""Arithmetic on values that know how far rounding may have moved them.

A tolerance that is the same for every workload is too tight for some and too loose for others.
Here each value, computed in float64, carries a bound on how far a correct kernel's value may lie
from it. The bound is 0 while the arithmetic is exact, as it is on small whole numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from math import prod, sqrt
from typing import NamedTuple

import numpy as np
from ml_dtypes import finfo

from ..ir.expr import COMPARISONS, Call, Cast, Op, is_float
from ..ir.numeric import Array, operate

_NEVER_ROUND = frozenset(
    {"min", "max", "select", "if_then_else", "fabs", "floor", "ceil", "trunc", "round",
     "nearbyint", "copysign", "reinterpret"}
)  # fmt: skip
_FUNCTION_ROUNDINGS = 8  # 4 units in the last place; float16 is computed in float32 and needs 1


class Value(NamedTuple):
    value: Array
    error: Array | None = None  # None if exact; for a condition, above 0 where it may flip
    rivals: tuple[Value, ...] = ()  # after a near tie, a kernel's value must be one of these

    @property
    def slack(self) -> Array:
        return 0.0 if self.error is None else self.error


def apply(expr: Op | Call | Cast, args: Sequence[Value]) -> Value:
    name = expr.op if isinstance(expr, Op) else getattr(expr, "function", "cast")
    value = operate(expr, [arg.value for arg in args])
    exact = all(arg.error is None for arg in args)
    error = None if exact else _inherited(expr, name, args, value)
    if not is_float(expr.dtype) or name in _NEVER_ROUND:
        return Value(value, error)
    if exact and name in ("+", "-", "*", "cast") and _representable(value, expr.dtype):
        return Value(value)
    roundings = _FUNCTION_ROUNDINGS if isinstance(expr, Call) else 2 if name == "/" else 1
    roundings = min(roundings, 2) if "float16" in expr.dtype else roundings
    return _rounded(value, 0.0 if exact else error, roundings, expr.dtype)


def sum_of_products(
    factors: Sequence[Value], kept: int, lengths: Sequence[int], dtype: str
) -> Value:
    """Multiply factors that broadcast to a grid, and sum the axes after the first `kept`.

    The bound holds in whichever order a kernel adds the terms. `lengths` are the summed axes'.
    """
    total = partial(contract, kept=kept, lengths=lengths)
    count, values = prod(lengths), [factor.value for factor in factors]
    largest = prod(max(float(np.max(v)), -float(np.min(v))) for v in values)
    exact = all(factor.error is None for factor in factors)
    if not is_float(dtype):
        if exact and count * largest < 2**53:  # BLAS is far faster than NumPy's integer loops
            return Value(total([v.astype(float) for v in values]).astype("int64").astype(dtype))
        value = total(values).astype(dtype)
        if exact:
            return Value(value)
    else:
        value = total(values)
        # Partial sums wander from the straight line to the total like a random walk.
        running = np.minimum(count * largest, np.abs(value) + 6 * sqrt(count) * largest)
        if exact and np.max(running) <= whole_limit(dtype) and all(map(_is_whole, values)):
            return Value(value)

    sizes = [np.abs(v.astype(float, copy=False)) for v in values]
    size = total(sizes)
    error = 0.0 if exact else total([s + f.slack for s, f in zip(sizes, factors)]) - size
    if not is_float(dtype):
        return Value(value, error)
    step = _unit(dtype) * np.minimum(size + error, running)  # the most that one addition rounds by
    if np.broadcast(*sizes).size <= max(s.size for s in sizes):
        terms = reduce(np.multiply, sizes)  # nor can an addition lose more than its term
        adding = total([np.minimum(terms, step.reshape(step.shape + (1,) * len(lengths)))])
    else:
        adding = step * min(count, 8 * sqrt(count) + count / 8)
    multiplying = (len(factors) - 1) * (_unit(dtype) * size + count * _underflow(dtype))
    return _rounded(value, error + adding + multiplying, 1, dtype)


def contract(arrays: Sequence[Array], kept: int, lengths: Sequence[int]) -> Array:
    rank = kept + len(lengths)
    shape = np.broadcast_shapes((1,) * rank, *map(np.shape, arrays))
    operands: list[Array] = []
    for array in arrays:
        operands += [np.squeeze(array), [n for n, size in enumerate(np.shape(array)) if size > 1]]
    result = np.einsum(*operands, [n for n in range(kept) if shape[n] > 1], optimize="greedy")
    return np.reshape(result, shape[:kept]) * np.asarray(prod(lengths) // prod(shape[kept:]))


def _inherited(expr: Op | Call | Cast, name: str, args: Sequence[Value], value: Array) -> Array:
    """How far the arguments' errors can move the result."""
    a, b = args[0], args[-1]
    if name in ("+", "-"):
        return a.slack + b.slack
    if name in ("min", "max", "and", "or", "not"):
        return np.maximum(a.slack, b.slack)
    if name == "*":
        return (np.abs(a.value) + a.slack) * b.slack + np.abs(b.value) * a.slack
    if name == "/" and is_float(expr.dtype):
        return (a.slack + np.abs(value) * b.slack) / np.maximum(np.abs(b.value) - b.slack, 0)
    if name in COMPARISONS:
        slack = a.slack + b.slack
        return 1.0 * ((slack > 0) & ~(np.abs(a.value * 1.0 - b.value) > slack))
    if name in ("select", "if_then_else"):
        then = args[1]
        either = np.abs(then.value * 1.0 - b.value) + then.slack + b.slack
        return np.where(a.slack > 0, either, np.where(a.value, then.slack, b.slack))

    def moved(position: int, sign: int) -> Array:
        values, arg = [each.value for each in args], args[position]
        values[position] = np.asarray(arg.value + sign * arg.slack).astype(arg.value.dtype)
        other = operate(expr, values)
        return np.where(other == value, 0.0, np.abs(other * 1.0 - value))

    inexact = [position for position, arg in enumerate(args) if arg.error is not None]
    return sum(np.maximum(moved(position, 1), moved(position, -1)) for position in inexact)


def _rounded(value: Array, error: Array, roundings: int, dtype: str) -> Value:
    size, highest = np.abs(value), float(finfo(dtype).max)
    reach, error = size + error, error + roundings * (_unit(dtype) * size + _underflow(dtype))
    if not np.max(reach) <= highest:
        # What overflows only in the kernel's type can become anything; true infinities are exact.
        error = np.where(np.isinf(value), 0.0, np.where(reach <= highest, error, np.inf))
    return Value(value, error)


def _unit(dtype: str) -> float:
    """The relative error of one rounding. In float64 the reference rounds as much as the kernel."""
    return float(finfo(dtype).eps) * (1.0 if dtype == "float64" else 0.5)


def _underflow(dtype: str) -> float:
    limits = finfo(dtype)
    return float(limits.smallest_subnormal if dtype == "float16" else limits.smallest_normal)


def whole_limit(dtype: str) -> float:
    return 2.0 ** (finfo(dtype).nmant + 1)


def _is_whole(value: Array) -> bool:
    return bool(np.array_equal(np.rint(value), value))


def _representable(value: Array, dtype: str) -> bool:
    if dtype == "float64":
        return _is_whole(value) and np.max(np.abs(value)) < whole_limit(dtype)
    return bool(np.array_equal(value.astype(dtype), value))
