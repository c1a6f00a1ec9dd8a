"""Finding reads that leave their tensor, by trying the indices rather than by bounding them."""

from collections.abc import Iterator

import numpy as np

from ..errors import DefinitionError
from .expr import BRANCHES, Const, Expr, Op, Read, Var, reads, show, variables
from .graph import Graph, Node
from .numeric import evaluate, mesh, thinned

_POINTS = 1 << 18  # for one index; a larger grid keeps the ends of its axes


def check_reads(graph: Graph) -> None:
    """Refuse a read that is out of range where its guards let it happen. Gathers are let pass."""
    for node in (node for node in graph.nodes if node.size * node.reduce_size):
        for read, guards in dict.fromkeys(guarded_reads(node.body)):
            for dimension, (index, extent) in enumerate(zip(read.args, graph[read.tensor].shape)):
                taken = index_values(node, index, guards) if not reads(index) else np.zeros(0)
                if taken.size and not 0 <= taken.min() <= taken.max() < extent:
                    raise DefinitionError(
                        f"{node.name} reads {show(read)} out of range: the index of dimension "
                        f"{dimension} runs from {taken.min()} to {taken.max()}, but {read.tensor} "
                        f"has only 0 to {extent - 1}. Guard the read with te.if_then_else."
                    )


def guarded_reads(
    expr: Expr | None, guards: tuple[Expr, ...] = ()
) -> Iterator[tuple[Read, tuple[Expr, ...]]]:
    """Each read, with the conditions that all hold where it happens."""
    if isinstance(expr, Var | Const | None):
        return
    if isinstance(expr, Op) and expr.op in BRANCHES:
        condition, then, otherwise = expr.args
        yield from guarded_reads(condition, guards)
        yield from guarded_reads(then, guards + _conjuncts(condition, True))
        yield from guarded_reads(otherwise, guards + _conjuncts(condition, False))
        return
    if isinstance(expr, Read):
        yield expr, guards
    for arg in expr.args:
        yield from guarded_reads(arg, guards)


def index_values(node: Node, index: Expr, guards: tuple[Expr, ...] = ()) -> np.ndarray:
    """The values that an expression of the node's axes takes where the guards hold."""
    static = [guard for guard in guards if not reads(guard)]
    extents = {axis.name: axis.extent for axis in node.axes + node.reduce_axes}
    # Guards fall into groups that share no variable, and each group can be tried alone.
    groups: list[tuple[frozenset[str], list[Expr]]] = [(variables(index), [index])]
    for guard in static:
        names = variables(guard)
        joined = [group for group in groups if group[0] & names]
        merged = names.union(*(n for n, _ in joined)), [*(e for _, g in joined for e in g), guard]
        groups = [*(group for group in groups if group not in joined), merged]

    values = np.zeros(0, int)
    for names, members in groups:
        axes = mesh(thinned({name: extents[name] for name in sorted(names)}, _POINTS))
        holds = np.asarray(True)
        with np.errstate(all="ignore"):
            for guard in members:
                holds = holds if guard is index else holds & evaluate(guard, axes)
            if not holds.any():
                return np.zeros(0, int)
            if any(member is index for member in members):
                taken, holds = np.broadcast_arrays(evaluate(index, axes), holds)
                values = taken[holds]
    return values


def _conjuncts(condition: Expr, holds: bool) -> tuple[Expr, ...]:
    match condition:
        case Op("and" | "or" as op, (left, right)) if (op == "and") == holds:
            return _conjuncts(left, holds) + _conjuncts(right, holds)
        case Op("not", (inner,)):
            return _conjuncts(inner, not holds)
    return (condition if holds else Op("not", (condition,), "bool"),)
