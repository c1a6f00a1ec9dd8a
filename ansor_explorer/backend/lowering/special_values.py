"""The operators whose TVM forms differ from NumPy's at NaN, and in how they round."""

from functools import cache

from msgspec.structs import replace

from ...ir.expr import Call, Cast, Const, Expr, Op, Var, is_float, rewrite

_ROUNDINGS = ("floor", "ceil", "trunc", "round", "nearbyint")


def keeping_nan(value: Expr, on_cpu: bool) -> Expr:
    """A minimum or maximum is NaN if either side is, and NaN differs from everything.

    A CPU gets those selects from a formula: TVM's passes take exponential time on nested ones.
    """

    @cache  # equal parts stay one object: each is now named several times
    def kept(expr: Expr) -> Expr:
        if not isinstance(expr, Var | Const):
            expr = replace(expr, args=tuple(map(kept, expr.args)))
        match expr:
            case Op("!=", args) if expr.on_floats:
                return Op("not", (Op("==", args, "bool"),), "bool")
            case Op("min" | "max" as op, (a, b), dtype) if is_float(dtype):
                a, b = (b, a) if isinstance(a, Const) else (a, b)
                if on_cpu:
                    return Call(f"simd_{op}", (a, b), dtype)
                chosen = Op(
                    "select", (Op("<" if op == "min" else ">", (b, a), "bool"), b, a), dtype
                )
                if isinstance(b, Const) and b.value != "nan":
                    return chosen
                return Op("select", (Op("==", (b, b), "bool"), chosen, b), dtype)
        return expr

    return kept(value)


def with_exact_ties(value: Expr) -> Expr:
    """On the way to a whole number, a product is rounded before it is added, as in NumPy.

    A fused multiply-add would be more exact, and so would put some ties on the other side.
    """

    def unfused(expr: Expr, added: bool = False) -> Expr:
        if not (isinstance(expr, Op) and is_float(expr.dtype)):
            return expr
        expr = replace(expr, args=tuple(unfused(arg, expr.op in ("+", "-")) for arg in expr.args))
        exact = added and expr.op == "*" and "float16" not in expr.dtype
        return Call("simd_rounded", (expr,), expr.dtype) if exact else expr

    def rounding(expr: Expr) -> Expr:
        whole = isinstance(expr, Cast) and "int" in expr.dtype
        if whole or (isinstance(expr, Call) and expr.function in _ROUNDINGS):
            return replace(expr, args=(unfused(expr.args[0]),))  # type: ignore[union-attr]
        return expr

    return rewrite(value, rounding)
