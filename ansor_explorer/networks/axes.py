"""The axes of nodes and tasks: as few as their reads allow, and each read by single axes."""

from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from ..ir.expr import Const, Expr, Read, Var, reads, substitute, variables
from ..ir.graph import Axis, Graph, Hints, Node
from ..ir.indices import affine, flattened, index_op
from .flow import ranges_of, with_reads, with_simple_indices

_Pair = tuple[str, int]
"""A node and the first of two neighbours among its axes, which its reduce axes follow."""


def coalesced(node: Node) -> Node:
    """With each two neighbouring axes joined that only ever make one index together."""
    for at in reversed(range(len(node.axes + node.reduce_axes) - 1)):
        names = {axis.name for axis in (node.axes + node.reduce_axes)[at : at + 2]}
        if any(names & variables(read) for read in node.reads) and _needs(node, at, None) == set():
            node = _joined(node, at)
    return node


def with_merged_axes(graph: Graph) -> Graph:
    """Two axes become one wherever the whole task uses them side by side.

    The 7 × 7 pixels of a pointwise convolution then make 49 rows, which fill a microkernel better.
    """
    while pairs := next(filter(None, (_closure(graph, pair) for pair in _pairs(graph))), None):
        places = dict(pairs)

        def shortened(read: Read, graph: Graph = graph, places: dict[str, int] = places) -> Expr:
            if (at := places.get(read.tensor, len(read.args))) >= len(read.args):
                return read
            both = flattened(read.args[at : at + 2], graph[read.tensor].shape[at : at + 2])
            return replace(read, args=(*read.args[:at], both, *read.args[at + 2 :]))

        nodes = (with_simple_indices(with_reads(node, shortened)) for node in graph.nodes)
        joined = (_joined(n, places[n.name]) if n.name in places else n for n in nodes)
        graph = replace(graph, nodes=tuple(joined))
    return graph


def with_split_inputs(graph: Graph) -> Graph:
    """An input that is read as `X[i, 64 * h + d]` is taken as `X[i, h, d]`, which can be packed."""
    for name in graph.inputs:
        for at in reversed(range(len(graph[name].axes))):
            graph = _with_split_input(graph, graph[name], at)
    return graph


def with_plain_names(graph: Graph) -> Graph:
    """Axes are named by their places, so that equal layers are equal however they came about."""

    def renamed(node: Node) -> Node:
        axes, steps = (
            tuple(Axis(f"{letter}{at}", axis.extent) for at, axis in enumerate(group))
            for letter, group in (("i", node.axes), ("k", node.reduce_axes))
        )
        if node.is_recurrent or node.hints != Hints(stored=node.hints.stored):
            return node
        names = {a.name: Var(b.name) for a, b in zip(node.axes + node.reduce_axes, axes + steps)}
        return replace(
            node, axes=axes, reduce_axes=steps, body=node.body and substitute(node.body, names)
        )

    return replace(graph, nodes=tuple(map(renamed, graph.nodes)))


def _with_split_input(graph: Graph, source: Node, at: int) -> Graph:
    uses = [(n, r.args[at]) for n in graph.nodes for r in n.reads if r.tensor == source.name]
    steps = {step for _, index in uses for _, step in affine(index)[0] if step > 1}
    if not steps or any(reads(index) or len(affine(index)[0]) < 2 for _, index in uses):
        return graph
    step, extent = max(steps), source.shape[at]

    def digits(node: Node, index: Expr) -> tuple[Expr, ...]:
        ranges = ranges_of(node.axes + node.reduce_axes)
        return tuple(ranges.index(index_op(op, index, step)) for op in ("//", "floormod"))

    terms = (t for use in uses for digit in digits(*use) for t, _ in affine(digit)[0])
    if extent % step or not all(isinstance(term, Var) for term in terms):
        return graph

    def split(node: Node) -> Node:
        if node == source:
            shape = (*node.shape[:at], extent // step, step, *node.shape[at + 1 :])
            return replace(
                node, axes=tuple(Axis(f"i{n}", length) for n, length in enumerate(shape))
            )
        return with_reads(
            node,
            lambda read: (
                read
                if read.tensor != source.name
                else replace(
                    read, args=(*read.args[:at], *digits(node, read.args[at]), *read.args[at + 1 :])
                )
            ),
        )

    return replace(graph, nodes=tuple(map(split, graph.nodes)))


def _pairs(graph: Graph) -> Iterator[_Pair]:
    for node in reversed(graph.nodes):
        count = 0 if node.is_input else len(node.axes + node.reduce_axes)
        yield from ((node.name, at) for at in reversed(range(count - 1)))


def _closure(graph: Graph, first: _Pair) -> set[_Pair] | None:
    """All the pairs that must be joined if this one is, or None if any of them cannot be."""
    found, waiting = {first}, [first]
    while waiting:
        name, at = waiting.pop()
        if (needed := _needs(graph[name], at, graph)) is None:
            return None
        for reader in graph.nodes if at < len(graph[name].axes) else ():
            own = [*pairwise(Var(axis.name) for axis in reader.axes + reader.reduce_axes)]
            for read in (read for read in reader.reads if read.tensor == name):
                if read.args[at : at + 2] not in own:
                    return None
                needed.add((reader.name, own.index(read.args[at : at + 2])))  # type: ignore[arg-type]
        waiting += needed - found
        found |= needed
    return found if len(dict(found)) == len(found) else None


def _needs(node: Node, at: int, graph: Graph | None) -> set[_Pair] | None:
    """The axes of other tensors that must be joined along with these two. None if they cannot."""
    outer, inner = (node.axes + node.reduce_axes)[at : at + 2]
    names, needed = {outer.name, inner.name}, set[_Pair]()
    if at == len(node.axes) - 1 or node.is_recurrent or 1 in (outer.extent, inner.extent):
        return None
    if node.body and names & _variables_outside_reads(node.body):
        return None
    for read in node.reads:
        places: dict[str, list[tuple[int, int]]] = {name: [] for name in names}
        for place, index in enumerate(read.args):
            for term, step in affine(index)[0]:
                if isinstance(term, Var) and term.name in names:
                    places[term.name].append((place, step))
                elif names & _variables_outside_reads(term):
                    return None
        match places[outer.name], places[inner.name]:
            case [], []:
                pass
            case [(first, wide)], [(second, narrow)] if first == second:
                if wide != narrow * inner.extent:
                    return None
            case [(first, 1)], [(second, 1)] if graph and second == first + 1:
                if graph[read.tensor].shape[second] != inner.extent:
                    return None
                needed.add((read.tensor, first))
            case _:
                return None
    return needed


def _variables_outside_reads(expr: Expr) -> set[str]:
    if isinstance(expr, Var | Const | Read):
        return {expr.name} if isinstance(expr, Var) else set()
    return set().union(*map(_variables_outside_reads, expr.args))


def _joined(node: Node, at: int) -> Node:
    """Its reads have `outer * extent + inner`, so the inner axis can stand for all of that."""
    axes, rank = [*node.axes, *node.reduce_axes], len(node.axes) - (at < len(node.axes))
    outer, inner = axes[at : at + 2]
    axes[at : at + 2] = [Axis(inner.name, outer.extent * inner.extent)]
    body = node.body and substitute(node.body, {outer.name: Const(0)})
    node = replace(node, axes=tuple(axes[:rank]), reduce_axes=tuple(axes[rank:]), body=body)
    return with_simple_indices(node)
