"""Arrays and reductions, stored as nodes whose axes suit what they read.

A node holds the elements of its array in C's order, under any shape. An axis is split where a read
divides it, and two are joined where they are only used together. A reshape so leaves no trace.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from ...ir.expr import Const, Expr, Read, Var, reads, substitute, walk
from ...ir.graph import Axis, Node, Reducer
from ...ir.indices import affine, division, index_op
from ...ir.numeric import evaluate, mesh, operate
from ..axes import coalesced
from ..flow import Flow, is_reshape, with_simple_indices
from .arrays import Array, Indices, axes_of, full, indices_of, of_node
from .values import Unsupported, Value, all_of, constant, where

_LARGEST = (1 << 31) - 1


class Builder:
    def __init__(self) -> None:
        self.flow = Flow()
        self.operator = ""  # the one that is being lowered
        self._made: dict[Node, str] = {}  # so that nothing is computed twice

    def input(self, shape: Sequence[int], dtype: str) -> tuple[str, Array]:
        name = self.flow.add_input("X", dtype, [n for n in shape if n > 1])
        return name, of_node(self.flow.nodes[name]).reshaped(shape)

    def weight(self, values: np.ndarray) -> Array:
        """Along an axis that is a broadcast, only one element is kept."""
        narrow = values[(*(slice(None if step else 1) for step in values.strides), ...)]
        name = self.flow.add_weight(narrow.squeeze())
        return of_node(self.flow.nodes[name]).reshaped(narrow.shape).broadcast(values.shape)

    def constant(self, values: np.ndarray) -> Array:
        """As a weight, unless a formula says it: one number, or a band such as a causal mask."""
        narrow = values[(*(slice(None if step else 1) for step in values.strides), ...)]
        if (narrow == (first := narrow.flat[0])).all():
            return full(values.shape, first, str(values.dtype))
        spaced = _spaced(narrow, values.shape) if self.flow.opens else None
        return spaced or _band(narrow, values.shape) or self.weight(values.copy())

    def held(self, array: Array) -> Array:
        """As a node, unless it only moves the elements of one tensor, or reads none."""
        element = array.element
        free = len(reads(element)) == int(isinstance(element, Read))
        return array if free else self.store(array)

    def store(self, array: Array, label: str = "", exact: bool = False) -> Array:
        node = self.node(array.shape, lambda i, _: array.at(i), label, exact=exact)
        sources = [self.flow.weights.get(read.tensor) for read in node.reads]
        fixed = sources and all(each is not None for each in sources)
        if fixed and not (self.flow.opens and node.size != max(map(np.size, sources))):  # type: ignore[arg-type]
            return self.weight(_computed(node, self.flow.weights)).reshaped(array.shape)
        if not exact and is_reshape(self.flow, node):
            return array
        return self.array(node, array.shape)

    def plain(self, array: Array) -> Array:
        """The array such that every read of it has the reader's own indices."""
        element = array.element
        indices = element.args if isinstance(element, Read) else ()
        terms = (term for each in indices for term, _ in affine(each)[0])
        regular = isinstance(element, Read) and all(isinstance(term, Var) for term in terms)
        return array if regular else self.store(array, "copy", exact=True)

    def reduce(
        self,
        operator: str,
        shape: Sequence[int],
        over: Sequence[int],
        term: Callable[[Indices, Indices], Value],
        label: str = "",
    ) -> Array:
        return self.array(self.node(shape, term, label, operator, over), shape)

    def node(
        self,
        shape: Sequence[int],
        element: Callable[[Indices, Indices], Value],
        label: str = "",
        operator: str = "",
        over: Sequence[int] = (),
        exact: bool = False,
    ) -> Node:
        """With `exact` its axes are those of the shape, less any of length 1."""
        axes, steps = axes_of(shape, "i"), axes_of(over, "k")
        body = element(indices_of(axes), indices_of(steps)).expr
        axes, steps = (tuple(a for a in each if a.extent > 1) for each in (axes, steps))
        reducer = Reducer.plain(operator, body.dtype) if steps else None
        name = self.flow.name(label or self.operator)
        node = with_simple_indices(Node(name, body.dtype, axes, body, steps, reducer))
        while not exact and (split := next(_divided(node), None)):
            node = _split(node, *split)
        node = node if exact else coalesced(node)
        if node.size > _LARGEST:
            raise Unsupported
        if (same := self._made.setdefault(replace(node, name=""), name)) != name:
            return self.flow.nodes[same]
        return self.add(node)

    def add(self, node: Node) -> Node:
        self.flow.nodes[node.name], self.flow.operators[node.name] = node, (self.operator,)
        return node

    def array(self, node: Node, shape: Sequence[int]) -> Array:
        return of_node(node).reshaped(shape)


