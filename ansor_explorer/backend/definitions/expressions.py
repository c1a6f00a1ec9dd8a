"""Expressions, from TVM's classes to ours and back."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import tvm
from tvm import tirx

from ...errors import DefinitionError
from ...ir.expr import (
    COMPARISONS,
    LOGIC,
    Call,
    Cast,
    Const,
    Expr,
    Op,
    Operator,
    Read,
    Var,
    dtype_bytes,
    is_float,
    show,
)
from ...ir.numeric import FUNCTIONS

_OPERATORS: dict[Operator, Any] = {
    "+": tirx.Add, "-": tirx.Sub, "*": tirx.Mul, "/": tirx.Div, "%": tirx.Mod,
    "//": tirx.FloorDiv, "floormod": tirx.FloorMod, "min": tirx.Min, "max": tirx.Max,
    "<": tirx.LT, "<=": tirx.LE, ">": tirx.GT, ">=": tirx.GE, "==": tirx.EQ, "!=": tirx.NE,
    "and": tirx.And, "or": tirx.Or,
}  # fmt: skip
_BITWISE = {
    "shift_left": tirx.LShift, "shift_right": tirx.RShift, "bitwise_and": tirx.BitwiseAnd,
    "bitwise_or": tirx.BitwiseOr, "bitwise_xor": tirx.BitwiseXor,
}  # fmt: skip
_OPERATOR_OF = {kind: op for op, kind in _OPERATORS.items()}
_BITWISE_OF = {kind: name for name, kind in _BITWISE.items()}


def dtype_of(value: Any) -> str:
    return str(value.ty.dtype)


def from_tvm(
    value: Any, stage: str, scope: Mapping[Any, Expr], name_of: Callable[[Any], str]
) -> Expr:
    """Our form of an expression of `stage`. `scope` says what TVM's variables stand for."""

    def convert(*parts: Any) -> tuple[Expr, ...]:
        return tuple(from_tvm(part, stage, scope, name_of) for part in parts)

    kind, dtype = type(value), dtype_of(value)
    if kind is tirx.IntImm:
        return Const(bool(value.value) if dtype == "bool" else int(value.value), dtype)
    if kind is tirx.FloatImm:
        number: Any = value.value if math.isfinite(value.value) else str(value.value)
        return Const(number, dtype)
    if kind is tirx.Var:
        if value not in scope:
            raise DefinitionError(
                f"{stage} depends on the symbolic variable {value.name}. "
                f"If it is a size, give typical values: sizes={{{value.name!r}: [16, 128, 512]}}. "
                "If it is a number to compute with, list it among the arguments."
            )
        return scope[value]
    if kind in _OPERATOR_OF:
        result = Op(_OPERATOR_OF[kind], convert(value.a, value.b), dtype)
        if dtype == "bool" and result.op not in {*COMPARISONS, *LOGIC, "min", "max"}:
            raise DefinitionError(
                f"{stage} does arithmetic on conditions in `{show(result)}`, whose value TVM does "
                "not keep. Join conditions with te.any or te.all, or cast them to integers first."
            )
        return result
    if kind in _BITWISE_OF:
        return Call(_BITWISE_OF[kind], convert(value.a, value.b), dtype)
    if kind is tirx.BitwiseNot:
        return Call("bitwise_not", convert(value.a), dtype)
    if kind is tirx.Not:
        return Op("not", convert(value.a), dtype)
    if kind is tirx.Select:
        return Op("select", convert(value.condition, value.true_value, value.false_value), dtype)
    if kind is tirx.Cast:
        return Cast((convert(value.value)[0],), dtype)
    if kind is tirx.Let:
        inner = {**scope, value.var: convert(value.value)[0]}
        return from_tvm(value.body, stage, inner, name_of)
    if kind is tvm.ir.TensorLoad:
        return Read(name_of(value.source), convert(*value.indices), dtype)
    if kind is not tvm.ir.Call:
        raise DefinitionError(f"{stage} holds a {kind.__name__} expression, which cannot be tuned.")

    function = str(getattr(value.op, "name", value.op)).partition(".")[2]
    if function == "tensor_load":
        return Read(name_of(value.args[0]), convert(*list(value.args)[1:]), dtype)
    if function == "if_then_else":
        return Op("if_then_else", convert(*value.args), dtype)
    if function == "likely":
        return convert(value.args[0])[0]
    if function not in FUNCTIONS:
        raise DefinitionError(
            f"{stage} calls {function or value.op}, which is opaque: its result cannot be checked."
        )
    return Call(function, convert(*value.args), dtype)


def to_tvm(
    expr: Expr,
    scope: Mapping[str, Any],
    tensors: Mapping[str, Any],
    formulas: Mapping[str, Any] = {},
) -> Any:
    """TVM's form of an expression. Integers of different widths meet in the wider one.

    `formulas` are the functions that TVM does not have.
    """
    if isinstance(expr, Var):
        return scope[expr.name]
    if isinstance(expr, Const):
        return tirx.const(expr.number, expr.dtype)
    args = [to_tvm(arg, scope, tensors, formulas) for arg in expr.args]
    match expr:
        case Read(tensor):
            return tensors[tensor](*args)
        case Cast():
            return cast(args[0], expr.dtype)
        case Op("not"):
            return tirx.Not(*args)
        case Op("select"):
            return tirx.Select(args[0], *_unified(args[1:]))
        case Op("if_then_else"):
            return tirx.if_then_else(args[0], *_unified(args[1:]))
        case Op(op):
            return _OPERATORS[op](*_unified(args))
        case Call(function) if function in formulas:
            return formulas[function](*args)
        case Call("bitwise_not"):
            return tirx.BitwiseNot(*args)
        case Call(function) if function in _BITWISE:
            return _BITWISE[function](*_unified(args))
    return tirx.call_intrin(expr.dtype, _operator(expr.function), *args)


def cast(value: Any, dtype: str) -> Any:
    return value if dtype_of(value) == dtype else value.astype(dtype)


def _unified(args: list[Any]) -> list[Any]:
    dtypes = [dtype_of(arg) for arg in args]
    if dtypes[0] == dtypes[1]:
        return args
    widest = max(dtypes, key=lambda dtype: (is_float(dtype), dtype_bytes(dtype)))
    return [cast(arg, widest) for arg in args]


@cache
def _operator(function: str) -> Any:
    """TVM keeps its functions under two prefixes."""
    known = tvm.ir.Op.list_op_names()
    return tvm.ir.Op.get(f"prim.{function}" if f"prim.{function}" in known else f"tirx.{function}")
