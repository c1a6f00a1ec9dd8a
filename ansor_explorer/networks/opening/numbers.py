"""Going through every number of a network's tasks, in an order that its sizes do not change."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from ...ir.expr import Const, Expr, Op, Read, Size, Var, reads, variables
from ...ir.formulas import Open, formula_of
from ...ir.graph import Axis, Graph, Node
from ...ir.indices import INDEX_DTYPES, affine, index_op, linear


@dataclass
class Numbers:
    """Each function gives what takes the place of a number. An open extent is given as 2."""

    extent: Callable[[int], int]
    whole: Callable[[int], int]
    real: Callable[[Const], Expr]

    def graph(self, graph: Graph) -> Graph:
        return replace(graph, nodes=tuple(map(self._node, graph.nodes)))

    def _node(self, node: Node) -> Node:
        axes, steps = (tuple(map(self._axis, group)) for group in (node.axes, node.reduce_axes))
        return replace(node, axes=axes, reduce_axes=steps, body=node.body and self._expr(node.body))

    def _axis(self, axis: Axis) -> Axis:
        extent = self.extent(axis.extent)
        return Axis(axis.name, 2 if isinstance(extent, Open) else extent, formula_of(extent))

    def _expr(self, expr: Expr) -> Expr:
        match expr:
            case Var():
                return expr
            case Const(int(value), dtype) if dtype in INDEX_DTYPES:
                return _constant(self.whole(value), dtype)
            case Const():
                return self.real(expr)
            case Read():
                return replace(expr, args=tuple(map(self._index, expr.args)))
        return replace(expr, args=tuple(map(self._expr, expr.args)))

    def _index(self, index: Expr) -> Expr:
        """An index is written with its longest steps first, and leaves out 0 and 1."""
        terms, offset = affine(index)
        steps = []
        for term, step in sorted(terms, key=lambda t: (sorted(variables(t[0])), _kind(t[0]))):
            term, step = self._expr(term), self.whole(step)
            scaled = index_op("*", linear([(term, 1)]), _constant(step))
            steps.append((scaled, 1) if isinstance(step, Open) else (term, step))
        if isinstance(offset := self.whole(offset), Open):
            return linear([*steps, (_constant(offset), 1)])
        return linear(steps, offset)


def _constant(value: int, dtype: str = "int32") -> Const:
    return Size(2, dtype, value.expr) if isinstance(value, Open) else Const(value, dtype)


def _kind(term: Expr) -> tuple[str, ...]:
    return term.op if isinstance(term, Op) else "", *(read.tensor for read in reads(term))
