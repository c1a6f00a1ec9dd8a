"""The definition evaluated by NumPy in float64, with no compiler between it and the answer.

A stage is evaluated on a grid of its axes, and a sum of products goes to BLAS. Where that would
still take long, the outputs' grids are thinned out, and each stage computes only what they need.
"""

from collections.abc import Mapping
from functools import reduce
from math import prod

import numpy as np

from ..errors import DefinitionError
from ..ir.argmax import located_best
from ..ir.expr import BRANCHES, Const, Expr, Op, Read, Var, factors, reads, show, variables
from ..ir.graph import ACCUMULATOR, VALUE, Graph, Node
from ..ir.numeric import Array, evaluate, literal, mesh, thinned, wide
from ..ir.recurrence import independent_axes, recurrences, time_of
from . import ties
from .recurrences import states
from .rounding import Value, apply, sum_of_products
from .stepping import Points, linear_parts

BUDGET = 8e7  # array elements touched: about half a second
_BLAS_SPEEDUP = 60
_FEWEST_SAMPLES = _FEWEST_STEPS = 64
_RUNS, _CALL = 5, 200  # how often a recurrence is evaluated, and what starting on an array costs
_CHUNK, _LARGEST_GRID = 1 << 22, 1 << 28


class BadIndex(DefinitionError):
    """An index that comes from data lies outside its tensor."""


def plan(graph: Graph, budget: float = BUDGET) -> dict[str, Points]:
    """The grid of each computed stage: all of it, or as much as the budget allows."""
    nodes = [node for node in graph.nodes if not node.is_input]
    grids = {node.name: {a.name: np.arange(a.extent) for a in node.axes} for node in nodes}
    samples = kept = max(graph[name].size for name in graph.outputs)
    while cost(graph, grids) > budget and samples > _FEWEST_SAMPLES:
        samples //= 4
        thinner = _needed(graph, nodes, samples, {})
        if cost(graph, thinner) < 0.9 * cost(graph, grids):
            grids, kept = thinner, samples

    # A recurrence needs all the steps before one, so of too many only the first are looked at.
    lengths = [node.shape[time_of(node)] for node in nodes if node.is_recurrent]
    steps = max(lengths, default=0)
    while cost(graph, grids) > 2 * budget and steps > _FEWEST_STEPS:
        steps //= 2
        shorter = _needed(graph, nodes, kept, {n: min(n, steps) for n in lengths})
        if cost(graph, shorter) < 0.9 * cost(graph, grids):
            grids = shorter
    return grids


def cost(graph: Graph, grids: Mapping[str, Points]) -> float:
    total = 0.0
    for name, points in grids.items():
        node = graph[name]
        lengths = {axis: len(at) for axis, at in _with_reduction(node, points).items()}
        runs = _RUNS if node.is_recurrent else 1
        total += runs * prod(lengths.values()) / _BLAS_SPEEDUP
        for part in set(_parts(node)):
            total += runs * _operations(part) * prod(lengths[axis] for axis in variables(part))
    for members in recurrences(graph.nodes).values():
        for node in () if linear_parts(members) else members:
            steps = len(grids[node.name][node.axes[time_of(node)].name])
            total += _RUNS * _CALL * steps * sum(map(_operations, _parts(node)))
    return total


def outputs(
    graph: Graph, inputs: Mapping[str, np.ndarray], grids: Mapping[str, Points]
) -> dict[str, Value]:
    """Each output's values on its grid."""
    tensors = {name: Value(array) for name, array in inputs.items()}
    results: dict[str, Value] = {}

    def member(node: Node, others: Mapping[str, Value]) -> Value:
        sources = {read.tensor for read in node.reads} & others.keys()
        placed = {name: _placed(others[name], graph[name], grids[name]) for name in sources}
        return _chunked(node, grids[node.name], tensors | placed)

    with np.errstate(all="ignore"):
        for node in map(graph.__getitem__, grids):
            if node.recurrence is None:
                found = {node.name: _stage(graph, node, grids[node.name], tensors)}
            else:
                members = recurrences(graph.nodes)[node.recurrence.name]
                found = states(members, grids, tensors, member) if node == members[-1] else {}
            results |= found
            tensors |= {name: _placed(found[name], graph[name], grids[name]) for name in found}
    return {name: results[name] for name in graph.outputs}