def _computed(node: Node, weights: Mapping[str, np.ndarray]) -> np.ndarray:
    axes = mesh({axis.name: np.arange(axis.extent, dtype="int32") for axis in node.axes})

    def value(expr: Expr) -> np.ndarray:
        if isinstance(expr, Var | Const):
            return evaluate(expr, axes)
        args = [value(each) for each in expr.args]
        if not isinstance(expr, Read):
            return operate(expr, args)
        source = weights[expr.tensor]  # a branch that is not taken may read out of range
        return source[tuple(np.clip(at, 0, n - 1) for at, n in zip(args, source.shape))]

    with np.errstate(all="ignore"):
        return np.broadcast_to(value(node.body or Const(0)), node.shape).astype(
            node.dtype, order="C"
        )


def _divided(node: Node) -> Iterator[tuple[Axis, int]]:
    """Each axis that a read divides evenly, with the divisor."""
    axes = {axis.name: axis for axis in node.axes + node.reduce_axes}
    for part in (part for read in node.reads for part in walk(read)):
        if divided := division(part):
            terms, offset = affine(divided[1])
            for term, step in terms if not offset else ():
                inner, rest = divmod(divided[2], step)
                axis = axes[term.name] if isinstance(term, Var) else None
                if axis and not rest and 1 < inner < axis.extent and not axis.extent % inner:
                    yield axis, inner


def _split(node: Node, axis: Axis, inner: int) -> Node:
    parts = Axis(f"{axis.name}a", axis.extent // inner), Axis(f"{axis.name}b", inner)
    whole: Expr = index_op("+", index_op("*", Var(parts[0].name), inner), Var(parts[1].name))
    axes, steps = (
        tuple(part for each in group for part in (parts if each == axis else (each,)))
        for group in (node.axes, node.reduce_axes)
    )
    body = substitute(node.body or Const(0), {axis.name: whole})
    return with_simple_indices(replace(node, axes=axes, reduce_axes=steps, body=body))


def _spaced(narrow: np.ndarray, shape: Sequence[int]) -> Array | None:
    """Whole numbers in even steps along one axis, as of an `arange`."""
    line, dtype = narrow.reshape(-1), str(narrow.dtype)
    if narrow.size not in narrow.shape or dtype == "bool" or not np.isfinite(line).all():
        return None
    first, step, axis = int(line[0]), int(line[1]) - int(line[0]), narrow.shape.index(narrow.size)
    if not np.array_equal(line, first + step * np.arange(line.size)):
        return None
    return Array(tuple(shape), dtype, lambda i: (i[axis].to("int64") * step + first).to(dtype))


def _band(narrow: np.ndarray, shape: Sequence[int]) -> Array | None:
    """A matrix with one value on some neighbouring diagonals, and another on the rest."""
    if narrow.ndim < 2 or narrow.size != narrow.shape[-2] * narrow.shape[-1] or narrow.size < 16:
        return None
    matrix, dtype = narrow.reshape(narrow.shape[-2:]), str(narrow.dtype)
    if 1 in matrix.shape or not np.array_equal(matrix[1:, 1:], matrix[:-1, :-1]):
        return None
    line, lowest = np.concatenate([matrix[:0:-1, 0], matrix[0]]), 1 - len(matrix)
    inside, outside = line.max(), line.min()
    on = np.flatnonzero(line == inside)
    if (
        not on.size
        or on.size != on[-1] + 1 - on[0]
        or (line == outside).sum() != len(line) - on.size
    ):
        return None

    def at(i: Indices) -> Value:
        ends = [i[-1] >= i[-2] + (lowest + on[0])] * int(on[0] > 0)
        ends += [i[-1] <= i[-2] + (lowest + on[-1])] * int(on[-1] < len(line) - 1)
        test = all_of(ends)
        return test if dtype == "bool" else where(test, constant(inside, dtype), outside)

    return Array(tuple(shape), dtype, at)
