"""The operators whose TVM forms differ from NumPy's at NaN, and in how they round."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace
from tvm import tirx

from ...ir.expr import Call, Cast, Expr, Op, is_float, rewrite
from ..definitions.expressions import dtype_of

_ROUNDINGS = ("floor", "ceil", "trunc", "round", "nearbyint")


def _extreme(beats: Any, so_far: Any, value: Any) -> Any:
    """NaN on either side wins. Against a constant, that is still one instruction."""
    if isinstance(so_far, tirx.FloatImm):
        so_far, value = value, so_far
    a, b = (tirx.Var("t", dtype_of(so_far)) for _ in range(2))
    if isinstance(value, tirx.FloatImm) and value.value == value.value:
        return tirx.Let(a, so_far, tirx.Select(beats(value, a), value, a))
    chosen = tirx.Select(tirx.EQ(b, b), tirx.Select(beats(b, a), b, a), b)
    return tirx.Let(a, so_far, tirx.Let(b, value, chosen))


AS_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "max": partial(_extreme, tirx.GT),
    "min": partial(_extreme, tirx.LT),
    "!=": lambda a, b: tirx.Not(tirx.EQ(a, b)),
    "max_of_numbers": tirx.Max,
}
"""For floats."""


def with_exact_ties(value: Expr) -> Expr:
    """On the way to a whole number, a product is rounded before it is added, as in NumPy.

    A fused multiply-add would be more exact, and so would put some ties on the other side.
    """

    def unfused(expr: Expr, added: bool = False) -> Expr:
        if not (isinstance(expr, Op) and is_float(expr.dtype)):
            return expr
        expr = replace(expr, args=tuple(unfused(arg, expr.op in ("+", "-")) for arg in expr.args))
        exact = added and expr.op == "*" and expr.dtype != "float16"
        return Call("simd_rounded", (expr,), expr.dtype) if exact else expr

    def rounding(expr: Expr) -> Expr:
        whole = isinstance(expr, Cast) and "int" in expr.dtype
        if whole or (isinstance(expr, Call) and expr.function in _ROUNDINGS):
            return replace(expr, args=(unfused(expr.args[0]),))  # type: ignore[union-attr]
        return expr

    return rewrite(value, rounding)
