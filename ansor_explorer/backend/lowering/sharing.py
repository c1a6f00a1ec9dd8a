"""Common subexpressions. Inlining writes a value out wherever it is read; it is computed once."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace
from tvm import tirx

from ...ir.expr import Const, Expr, Op, Read, Var, is_float
from ..definitions.expressions import cast

Convert = Callable[[Expr, Mapping[str, Any]], Any]
"""Gives TVM's form of an expression, in which some further variables stand for these values."""


def shared(value: Expr, convert: Convert, in_branch: bool = False) -> Any:
    """The value under one `Let` for each float that it has twice. A branch has its own."""
    counts: Counter[Expr] = Counter()
    rebuilt: dict[Expr, Expr] = {}
    scope: dict[str, Any] = {}
    bound: list[tuple[Any, Any]] = []

    def count(expr: Expr) -> None:
        counts[expr] += 1
        if counts[expr] == 1 and not isinstance(expr, Var | Const | Read):
            for arg in expr.args[: 1 if _is_lazy(expr) else None]:
                count(arg)

    def standing_for(code: Any, dtype: str) -> Var:
        scope[name := f"shared {len(scope)}"] = code
        return Var(name, dtype)

    def named(expr: Expr) -> Expr:
        if isinstance(expr, Var | Const | Read) or expr in rebuilt:
            return rebuilt.get(expr, expr)
        eager = 1 if _is_lazy(expr) else len(expr.args)
        sides = (
            standing_for(shared(side, convert, True), side.dtype) for side in expr.args[eager:]
        )
        rebuilt[expr] = replace(expr, args=(*map(named, expr.args[:eager]), *sides))
        if counts[expr] > 1 and (is_float(expr.dtype) or _is_lazy(expr)):
            var = tirx.Var("t", expr.dtype)
            bound.append((var, cast(convert(rebuilt[expr], scope), expr.dtype)))
            rebuilt[expr] = standing_for(var, expr.dtype)
        return rebuilt[expr]

    count(value)
    if in_branch and not any(isinstance(part, Read) for part in counts):
        return convert(value, {})  # TVM fails on a `Let` inside the value of one that reads nothing
    code = convert(named(value), scope)
    for var, each in reversed(bound):
        code = tirx.Let(var, each, code)
    return code


def _is_lazy(expr: Expr) -> bool:
    return isinstance(expr, Op) and expr.op == "if_then_else"
