"""Which nodes share a task.

Reshapes and transposes vanish into the indices of their readers, and chains of elementwise
operators become one expression. A task is then as much as the search can fuse, which it may also
leave apart: a contraction with its padding and all that follows it, up to the next one. Two
contractions with no weights, as in attention, share a task.
"""

from ..ir.expr import Call, Op, Read, Var, is_float
from ..ir.graph import Node
from ..ir.indices import affine
from .flow import Flow, inlined, is_contraction, is_reshape, reads_elementwise

_LARGEST_EXPRESSION = 200
_MOST_NODES = 16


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
        if is_reshape(flow, source) or source.hints.stored:
            return False
        uses = sum(read.tensor == source.name for read in node.reads)
        small = uses * len(list(source.walk())) <= _LARGEST_EXPRESSION
        return readers[source.name] == {node.name} and small and reads_elementwise(node, source)

    for node in flow.computed():
        while not (node.reduce_axes or node.is_recurrent):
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

    origins: dict[str, set[str]] = {}  # the nearest contractions before each node
    for node in flow.nodes.values():
        before = (origins.get(read.tensor, set()) for read in node.reads)
        origins[node.name] = {node.name} if is_contraction(node) else set().union(*before)

    def partner(product: Node) -> str | None:
        """The contraction that gives a product its rows, if neither has weights."""
        earlier = [flow.nodes[name] for name in origins[product.reads[0].tensor]]
        last = max(earlier, key=lambda node: (node.size, node.name), default=None)
        for node in (product, last) if last else ():
            if node.name in flow.filters or any(r.tensor in flow.weights for r in node.reads):
                return None
        return last.name if last else None

    def joins(node: Node, group: list[Node]) -> bool:
        if is_reshape(flow, node) or is_reshape(flow, group[0]):
            return False
        heavy = [member for member in group if is_contraction(member) or member.is_recurrent]
        if not heavy:
            return len(group) < _MOST_NODES or is_contraction(node)
        if len(heavy) == 1 and is_contraction(heavy[0]) and partner(heavy[0]) in origins[node.name]:
            return not node.is_recurrent and len(group) < _MOST_NODES
        return _only_moves(node)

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
    moves = all(isinstance(part, Op) and part.op == "if_then_else" for part in parts)
    return moves and not (node.reduce_axes or node.is_recurrent)


def _irregular(node: Node) -> int:
    indices = (index for read in node.reads for index in read.args)
    return sum(not isinstance(term, Var) for index in indices for term, _ in affine(index)[0])
