"""Common subexpressions. Inlining writes a value out wherever it is read; it is computed once."""

from collections import Counter

from msgspec.structs import replace

from ...ir.expr import Call, Const, Expr, Op, Read, Var, is_float


def shared(value: Expr) -> tuple[dict[Var, Expr], Expr]:
    """A variable for each float that is computed twice, inner ones first, and what is left."""
    counts: Counter[Expr] = Counter()
    names: dict[Expr, Var] = {}
    bound: dict[Var, Expr] = {}

    def count(expr: Expr) -> None:
        counts[expr] += 1
        if counts[expr] == 1 and not isinstance(expr, Var | Const | Read):
            lazy = isinstance(expr, Op) and expr.op == "if_then_else"
            for arg in expr.args[: 1 if lazy else None]:
                count(arg)

    def named(expr: Expr) -> Expr:
        if isinstance(expr, Var | Const | Read) or expr in names:
            return names.get(expr, expr)
        rebuilt = replace(expr, args=tuple(map(named, expr.args)))
        if counts[expr] < 2 or not (isinstance(expr, Op | Call) and is_float(expr.dtype)):
            return rebuilt
        names[expr] = Var(f"shared {len(names)}", expr.dtype)
        bound[names[expr]] = rebuilt
        return names[expr]

    count(value)
    return bound, named(value)
