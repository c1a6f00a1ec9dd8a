"""What the step `VectorMath` makes of a stage's body: `exp` becomes `simd_exp`, and so on.

A softmax, which is found in the graph by its form, gets two short cuts. Its terms `exp(x - max(x))`
are at most 1, and beside the largest one a term near the smallest float can be 0, which makes
`exp` cheaper. And a sum of such terms has a reciprocal that is neither too large nor too small, so
a row is multiplied by that.
"""

from functools import lru_cache

from .expr import Call, Const, Expr, Op, Read, Var, rewrite, substitute
from .graph import Graph, Node

SERIES = ("exp", "tanh", "erf", "sigmoid")


@lru_cache(maxsize=512)
def with_vector_math(body: Expr, graph: Graph) -> Expr:
    maxima, totals = _softmax_parts(graph)

    def replaced(expr: Expr) -> Expr:
        match expr:
            case Call("exp", (Op("-", (_, Read(peak))),), dtype) if peak in maxima:
                return Call("simd_exp_nonpositive", expr.args, dtype)
            case Call("rsqrt", args, "float32" | "float16" as dtype):  # only the root vectorises
                return Op("/", (Const(1.0, dtype), Call("sqrt", args, dtype)), dtype)
            case Call(function, args, "float32" | "float16" as dtype) if function in SERIES:
                return Call(f"simd_{function}", args, dtype)
            case Op("/", (term, Read(name) as total), dtype) if name in totals:
                return Op("*", (term, Op("/", (Const(1.0, dtype), total), dtype)), dtype)
        return expr

    return rewrite(body, replaced)


@lru_cache(maxsize=64)
def _softmax_parts(graph: Graph) -> tuple[set[str], set[str]]:
    """The maxima that are only ever read in `exp(x - max(x))`, and the sums of such terms."""
    reductions = (node for node in graph.nodes if len(node.reduce_axes) == 1)
    maxima = {
        node.name
        for node in reductions
        if node.reducer and node.reducer.operator == "max" and node.dtype == "float32"
    }
    for node in graph.nodes:
        shifts = filter(None, map(_shift, node.walk()))
        proven = [m for x, m in shifts if m.tensor in maxima and _bounds(graph, node, x, m)]
        maxima -= {r.tensor for r in node.reads if node.reads.count(r) > proven.count(r)}

    def is_term(expr: Expr | None) -> bool:
        if isinstance(expr, Read) and not graph[expr.tensor].reducer:
            return is_term(graph[expr.tensor].body)
        shift = _shift(expr)
        return shift is not None and shift[1].tensor in maxima

    return maxima, {
        n.name for n in graph.nodes if n.reducer and n.reducer.is_sum and is_term(n.body)
    }


def _shift(expr: Expr | None) -> tuple[Expr, Read] | None:
    match expr:
        case Call("exp", (Op("-", (x, Read() as m)),)):
            return x, m
    return None


def _bounds(graph: Graph, reader: Node, x: Expr, read: Read) -> bool:
    """Whether x is one of the values that the maximum was taken over."""
    peak = graph[read.tensor]
    assert peak.body is not None
    row, (over,) = dict(zip((a.name for a in peak.axes), read.args)), peak.reduce_axes
    return any(
        axis.extent <= over.extent
        and substitute(peak.body, {**row, over.name: Var(axis.name, graph.index_dtype)}) == x
        for axis in reader.axes + reader.reduce_axes
    )
