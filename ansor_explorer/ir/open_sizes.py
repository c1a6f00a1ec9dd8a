"""A graph with open sizes, in its three forms.

As it is stored and searched, each open extent has a *nominal* value beside its formula, and rules
and models see only that. `at` gives the plain graph of one size, for reference answers. `symbolic`
gives a program's nest with formulas for extents, to print and to lower.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from math import log
from statistics import geometric_mean

from msgspec.structs import replace as changed

from .expr import Cast, Const, Expr, Size, dtype_bytes, rewrite
from .formulas import opened, sizes_in, value_of
from .graph import Axis, Graph, Node, OpenSize
from .nest import Nest

Sizes = Mapping[str, int]
MOST_POINTS = 6
_ROUND = sorted(factor << shift for factor in (2, 3) for shift in range(30))


def declared(typical: Mapping[str, Sequence[int]]) -> tuple[OpenSize, ...]:
    """The nominal value is a round number amid the typical ones, so that many tiles divide it."""

    def nominal(values: Sequence[int]) -> int:
        middle = geometric_mean(values)
        return min(_ROUND, key=lambda n: abs(log(n / middle)))

    return tuple(OpenSize(name, tuple(sorted({*v})), nominal(v)) for name, v in typical.items())


def nominal(sizes: Iterable[OpenSize]) -> dict[str, int]:
    return {size.name: size.nominal for size in sizes}


def combinations(sizes: Sequence[OpenSize]) -> list[dict[str, int]]:
    """Of the typical values: all or, if those are too many, some that have each value in turn."""
    names, lists = [size.name for size in sizes], [size.typical for size in sizes]
    rows = [*product(*lists)]
    if len(rows) > MOST_POINTS:
        longest = max(map(len, lists))
        rows = [
            tuple(values[(n + lap * at) % len(values)] for at, values in enumerate(lists))
            for lap in range(max(1, MOST_POINTS // longest))
            for n in range(longest)
        ]
    return [dict(zip(names, row)) for row in sorted({*rows})]


@lru_cache(maxsize=256)
def points(graph: Graph) -> tuple[dict[str, int], ...]:
    """The sizes at which its programs are timed. Of two with the same shapes, the first is kept."""
    found: dict[Graph, dict[str, int]] = {}
    for sizes in combinations(graph.sizes):
        found.setdefault(at(graph, sizes), sizes)
    return tuple(found.values())


def typical_mean(graph: Graph, measure: Callable[[Graph], float]) -> float:
    """A figure such as its operations, averaged as its latencies are: by ratio."""
    if not graph.sizes:
        return measure(graph)
    values = [measure(at(graph, sizes)) for sizes in points(graph)]
    return geometric_mean(values) if min(values) > 0 else 0


def flops(graph: Graph) -> int:
    return round(typical_mean(graph, lambda fixed: fixed.flops))


def moved_bytes(graph: Graph) -> float:
    """Those of its inputs and outputs."""
    return typical_mean(graph, lambda g: sum(g[n].size * dtype_bytes(g[n].dtype) for n in g.params))


def at(graph: Graph, sizes: Sizes) -> Graph:
    if not graph.sizes:
        return graph
    return changed(graph, nodes=tuple(node_at(node, sizes) for node in graph.nodes), sizes=())


def node_at(node: Node, sizes: Sizes) -> Node:
    return _resized(
        node,
        lambda axis, formula: Axis(axis.name, value_of(formula, sizes)),
        lambda size: Const(value_of(size.formula, sizes), size.dtype),
    )


def shape_at(node: Node, sizes: Sizes) -> tuple[int, ...]:
    return tuple(value_of(a.formula, sizes) if a.formula else a.extent for a in node.axes)


def centred_on(graph: Graph, sizes: Sizes) -> Graph:
    """With other nominal values. None is 1, which rules would take for no loop at all."""
    values = {name: max(2, n) for name, n in sizes.items()}
    nodes = (
        _resized(
            node,
            lambda axis, formula: Axis(axis.name, max(2, value_of(formula, values)), formula),
            lambda size: changed(size, value=value_of(size.formula, values)),
        )
        for node in graph.nodes
    )
    centred = tuple(changed(size, nominal=values[size.name]) for size in graph.sizes)
    return changed(graph, nodes=tuple(nodes), sizes=centred)


def symbolic(nest: Nest) -> Nest:
    if not nest.graph.sizes:
        return nest
    stages = tuple(replace(stage, node=symbolic_node(stage.node)) for stage in nest.stages)
    return replace(nest, graph=symbolic_graph(nest.graph), stages=stages)


@lru_cache(maxsize=64)
def symbolic_graph(graph: Graph) -> Graph:
    return changed(graph, nodes=tuple(map(symbolic_node, graph.nodes)))


@lru_cache(maxsize=1024)
def symbolic_node(node: Node) -> Node:
    return _resized(
        node,
        lambda axis, formula: Axis(axis.name, opened(formula), formula),
        lambda size: Cast((size.formula,), size.dtype),
    )


def used(nodes: Iterable[Node]) -> set[str]:
    """The names of the sizes that these depend on."""
    return {name for node in nodes for formula in node.formulas for name in sizes_in(formula)}


def described(sizes: Sizes) -> str:
    return ", ".join(f"{name} = {n:,}" for name, n in sizes.items())


def _resized(
    node: Node, axis: Callable[[Axis, Expr], Axis], number: Callable[[Size], Expr]
) -> Node:
    if not node.formulas:
        return node
    axes, reduce_axes = (
        tuple(axis(each, each.formula) if each.formula else each for each in group)
        for group in (node.axes, node.reduce_axes)
    )
    body = node.body and rewrite(node.body, lambda e: number(e) if isinstance(e, Size) else e)
    return changed(node, axes=axes, reduce_axes=reduce_axes, body=body)
