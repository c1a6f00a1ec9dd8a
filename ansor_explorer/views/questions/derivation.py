"""Why does this sketch exist? The rules on the way to a node of the tree, and the nest there."""

from itertools import pairwise
from math import floor, log10

from ...errors import Error
from ...journal.checks import checked_nest
from ...journal.events import TreeNode
from ...journal.state import path_to
from .. import listing
from . import Json, Scene, view
from .tree import drawn

_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


@view
def derivation(scene: Scene, task: int, node: int) -> Json:
    """`node` is a position in the answer of the `tree` view."""
    track = scene.track(task)
    nodes = drawn(track)
    if not 0 <= node < len(nodes):
        raise Error(f"The sketch tree has no node {node}.")
    path = path_to(track.tree, track.tree[nodes[node][0].id])
    steps = tuple(step for each in path for step in each.steps)
    graph = scene.state.tasks[track.task].graph
    inputs = graph.inputs if graph else ()
    edges = [edge for edge in pairwise(path) if edge[1].steps or edge[1].stage not in inputs]
    return {
        "path": [_edge(parent, child) for parent, child in edges],
        "lines": listing.lines(checked_nest(graph, steps)) if graph else [],
        "steps": [str(step) for step in steps],
        "size": _size(path[-1].size),
    }


def _edge(parent: TreeNode, child: TreeNode) -> Json:
    return {
        "rule": child.rule,
        "label": child.label,
        "stage": child.stage,
        "reason": child.reason,
        "others": [
            {"rule": each.rule, "applied": each.answer != "pass", "reason": each.reason}
            for each in parent.verdicts
            if each.rule != child.rule
        ],
    }


def _size(programs: float) -> str:
    if not 1 <= programs < 1e300:
        return ""
    if programs < 1e4:
        return f"This sketch holds about {programs:,.0f} programs."
    power = floor(log10(programs))
    count = f"{programs / 10**power:.1f} × 10{str(power).translate(_RAISED)}"
    return f"This sketch holds about {count} programs."
