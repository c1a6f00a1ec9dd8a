"""What a definition is, apart from the names of its tensors and axes."""

from msgspec.structs import replace

from .expr import Expr, Read, Var, rewrite
from .graph import Graph, Hints, Node


def anonymous(graph: Graph) -> Graph:
    """The graph with numbers for names. It is equal for definitions that differ only in those."""
    tensors = {node.name: f"t{number}" for number, node in enumerate(graph.nodes)}
    groups = [node.recurrence and node.recurrence.name for node in graph.nodes]

    def numbered(node: Node) -> Node:
        axes = {axis.name: f"a{n}" for n, axis in enumerate(node.axes + node.reduce_axes)}

        def renamed(expr: Expr) -> Expr:
            if isinstance(expr, Read):
                return replace(expr, tensor=tensors[expr.tensor])
            return replace(expr, name=axes[expr.name]) if isinstance(expr, Var) else expr

        hints, time = node.hints, node.recurrence
        lists = hints.const_tensor, hints.no_split, hints.always_unroll
        const_tensor, no_split, always_unroll = (tuple(axes[a] for a in each) for each in lists)
        return replace(
            node,
            name=tensors[node.name],
            axes=tuple(axis.named(axes[axis.name]) for axis in node.axes),
            reduce_axes=tuple(axis.named(axes[axis.name]) for axis in node.reduce_axes),
            body=node.body and rewrite(node.body, renamed),
            hints=Hints(const_tensor, no_split, always_unroll, hints.stored),
            recurrence=time
            and replace(time, name=str(groups.index(time.name)), axis=axes[time.axis]),
        )

    return replace(
        graph,
        nodes=tuple(map(numbered, graph.nodes)),
        params=tuple(tensors[name] for name in graph.params),
        constants=tuple(tensors[name] for name in graph.constants),
    )
