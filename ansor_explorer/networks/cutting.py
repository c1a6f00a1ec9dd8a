"""From groups of nodes to tasks. Layers that differ only in their weights become the same task."""

import hashlib
from typing import Any

import msgspec
from msgspec.structs import replace

from ..backend.definitions.names import identifier
from ..ir.expr import Var, variables
from ..ir.graph import Graph, Node
from . import fusion, layouts
from .flow import Flow, is_contraction, is_reshape, label, with_reads, with_reads_replaced
from .gathers import guard_gathers
from .parts import Call, Example, Parts, input_node
from .reading import Reader

_NAMED_OPERATORS = 4


def cut(module: Any, example: Example) -> Parts:
    """The parts of a legalised Relax module."""
    reader = Reader(module)
    flow = reader.flow
    fusion.inline_views(flow)
    layouts.move_channels_last(flow)
    layouts.order_weights(flow)
    fusion.inline_elementwise(flow)
    ranges = guard_gathers(flow, reader.inputs)

    names: dict[Graph, str] = {}
    calls = []
    for group in fusion.groups(flow):
        if is_reshape(flow, group[-1]):
            calls.append(Call(None, (group[-1].reads[0].tensor,), group[-1].name))
            continue
        graph, arguments = _task(flow, group)
        name = names.setdefault(graph, _task_name(flow, group, graph))
        calls.append(Call(name, arguments, group[-1].name))
    tasks = {name: graph for graph, name in names.items()}
    return Parts(tasks, tuple(calls), flow.weights, reader.remainder, example, ranges)


def _task(flow: Flow, group: list[Node]) -> tuple[Graph, tuple[str, ...]]:
    """A graph with names of its own, and the flow's tensors that its inputs are."""
    inside = {node.name for node in group}
    names: dict[str, str] = {}
    nodes: list[Node] = []

    def visit(name: str) -> str:
        if name not in names:
            node, stem = flow.nodes[name], "W" if name in flow.weights else "X"
            if name in inside:
                node = with_reads(node, lambda read: replace(read, tensor=visit(read.tensor)))
                stem = label(name)
            else:
                node = input_node("", node.dtype, node.shape)
            names[name] = identifier(stem, {"root", *names.values()})
            nodes.append(replace(node, name=names[name]))
        return names[name]

    output = visit(group[-1].name)
    arguments = tuple(name for name in names if name not in inside)
    constants = tuple(names[name] for name in arguments if name in flow.weights)
    graph = Graph(tuple(nodes), (*(names[name] for name in arguments), output), constants)
    for at in reversed(range(len(group[-1].axes) - 2)):
        graph = _with_merged_axes(graph, at) or graph
    return graph, arguments


def _with_merged_axes(graph: Graph, at: int) -> Graph | None:
    """Axes `at` and `at + 1` as one, if the whole task always uses them side by side.

    The 7 × 7 pixels of a pointwise convolution then make 49 rows, which fill a microkernel better.
    """
    computed = [node for node in graph.nodes if not node.is_input]
    extents = computed[-1].shape[at : at + 2]
    if 1 in extents or any(node.shape[at : at + 2] != extents for node in computed):
        return None
    places = dict.fromkeys((node.name for node in computed), at)  # in each tensor; -1 if absent
    merged: dict[str, Node] = {}
    for node in computed:
        outer, inner = pair = tuple(Var(axis.name) for axis in node.axes[at : at + 2])
        shorter, joined = {}, {}  # each read without the two indices, and with one for both
        for read in node.reads:
            place = next((n for n in range(len(read.args)) if read.args[n : n + 2] == pair), -1)
            fits = place < 0 or graph[read.tensor].shape[place : place + 2] == extents
            if not fits or places.setdefault(read.tensor, place) != place:
                return None
            rest = read.args if place < 0 else read.args[:place] + read.args[place + 2 :]
            shorter[read] = replace(read, args=rest)
            joined[read] = replace(read, args=tuple(index for index in read.args if index != inner))
        without = with_reads_replaced(node, shorter).body
        if without is None or variables(without) & {outer.name, inner.name}:
            return None
        merged[node.name] = with_reads_replaced(node, joined)

    def resized(node: Node) -> Node:
        if (place := places[node.name]) < 0:
            return node
        both = replace(node.axes[place], extent=extents[0] * extents[1])
        return replace(node, axes=(*node.axes[:place], both, *node.axes[place + 2 :]))

    return replace(graph, nodes=tuple(resized(merged.get(n.name, n)) for n in graph.nodes))


def _task_name(flow: Flow, group: list[Node], graph: Graph) -> str:
    """Such as `conv2d_add_relu-56x56x64-k3x3x64-9f2c1a`: operators, result, reduction, hash."""
    busiest = max(group, key=lambda node: (is_contraction(node), node.size * node.reduce_size))
    shown = group[group.index(busiest) :] if is_contraction(busiest) else group
    operators = list(dict.fromkeys(op for node in shown for op in flow.operators[node.name]))
    sizes = [("", group[-1].axes), ("k", busiest.reduce_axes)]
    shapes = [
        mark + "x".join(extents)
        for mark, axes in sizes
        if (extents := [str(axis.extent) for axis in axes if axis.extent > 1])
    ]
    digest = hashlib.sha256(msgspec.json.encode(graph)).hexdigest()[:6]
    return "-".join(["_".join(operators[:_NAMED_OPERATORS]), *shapes, digest])
