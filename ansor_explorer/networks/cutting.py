"""From groups of nodes to tasks. Layers that differ only in their weights become the same task."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..backend.definitions.names import identifier
from ..ir.expr import Op, Read
from ..ir.graph import Graph, Node
from . import fusion, layouts, narrowing
from .axes import with_merged_axes, with_plain_names, with_split_inputs
from .flow import Flow, is_contraction, is_reshape, label, with_reads, with_reads_replaced
from .gathers import guard_gathers
from .parts import Call, input_node

_NAMED_OPERATORS = 4


def tasks_of(
    flow: Flow, inputs: Sequence[str]
) -> tuple[dict[str, Graph], tuple[Call, ...], dict[int, range]]:
    """The tasks, their calls, and the valid values of the inputs that hold indices."""
    layouts.move_channels_last(flow)
    narrowing.inline_widening(flow)
    fusion.inline_elementwise(flow)
    layouts.order_as_read(flow)
    layouts.order_weights(flow)
    narrowing.narrow_weights(flow)
    ranges = guard_gathers(flow, inputs)

    names: dict[Graph, str] = {}
    tasks, calls = {}, []
    for group in fusion.groups(flow):
        if is_reshape(flow, group[-1]):
            calls.append(Call(None, (group[-1].reads[0].tensor,), group[-1].name))
            continue
        plain, arguments = _task(flow, group)
        if plain not in names:
            graph = with_plain_names(with_split_inputs(with_merged_axes(plain)))
            names[plain] = names.setdefault(graph, _task_name(flow, group, graph))
            tasks[names[plain]] = graph
        calls.append(Call(names[plain], arguments, group[-1].name))
    return tasks, tuple(calls), ranges


def _task(flow: Flow, group: list[Node]) -> tuple[Graph, tuple[str, ...]]:
    """A graph with names of its own, and the flow's tensors that its inputs are."""
    inside = {node.name for node in group}
    known, sources = dict(flow.nodes), dict[str, str]()
    for node in group:  # as in `x @ x.T`, each factor is an input of its own, which can be packed
        match node.body:
            case Op("*", (Read() as left, Read() as right)) if is_contraction(node):
                apart = {}
                for read in (
                    r for r in (left, right) if r.tensor not in inside | flow.weights.keys()
                ):
                    sources[own := f"{read.tensor} {len(sources)}"] = read.tensor
                    known[own], apart[read] = known[read.tensor], replace(read, tensor=own)
                known[node.name] = with_reads_replaced(node, apart)
    names: dict[str, str] = {}
    nodes: list[Node] = []

    def visit(name: str) -> str:
        if name not in names:
            node, stem = known[name], "W" if name in flow.weights else "X"
            for read in node.reads if name in inside else ():
                if read.tensor != name:
                    visit(read.tensor)
            names[name] = identifier(
                label(name) if name in inside else stem, {"root", *names.values()}
            )
            if name not in inside:
                node = input_node("", node.dtype, node.shape)
            node = with_reads(node, lambda read: replace(read, tensor=names[read.tensor]))
            state = node.recurrence and replace(node.recurrence, name=names[name])
            nodes.append(replace(node, name=names[name], recurrence=state))
        return names[name]

    output = visit(group[-1].name)
    arguments = tuple(name for name in names if name not in inside)
    constants = tuple(names[name] for name in arguments if name in flow.weights)
    graph = Graph(tuple(nodes), (*(names[name] for name in arguments), output), constants)
    return graph, tuple(sources.get(name, name) for name in arguments)


def _task_name(flow: Flow, group: list[Node], graph: Graph) -> str:
    """Such as `conv2d_add_relu-56x56x64-k3x3x64-9f2c1a`: operators, result, reduction, hash."""
    busiest = max(group, key=lambda node: (is_contraction(node), node.size * node.reduce_size))
    shown = group[group.index(busiest) :] if is_contraction(busiest) else group
    operators = list(dict.fromkeys(op for node in shown for op in flow.operators[node.name]))
    operators = [op for op in operators if op != "copy"] or ["copy"]
    return _named("_".join(operators[:_NAMED_OPERATORS]), group[-1], busiest, graph)


def task_name(probed: str, graph: Graph) -> str:
    """That of a task with open sizes, from its name at one size. An open extent shows as `n`."""
    busiest = max(
        graph.nodes, key=lambda node: (is_contraction(node), node.size * node.reduce_size)
    )
    return _named(probed.partition("-")[0], graph[graph.outputs[0]], busiest, graph)


def _named(operators: str, result: Node, busiest: Node, graph: Graph) -> str:
    shapes = [
        mark + "x".join(extents)
        for mark, axes in [("", result.axes), ("k", busiest.reduce_axes)]
        if (extents := ["n" if a.formula else str(a.extent) for a in axes if a.extent > 1])
    ]
    return "-".join([operators, *shapes, graph.digest[:6]])