def _stage(graph: Graph, node: Node, points: Points, tensors: dict[str, Value]) -> Value:
    """Its values and, if it is an argmax or takes its elements from one, their rivals."""
    result, best = _chunked(node, points, tensors), located_best(node, graph)
    if best and best.reducer and tensors[best.name].error is not None:
        sure = {read.tensor: Value(tensors[read.tensor].value) for read in node.reads}
        keys = Node(node.name, best.dtype, node.axes + node.reduce_axes, best.body)
        value, error, _ = _chunked(keys, _with_reduction(node, points), tensors)
        rows = (*result.value.shape, -1)
        keyed = Value(value.reshape(rows), None if error is None else error.reshape(rows))
        level = ties.contenders(keyed, best.reducer.operator == "max")
        return ties.placed(_chunked(node, points, sure).value, level)
    tied = {read for read in node.reads if tensors[read.tensor].rivals}
    if len(tied) != 1 or node.reducer:
        return result
    source = tied.pop().tensor
    rivals = (_chunked(node, points, tensors | {source: x}) for x in tensors[source].rivals)
    return result._replace(rivals=tuple(rivals))


def _needed(
    graph: Graph, nodes: list[Node], samples: int, cut: Mapping[int, int]
) -> dict[str, Points]:
    """`cut` shortens the outputs' axes of certain lengths before the samples are taken."""
    wanted = {node.name: [np.zeros(a.extent, bool) for a in node.axes] for node in graph.nodes}
    for node in (node for node in nodes if node.name in graph.params):
        chosen = thinned({a.name: cut.get(a.extent, a.extent) for a in node.axes}, samples)
        for mask, at in zip(wanted[node.name], chosen.values()):
            mask[at] = True
    grids: dict[str, Points] = {}
    lasts = {members[-1].name: members for members in recurrences(nodes).values()}
    settled: set[str] = set()
    for node in reversed(nodes):
        if node.name in lasts:
            _want_whole_lines(lasts[node.name], wanted)
            settled |= {member.name for member in lasts[node.name]}
        grids[node.name] = {a.name: np.flatnonzero(m) for a, m in zip(node.axes, wanted[node.name])}
        points = _with_reduction(node, grids[node.name])
        for read in node.reads:
            if graph[read.tensor].is_input or read.tensor in settled:
                continue
            for mask, index in zip(wanted[read.tensor], read.args):
                if reads(index):
                    mask[:] = True
                else:
                    at = evaluate(index, mesh({name: points[name] for name in variables(index)}))
                    mask[np.clip(at, 0, len(mask) - 1)] = True
    return dict(reversed(grids.items()))


def _want_whole_lines(members: list[Node], wanted: Mapping[str, list[np.ndarray]]) -> None:
    """An element of a recurrence needs all the earlier steps, along all but independent axes."""
    masks = [(a.name, mask) for node in members for a, mask in zip(node.axes, wanted[node.name])]
    time, apart = members[0].axes[time_of(members[0])].name, independent_axes(members)
    shared = {name: np.any([m for a, m in masks if a == name], 0) for name in (time, *apart)}
    shared[time] = np.logical_or.accumulate(shared[time][::-1])[::-1]
    for name, mask in masks:
        mask[:] = shared.get(name, True)


def _with_reduction(node: Node, points: Points) -> Points:
    return points | {axis.name: np.arange(axis.extent) for axis in node.reduce_axes}


def _parts(node: Node) -> list[Expr]:
    """What is evaluated on a grid: the factors of a sum's term, or else the whole body."""
    assert node.body is not None
    return factors(node.body) if node.reducer and node.reducer.is_sum else [node.body]


def _operations(expr: Expr) -> int:
    if isinstance(expr, Var | Const):
        return 0
    return 2 if isinstance(expr, Read) else 2 + sum(map(_operations, expr.args))


def _placed(result: Value, node: Node, points: Points) -> Value:
    """The values of a grid in their places in the whole tensor."""

    def spread(part: Array | None) -> Array | None:
        if part is None or part.shape == node.shape:
            return part
        whole = np.zeros(node.shape, part.dtype)
        whole[np.ix_(*points.values())] = part
        return whole

    rivals = tuple(_placed(rival, node, points) for rival in result.rivals)
    return Value(spread(result.value), spread(result.error), rivals)


def _chunked(node: Node, points: Points, tensors: Mapping[str, Value]) -> Value:
    """Evaluate a stage, in halves for as long as its arrays would be too large."""
    lengths = {axis: len(at) for axis, at in _with_reduction(node, points).items()}
    used = map(variables, _parts(node))
    size, names = max((prod(lengths[axis] for axis in axes), sorted(axes)) for axes in used)
    divisible = [axis for axis in points if axis in names and lengths[axis] > 1]
    if size > _CHUNK and divisible:
        axis = divisible[0]
        cuts = np.array_split(points[axis], 2)
        halves = [_chunked(node, points | {axis: at}, tensors) for at in cuts]
        along = list(points).index(axis)
        value = np.concatenate([half.value for half in halves], along)
        if all(half.error is None for half in halves):
            return Value(value)
        errors = [np.broadcast_to(half.slack, half.value.shape) for half in halves]
        return Value(value, np.concatenate(errors, along))
    if size > _LARGEST_GRID:
        raise DefinitionError(
            f"One element of {node.name} folds {size:,} terms, which is too many to check. "
            "Reduce in two stages."
        )
    result = _Grid(node, points, tensors).stage()
    shape = tuple(map(len, points.values()))
    error = None if result.error is None else np.broadcast_to(result.error, shape)
    return Value(np.broadcast_to(result.value, shape), error)


