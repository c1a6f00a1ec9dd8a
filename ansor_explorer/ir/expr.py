"""The expressions inside a stage: values, conditions and indices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Literal

import msgspec

Operator = Literal[
    "+", "-", "*", "/", "%", "//", "floormod", "min", "max",
    "<", "<=", ">", ">=", "==", "!=", "and", "or", "not", "select", "if_then_else",
]  # fmt: skip
"""`/` and `%` round towards zero on integers, `//` and `floormod` downwards.

`select` evaluates both of its branches, `if_then_else` only the one that it takes.
"""

COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})
LOGIC = frozenset({"and", "or", "not"})
BRANCHES = frozenset({"select", "if_then_else"})
SIZE_MARK = "$"  # before the name of a variable that is an open size


class _Expr(msgspec.Struct, frozen=True, array_like=True, cache_hash=True):
    pass


class Var(_Expr, frozen=True, tag="var"):
    """One of the stage's axes, or an argument of its reducer."""

    name: str
    dtype: str = "int32"


class Const(_Expr, frozen=True, tag="const"):
    """A literal. JSON has no words for infinities and NaN, so they are kept as text."""

    value: bool | int | float | Literal["inf", "-inf", "nan"]
    dtype: str = "int32"

    @property
    def number(self) -> int | float:
        return float(self.value) if isinstance(self.value, str) else self.value


class Size(Const, frozen=True, tag="size"):
    """A number that follows the open sizes. Its `value` is the nominal one (see `open_sizes`)."""

    formula: Expr = Const(0)


class Read(_Expr, frozen=True, tag="read"):
    tensor: str
    args: tuple[Expr, ...]  # one index for each dimension
    dtype: str


class Op(_Expr, frozen=True, tag="op"):
    op: Operator
    args: tuple[Expr, ...]
    dtype: str

    @property
    def on_floats(self) -> bool:
        return is_float(self.args[0].dtype if self.op in COMPARISONS else self.dtype)


class Call(_Expr, frozen=True, tag="call"):
    """A pure function under TVM's name for it, less the prefix: `exp`, `sqrt`, `shift_left`."""

    function: str
    args: tuple[Expr, ...]
    dtype: str


class Cast(_Expr, frozen=True, tag="cast"):
    args: tuple[Expr]
    dtype: str


Expr = Var | Const | Size | Read | Op | Call | Cast


def walk(expr: Expr) -> Iterator[Expr]:
    """The expression and everything in it, parents first and from left to right."""
    yield expr
    if not isinstance(expr, Var | Const):
        for arg in expr.args:
            yield from walk(arg)


@lru_cache(maxsize=4096)
def reads(expr: Expr) -> tuple[Read, ...]:
    return tuple(part for part in walk(expr) if isinstance(part, Read))


def factors(expr: Expr) -> list[Expr]:
    if isinstance(expr, Op) and expr.op == "*":
        return [factor for arg in expr.args for factor in factors(arg)]
    return [expr]


@lru_cache(maxsize=4096)
def variables(expr: Expr) -> frozenset[str]:
    return frozenset(part.name for part in walk(expr) if isinstance(part, Var))


def rewrite(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Rebuild an expression from its leaves up, passing each part through `change`."""
    if not isinstance(expr, Var | Const):
        expr = msgspec.structs.replace(expr, args=tuple(rewrite(a, change) for a in expr.args))
    return change(expr)


def substitute(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    return rewrite(expr, lambda e: values.get(e.name, e) if isinstance(e, Var) else e)


def is_float(dtype: str) -> bool:
    return "float" in dtype


def dtype_bytes(dtype: str) -> int:
    bits = "".join(letter for letter in dtype.split("_")[0] if letter.isdigit())
    return max(1, int(bits or 8) // 8)


def show(expr: Expr, nested: bool = False) -> str:
    """The expression as a person would write it: `A[i, k] * B[k, j]`."""
    match expr:
        case Var(name):
            return name.removeprefix(SIZE_MARK)
        case Size():
            return show(expr.formula, nested)
        case Const(value):
            return f"{value:g}" if isinstance(value, float) else str(value)
        case Read(tensor, args):
            return f"{tensor}[{', '.join(map(show, args))}]"
        case Call("word", (first, *_)):  # its other terms follow on
            return f"word({show(first)}, …)"
        case Op(op, (left, right)) if op not in ("min", "max"):
            text = f"{show(left, True)} {'%' if op == 'floormod' else op} {show(right, True)}"
            return f"({text})" if nested else text
    name = expr.op if isinstance(expr, Op) else getattr(expr, "function", expr.dtype)
    return f"{name}({', '.join(map(show, expr.args))})"
