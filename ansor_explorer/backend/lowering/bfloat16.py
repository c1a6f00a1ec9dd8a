"""bfloat16 is held as 16 bits and computed as float32. Each operation rounds, as in PyTorch."""

from functools import cache

import numpy as np
from msgspec.structs import replace

from ...ir.expr import BRANCHES, Call, Cast, Const, Expr, Op, Read, Var
from ...ir.narrow import cast

BFLOAT16 = "bfloat16"
_EXACT = {"simd_min", "simd_max", "fabs", "floor", "ceil", "trunc", "copysign", *BRANCHES}


def held_as(dtype: str) -> str:
    return "uint16" if dtype == BFLOAT16 else dtype


def stored(value: Expr, dtype: str) -> Expr:
    """An expression with no bfloat16 in it, of what a buffer of this type holds of the value."""

    @cache
    def bits(expr: Expr) -> Expr:
        match expr:
            case Read():
                return replace(expr, args=tuple(map(wide, expr.args)), dtype="uint16")
            case Const():
                return Const(int(np.array(expr.number, BFLOAT16).view("uint16")), "uint16")
            case Op(op, (test, a, b)) if op in BRANCHES:
                return Op(op, (wide(test), bits(a), bits(b)), "uint16")
            case Call("reinterpret", (other,)):
                return Call("reinterpret", (wide(other),), "uint16")
        return Cast((_call("shift_right", _as("uint32", wide(expr)), 16),), "uint16")

    @cache
    def wide(expr: Expr) -> Expr:
        if isinstance(expr, Var) or (isinstance(expr, Const) and expr.dtype != BFLOAT16):
            return expr
        if isinstance(expr, Const):
            return Const(expr.value if isinstance(expr.value, str) else _near(expr), "float32")
        name = getattr(expr, "op", getattr(expr, "function", ""))
        if name == "reinterpret" and expr.args[0].dtype == BFLOAT16 != expr.dtype:
            return replace(expr, args=(bits(expr.args[0]),))
        if expr.dtype == BFLOAT16 and (name == "reinterpret" or isinstance(expr, Read)):
            return _as("float32", _call("shift_left", Cast((bits(expr),), "uint32"), 16))
        args = tuple(map(wide, expr.args))
        if expr.dtype != BFLOAT16:
            return (
                expr if all(a is b for a, b in zip(args, expr.args)) else replace(expr, args=args)
            )
        result = replace(expr, args=args, dtype="float32")
        return result if name in _EXACT else _rounded(result)

    return bits(cast(value, dtype)) if dtype == BFLOAT16 else wide(value)


def _near(const: Const) -> float:
    return float(np.array(const.number, BFLOAT16))


def _rounded(x: Expr) -> Expr:
    """To the nearest, and of two to the even one. A NaN could carry over into a number."""
    bits = _as("uint32", x)
    odd = _call("bitwise_and", _call("shift_right", bits, 16), 1)
    raised = Op("+", (Op("+", (bits, Const(0x7FFF, "uint32")), "uint32"), odd), "uint32")
    chosen = Op("select", (Op("==", (x, x), "bool"), raised, Const(0x7FC00000, "uint32")), "uint32")
    return _as("float32", _call("bitwise_and", chosen, 0xFFFF0000))


def _as(dtype: str, x: Expr) -> Expr:
    return Call("reinterpret", (x,), dtype)


def _call(function: str, x: Expr, number: int) -> Expr:
    return Call(function, (x, Const(number, "uint32")), "uint32")
