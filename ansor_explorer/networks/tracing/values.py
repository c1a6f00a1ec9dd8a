"""Expressions with Python's operators, so that a lowering reads like its formula."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ...ir import expr as ex
from ...ir.expr import Call, Cast, Const, Expr, Op, is_float


class Unsupported(Exception):
    """This use of an operator has no lowering, so its framework runs it."""


def _operator(op: Any, swapped: bool = False) -> Callable[[Value, Any], Value]:
    return lambda a, b: binary(op, b, a) if swapped else binary(op, a, b)


@dataclass(frozen=True, eq=False)
class Value:
    """A Python number beside one takes its dtype. `/` is for floats, `//` and `%` for integers."""

    expr: Expr

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __mod__ = _operator("//"), _operator("floormod")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))
    __and__, __or__ = _operator("and"), _operator("or")
    equals, differs = _operator("=="), _operator("!=")

    @property
    def dtype(self) -> str:
        return self.expr.dtype

    def __neg__(self) -> Value:
        return self * -1 if is_float(self.dtype) else 0 - self

    def __invert__(self) -> Value:
        return Value(Op("not", (self.expr,), "bool"))

    def __abs__(self) -> Value:
        return call("fabs", self) if is_float(self.dtype) else maximum(self, -self)

    def to(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        if isinstance(self.expr, Const):
            return constant(self.expr.number, dtype)
        return self.differs(0) if dtype == "bool" else Value(Cast((self.expr,), dtype))


def constant(number: Any, dtype: str) -> Value:
    with np.errstate(all="ignore"):
        held: Any = np.asarray(number).astype(dtype).item()
    return Value(Const(held if math.isfinite(held) else str(held), dtype))  # type: ignore[arg-type]


def index(number: int) -> Value:
    return Value(Const(int(number)))


def binary(op: Any, left: Any, right: Any) -> Value:
    a, b = _alike(left, right)
    match op, a, b:
        case ("+" | "-", _, Const(0)) | ("*" | "/" | "//", _, Const(1)):
            return Value(a)
        case ("+", Const(0), _) | ("*", Const(1), _):
            return Value(b)
        case "/", _, Const(float(by)) if 1e-4 < abs(by) < 1e9:
            return Value(a) * (1 / by)
    return Value(Op(op, (a, b), "bool" if op in ex.COMPARISONS else a.dtype))


def minimum(a: Any, b: Any) -> Value:
    return binary("min", a, b)


def maximum(a: Any, b: Any) -> Value:
    return binary("max", a, b)


def call(function: str, *args: Any) -> Value:
    found = _alike(*args)
    return Value(Call(function, found, found[0].dtype))


def where(condition: Value, then: Any, otherwise: Any) -> Value:
    """Under a test of indices only the side that is taken is read, so it can guard a read."""
    sides = _alike(then, otherwise)
    if isinstance(condition.expr, Const):
        return Value(sides[not condition.expr.value])
    op: Any = "select" if ex.reads(condition.expr) else "if_then_else"
    return Value(Op(op, (condition.expr, *sides), sides[0].dtype))


def all_of(conditions: Iterable[Value]) -> Value:
    found = list(conditions)
    return reduce(lambda a, b: a & b, found) if found else constant(True, "bool")


def _alike(*operands: Any) -> tuple[Expr, ...]:
    dtype = next(each.dtype for each in operands if isinstance(each, Value))
    return tuple((x if isinstance(x, Value) else constant(x, dtype)).expr for x in operands)
