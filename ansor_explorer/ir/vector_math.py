"""What the step `VectorMath` makes of a stage's body: `exp` becomes `simd_exp`, and so on.

Some combinations have a cheaper form than their parts. So has a softmax: beside its largest term,
one near the smallest float can be 0, and the reciprocal of its sum can neither overflow nor vanish.
"""

from functools import lru_cache

from .expr import Call, Const, Expr, Op, Read, is_float, reads, rewrite, walk
from .graph import Graph
from .softmax import Softmaxes, softmaxes

SERIES = (
    "exp", "exp2", "exp10", "log", "log2", "log10", "log1p", "sigmoid", "erf", "pow",
    "sin", "cos", "tan", "asin", "acos", "atan", "atan2",
    "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
)  # fmt: skip
"""The functions that take a polynomial."""

_REPLACED = (*SERIES, "rsqrt", "hypot", "fmod")

SMALL_POWERS = (-3, -2.5, -2, -1.5, -1, -0.5, 0.5, 1, 1.5, 2, 2.5, 3, 4)
"""As products and roots, these take at most four roundings."""


@lru_cache(maxsize=512)
def with_vector_math(body: Expr, graph: Graph) -> Expr:
    found = softmaxes(graph)
    return rewrite(body, lambda expr: _replaced(expr, found) if is_float(expr.dtype) else expr)


def _replaced(expr: Expr, found: Softmaxes) -> Expr:
    """Its arguments have been replaced already."""
    dtype = expr.dtype
    match expr:
        case Call("exp", args) if found.is_term(expr):
            return Call("simd_exp_nonpositive", args, dtype)
        case Op("/", (term, Read(name) as total)) if name in found.totals:
            return Op("*", (term, Op("/", (Const(1.0, dtype), total), dtype)), dtype)
        case Call("log1p", (Call("simd_exp", args),)):
            return Call("simd_softplus", args, dtype)
        case Call("log", (Op("+", (Const(1), Call("simd_exp", args))),)):
            return Call("simd_softplus", args, dtype)
        case Call("log", (Op("+", (Call("simd_exp", args), Const(1))),)):
            return Call("simd_softplus", args, dtype)
        case Call("tanh", (Call("simd_softplus", args),)):
            return Call("simd_tanh_softplus", args, dtype)
        case Call("pow", (_, Const(power)) as args) if power in SMALL_POWERS:
            return Call("simd_small_pow", args, dtype)
        case Call(function, args) if function in _REPLACED:
            return Call(f"simd_{function}", args, dtype)
        case Op("/", (term, divisor)) if inverse := _inverse_root(divisor):
            return Op("*", (term, inverse), dtype)
        case Op("if_then_else", args) if _may_take_both(expr):
            return Op("select", args, dtype)
    return expr


def _inverse_root(divisor: Expr) -> Expr | None:
    """1 over `sqrt(x)` or `x * sqrt(x)`. A processor may do that faster than either step alone."""
    match divisor:
        case Call("sqrt", args):
            return Call("simd_rsqrt", args, divisor.dtype)
        case Op("*", (x, Call("sqrt", (y,))) | (Call("sqrt", (y,)), x)) if x == y:
            return Call("simd_small_pow", (x, Const(-1.5, x.dtype)), x.dtype)
    return None


def _may_take_both(branch: Op) -> bool:
    """TVM runs a branch on data lane by lane. That is needless if it guards no read or division."""
    parts = list(walk(branch))
    return (
        set(reads(branch)) == set(reads(branch.args[0])) != set()
        and any(isinstance(part, Call) and part.function.startswith("simd_") for part in parts)
        and not any(
            isinstance(part, Op)
            and part.op in ("/", "%", "//", "floormod")
            and not (is_float(part.dtype) or isinstance(part.args[1], Const))
            for part in parts
        )
    )
