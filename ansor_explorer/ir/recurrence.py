"""Recurrences: nodes that advance together along a time axis, and may read their earlier steps.

At each step they are computed in the graph's order. A running sum is a recurrence of one node.
"""

from collections.abc import Iterable, Sequence

from .expr import Read, Var
from .graph import Graph, Node
from .indices import affine


def recurrences(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    """The members of each recurrence, by its name."""
    found: dict[str, list[Node]] = {}
    for node in nodes:
        if node.recurrence:
            found.setdefault(node.recurrence.name, []).append(node)
    return found


def time_of(node: Node) -> int:
    """Which of a recurrent node's axes is time."""
    assert node.recurrence is not None
    return [axis.name for axis in node.axes].index(node.recurrence.axis)


def lag(read: Read, source: Node) -> int | None:
    """How many steps back a member reads another, if that is fixed: 1 in `S[t - 1]`."""
    at = time_of(source)
    terms, constant = affine(read.args[at])
    return -constant if terms == ((Var(source.axes[at].name), 1),) else None


def independent_axes(members: Sequence[Node]) -> list[str]:
    """The axes, such as a batch, along which no element ever needs another."""
    nodes, last = {node.name: node for node in members}, members[-1]
    shared = [a for a in last.axes if all(a in node.axes for node in members)]
    crossed = {
        axis.name
        for node in members
        for read in node.reads
        for axis, index in zip(nodes[read.tensor].axes if read.tensor in nodes else (), read.args)
        if axis.extent > 1 and affine(index) != affine(Var(axis.name))
    }
    return [a.name for a in shared if a.name not in crossed and a != last.axes[time_of(last)]]


def problem(graph: Graph) -> str | None:
    """Why the graph's recurrences cannot be computed step by step, if they cannot."""
    for node in graph.nodes:
        if node.recurrence and (
            node.is_input or node.recurrence.axis not in (axis.name for axis in node.axes)
        ):
            return f"{node.name} has no time axis."
    for members in recurrences(graph.nodes).values():
        first = graph.nodes.index(members[0])
        if list(graph.nodes[first : first + len(members)]) != members:
            return f"The stages of the recurrence {members[-1].name} do not follow one another."
        for node in members:
            if reason := _member_problem(graph, node, members):
                return f"{node.name}, a stage of a recurrence, {reason}."
    return None


def _member_problem(graph: Graph, node: Node, members: list[Node]) -> str | None:
    at, last = time_of(node), members[-1]
    if node.axes[: at + 1] != last.axes[: time_of(last) + 1]:
        return f"does not have the time axis of {last.name}, with as many steps"
    if not {axis.name for axis in node.axes[:at]} <= set(independent_axes(members)):
        return "reads its neighbours along an axis that lies outside its time axis"
    if node.reducer and (node.is_state or not node.reducer.operator):
        return "has a reduction that is no sum, product, minimum or maximum within one step"
    if node.is_state and not node.hints.stored:
        return "is a state that is not marked as stored"
    outside = (read.tensor for other in graph.nodes if other not in members for read in other.reads)
    if not node.is_state and node.name in (*graph.params, *outside):
        return "is used outside it. Only states can be: make it a state of its own"
    nodes = {member.name: member for member in members}
    for read in node.reads:
        if source := nodes.get(read.tensor):
            back = lag(read, source)
            if back is None or back < 0:
                return f"reads {source.name} at a step that is not a fixed number of steps back"
            if back == 0 and members.index(source) >= members.index(node):
                return f"needs {source.name} at the very step that {source.name} waits for"
            if back > 0 and not source.is_state:
                return f"reads an earlier step of {source.name}, which is not a state"
    return None