class _Grid:
    """Evaluates a stage's expressions, with one array dimension for each of its axes."""

    def __init__(self, node: Node, points: Points, tensors: Mapping[str, Value]) -> None:
        self._node, self._tensors = node, tensors
        self._axes = mesh(_with_reduction(node, points))
        self._known: dict[Expr, Value] = {}  # reads, which are often repeated
        self._variables: dict[str, Value] = {}  # of the reducer, once it is being applied

    def stage(self) -> Value:
        node, reducer = self._node, self._node.reducer
        parts = [self._value(part, ()) for part in _parts(node)]
        if reducer is None:
            return parts[0]
        kept, lengths = len(node.axes), [axis.extent for axis in node.reduce_axes]
        if reducer.is_sum:
            return sum_of_products(parts, kept, lengths, node.dtype)

        (terms,) = parts
        shapes = (*[1] * kept, *lengths), np.shape(terms.value), np.shape(terms.slack)
        grid = np.broadcast_shapes(*shapes)
        value, error = (
            None if part is None else np.broadcast_to(part, grid).reshape(*grid[:kept], -1)
            for part in (terms.value, terms.error)
        )
        if reducer.operator in ("min", "max"):  # fold all at once, which leaves one term
            value = getattr(np, reducer.operator)(value, -1, keepdims=True)
            error = None if error is None else error.max(-1, keepdims=True)
        assert value is not None
        total = self._value(reducer.start, ())
        for n in range(value.shape[-1]):
            term = Value(value[..., n], None if error is None else error[..., n])
            self._variables = {ACCUMULATOR: total, VALUE: term}
            total = self._value(reducer.combine, ())
        return total

    def _value(self, expr: Expr, guards: tuple[Array, ...]) -> Value:
        if isinstance(expr, Var) and expr.name in self._variables:
            return self._variables[expr.name]
        if isinstance(expr, Var):
            return Value(self._axes[expr.name].astype(expr.dtype, copy=False))
        if isinstance(expr, Const):
            return Value(literal(expr))
        if isinstance(expr, Read):
            if expr not in self._known:
                self._known[expr] = self._read(expr, guards)
            return self._known[expr]
        if isinstance(expr, Op) and expr.op in BRANCHES:
            condition = self._value(expr.args[0], guards)
            then = self._value(expr.args[1], (*guards, condition.value))
            otherwise = self._value(expr.args[2], (*guards, ~condition.value))
            return apply(expr, [condition, then, otherwise])
        return apply(expr, [self._value(arg, guards) for arg in expr.args])

    def _read(self, read: Read, guards: tuple[Array, ...]) -> Value:
        value, error, _ = self._tensors[read.tensor]
        found = [self._value(index, guards) for index in read.args]
        indices = [index.value for index in found]
        for index, at, extent in zip(read.args, indices, value.shape):
            if reads(index):
                outside = reduce(np.logical_and, guards, (at < 0) | (at >= extent))
                if outside.any():
                    raise BadIndex(
                        f"{self._node.name} reads {show(read)} out of range: {show(index)} reaches "
                        f"{np.broadcast_to(at, outside.shape)[outside][0]}, and only 0 to "
                        f"{extent - 1} are valid. Give valid data as inputs={{name: array}}."
                    )
        names = [index.name for index in read.args if isinstance(index, Var)]
        whole = len(set(names)) == len(indices) and all(
            at.size == extent and at.flat[-1] == extent - 1
            for at, extent in zip(indices, value.shape)
        )

        def taken(array: Array) -> Array:
            if not whole:  # what a guard keeps out of range is clipped, and then not used
                return array[tuple(np.clip(at, 0, n - 1) for at, n in zip(indices, array.shape))]
            order = [names.index(name) for name in self._axes if name in names]
            shape = [at.size if name in names else 1 for name, at in self._axes.items()]
            return np.transpose(array, order).reshape(shape)

        widened = np.asarray(taken(value)).astype(wide(read.dtype), copy=False)
        error = None if error is None else taken(error)
        for each in found:  # where rounding may change an index, any element may be read
            if each.error is not None:
                error = np.where(each.error > 0, np.inf, 0.0 if error is None else error)
        return Value(widened, error)
