"""Finding softmaxes by their form: terms `exp(x - max(x))`, which are at most 1, and their sums."""

from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from .expr import BRANCHES, Call, Const, Expr, Op, Read, Var, substitute
from .graph import Graph, Node

_Guards = frozenset[tuple[Expr, bool]]
"""The conditions around a place in an expression, each with the answer that leads there."""


class Softmaxes:
    """It looks through elementwise stages, so it does not matter which parts have a stage."""

    def __init__(self, graph: Graph) -> None:
        self._nodes, self._index_dtype = {n.name: n for n in graph.nodes}, graph.index_dtype
        self._maxima = {
            node.name
            for node in graph.nodes
            if node.reducer and node.reducer.operator == "max" and len(node.reduce_axes) == 1
            if node.dtype in ("float32", "float64")
        }
        # A stage's body does not say which node a term is from, so all that look alike must agree.
        for node in graph.nodes:
            for term, guards in _guarded(node.body, frozenset()):
                if (shift := self._shift(term)) and not self._bounds(node, *shift, guards):
                    self._maxima.remove(shift[1].tensor)
        sums = (node for node in graph.nodes if node.reducer and node.reducer.is_sum)
        self.totals = {node.name for node in sums if node.body and self._is_summand(node.body)}
        self.peaks = {name for name in self._maxima if self._is_normalised(graph, name)}
        """The maxima that reach no output without their sum, which a NaN in the row spoils."""

    def _is_normalised(self, graph: Graph, peak: str) -> bool:
        after, summed = {peak}, set[str]()
        for node in graph.nodes:
            sources = {read.tensor for read in node.reads}
            after.update([node.name] * bool(sources & after))
            if sources & summed or (node.name in after and node.name in self.totals):
                summed.add(node.name)
        return after.intersection(graph.outputs) <= summed

    def is_term(self, expr: Expr) -> bool:
        return self._shift(expr) is not None

    def _is_summand(self, expr: Expr) -> bool:
        match self._unfolded(expr):
            case Op(op, (_, term, Const(0)) | (_, Const(0), term)) if op in BRANCHES:
                return self._is_summand(term)
        return self.is_term(self._unfolded(expr))

    def _shift(self, expr: Expr) -> tuple[Expr, Read] | None:
        """The x and the maximum of `exp(x - maximum)`, or of `exp((x - maximum) * scale)`."""
        if not (self._maxima and isinstance(expr, Call) and expr.function == "exp"):
            return None
        match difference := self._unfolded(expr.args[0]):
            case Op("*" | "/", (inner, Const(float(c)))) | Op("*", (Const(float(c)), inner)):
                difference = self._unfolded(inner) if c > 0 else difference
        match difference:
            case Op("-", (x, peak)) if isinstance(peak := self._unfolded(peak), Read):
                return (x, peak) if peak.tensor in self._maxima else None
        return None

    def _bounds(self, reader: Node, x: Expr, read: Read, guards: _Guards) -> bool:
        """Whether x is one of the values that the maximum was taken over."""
        peak = self._nodes[read.tensor]
        assert peak.body is not None
        row, (over,) = dict(zip((a.name for a in peak.axes), read.args)), peak.reduce_axes
        members = (
            substitute(peak.body, {**row, over.name: Var(axis.name, self._index_dtype)})
            for axis in reader.axes + reader.reduce_axes
            if axis.extent <= over.extent
        )
        return any(self._same(x, member, guards) for member in members)

    def _same(self, a: Expr, b: Expr, guards: _Guards) -> bool:
        if a == b or (a := self._unfolded(a, guards)) == (b := self._unfolded(b, guards)):
            return True
        if isinstance(a, Var | Const | Read) or isinstance(b, Var | Const | Read):
            return False
        return replace(a, args=b.args) == b and all(
            self._same(p, q, guards) for p, q in zip(a.args, b.args)
        )

    def _unfolded(self, expr: Expr, guards: _Guards = frozenset()) -> Expr:
        """What is behind a read of an elementwise stage, or a branch that the guards decide."""
        match expr:
            case Read(name, args) if (node := self._nodes.get(name)) and node.body:
                if not node.reducer:
                    indices = dict(zip((axis.name for axis in node.axes), args))
                    return self._unfolded(substitute(node.body, indices), guards)
            case Op(op, (test, then, otherwise)) if op in BRANCHES:
                for holds, taken in (True, then), (False, otherwise):
                    if (test, holds) in guards:
                        return self._unfolded(taken, guards)
        return expr


softmaxes = lru_cache(maxsize=64)(Softmaxes)


def _guarded(expr: Expr | None, guards: _Guards) -> Iterator[tuple[Expr, _Guards]]:
    """Every call in an expression."""
    if isinstance(expr, Call):
        yield expr, guards
    if expr is not None and not isinstance(expr, Var | Const):
        branches = isinstance(expr, Op) and expr.op in BRANCHES
        for at, arg in enumerate(expr.args):
            inside = guards | {(expr.args[0], at == 1)} if branches and at else guards
            yield from _guarded(arg, inside)
