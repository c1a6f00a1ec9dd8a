"""Which nodes share a task.

Reshapes and transposes vanish into the indices of their readers, and chains of elementwise
operators become one expression. A task is then a contraction with its padding and its epilogue, or
a few reductions over the same rows with the arithmetic between them, as in a softmax or a norm.
"""

from ..ir.expr import Call, Op, Read, Var, is_float
from ..ir.graph import Node
from ..ir.indices import affine
from .flow import Flow, inlined, is_contraction, is_reshape, reads_elementwise

_LARGEST_EXPRESSION = 200
_MOST_REDUCTIONS = 2
_MOST_NODES = 8


def inline_views(flow: Flow) -> None:
    """Where indices would no longer be affine, a reshape stays, as does any view that is tiled."""
    for node in flow.computed():
        for name in dict.fromkeys(read.tensor for read in node.reads):
            source = flow.nodes[name]
            if _is_view(source):
                merged = inlined(node, source)
                stays = is_contraction(node) or (is_reshape(flow, source) and not _is_view(node))
                if not stays or _irregular(merged) <= _irregular(node):
                    node = flow.nodes[node.name] = merged
    flow.prune()


def inline_elementwise(flow: Flow) -> None:
    readers = flow.readers()

    def takes(node: Node, source: Node) -> bool:
        if source.is_input or source.reduce_axes or source.name in flow.kept:
            return False
        if is_reshape(flow, source):
            return False
        uses = sum(read.tensor == source.name for read in node.reads)
        parts = list(source.walk())
        cheap = uses == 1 or not any(isinstance(part, Call) for part in parts)
        small = uses * len(parts) <= _LARGEST_EXPRESSION
        alone = readers[source.name] == {node.name}
        return alone and cheap and small and reads_elementwise(node, source)

    for node in flow.computed():
        while not node.reduce_axes:
            sources = (flow.nodes[read.tensor] for read in node.reads)
            if (source := next((s for s in sources if takes(node, s)), None)) is None:
                break
            node = flow.nodes[node.name] = inlined(node, source)
            flow.operators[node.name] = flow.operators[source.name] + flow.operators[node.name]
            for read in source.reads:
                readers[read.tensor] = readers[read.tensor] - {source.name} | {node.name}
    flow.prune()


def groups(flow: Flow) -> list[list[Node]]:
    """In an order in which they can run. Only the last node of a group is seen outside it."""
    readers = flow.readers()

    def is_epilogue(node: Node) -> bool:
        return any(feeds(flow.nodes[read.tensor], node) for read in node.reads)

    def feeds(source: Node, node: Node) -> bool:
        alone = readers[source.name] == {node.name} and source.name not in flow.kept
        fits = not node.reduce_axes and reads_elementwise(node, source)
        return alone and fits and is_contraction(source)

    def joins(node: Node, group: list[Node]) -> bool:
        if is_reshape(flow, node) or is_reshape(flow, group[0]):
            return False
        reductions = [member for member in group if member.reduce_axes]
        if is_contraction(node):
            return not reductions and feeds(node, group[0])
        if is_epilogue(node) or len(group) >= _MOST_NODES:
            return False
        if is_epilogue(group[0]) or any(map(is_contraction, group)):
            return bool(reductions) and _only_moves(node)
        alike = all((r.size, r.reduce_size) == (node.size, node.reduce_size) for r in reductions)
        return not node.reduce_axes or (alike and len(reductions) < _MOST_REDUCTIONS)

    members: dict[str, list[Node]] = {}  # by the last node
    root_of: dict[str, str] = {}
    for node in reversed(flow.computed()):
        roots = {root_of[reader] for reader in readers[node.name]}
        inside = node.name not in flow.kept and len(roots) == 1
        root = min(roots) if inside and joins(node, members[min(roots)]) else node.name
        root_of[node.name] = root
        members.setdefault(root, []).append(node)
    return [group[::-1] for group in reversed(members.values())]


def _is_view(node: Node) -> bool:
    return isinstance(node.body, Read) and not node.reduce_axes and len(node.reads) == 1


def _only_moves(node: Node) -> bool:
    """Padding, joining or rearranging, with no arithmetic on the values."""
    parts = (p for p in node.walk() if isinstance(p, Call | Op) and is_float(p.dtype))
    return not node.reduce_axes and all(isinstance(p, Op) and p.op == "if_then_else" for p in parts)


def _irregular(node: Node) -> int:
    indices = (index for read in node.reads for index in read.args)
    return sum(not isinstance(term, Var) for index in indices for term, _ in affine(index)[0])
